# With a rare outcome, the odds ratio comes close to the risk ratio.
#
# The marginal ratio is 1.995, beside exp(0.7) = 2.014. `glmrisk diagnose` reports the gap.
coefficients: {intercept: -5, A: 0.7}
random_effects:
  cluster: {distribution: discrete, values: [-0.5, 0.5], probabilities: [0.5, 0.5]}
exposure: A
