"""SelfAGP (Loseva, 2016), which evolves the architectures of an ensemble's networks.

Start reading at `algorithm.py`.
"""
