# A risk difference from two log odds.
#
# It is 20.96 percentage points. Rounding the risks before subtracting would give 20.95.
linear_predictors: {reference: -1.6, comparison: -0.5}
