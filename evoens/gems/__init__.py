"""GEMS: a pool of networks, and an evolved tree that combines them. Start at `algorithm.py`."""
