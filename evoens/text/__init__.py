"""Free text becomes a few features: the cross-fitted scores of a ridge regression on its words."""
