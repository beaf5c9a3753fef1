"""Fitting a single network: choosing its size, training it, and warm starts."""
