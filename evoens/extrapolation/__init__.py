"""Preparing a fitted model for rows beyond its training rows, in time or in any other column."""
