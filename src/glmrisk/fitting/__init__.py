"""Fit a model to a sample: logistic regression, mixed models and GEE."""
