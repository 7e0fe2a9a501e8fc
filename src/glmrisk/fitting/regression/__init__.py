"""Binomial regression with no random effects."""
