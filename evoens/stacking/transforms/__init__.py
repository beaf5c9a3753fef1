"""Preprocessing that is fitted before any learner: encodings, projections, trends, text scores."""
