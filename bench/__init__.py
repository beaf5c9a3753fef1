"""Benchmarks. Run `python -m bench --help` in the top folder."""
