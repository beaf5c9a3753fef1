"""Cross-validation for every estimator: training learners on folds, and using the held-out rows."""
