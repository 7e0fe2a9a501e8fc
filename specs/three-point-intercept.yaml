# Integrate each risk, then divide: clusters that are low, middling or high.
#
# The risks are 0.1387 and 0.2893, so the ratio is 2.086. Add --conditional to see the three clusters' own
# ratios (2.513, 2.256 and 1.859). None of these is exp(1) = 2.718, the conditional odds ratio.
coefficients: {intercept: -2, A: 1}
random_effects:
  cluster: {distribution: discrete, values: [-1, 0, 1], probabilities: [0.25, 0.5, 0.25]}
exposure: A
