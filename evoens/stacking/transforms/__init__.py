"""What is fitted to a table before any learner: encodings, projections, the trend."""
