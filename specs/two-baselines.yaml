# Doubling the odds adds 8.18 points to a risk of 10%, and 16.67 to one of 50%.
#
# The same without a spec: glmrisk convert --odds-ratio 2 --baseline 0.1 --baseline 0.5
factors:
  baseline: [10%, 50%]
odds_ratios:
  intercept: 0.111111111111     # the odds of a 10% risk
  baseline=50%: 9               # which this takes to even odds
  A: 2
exposure: A
at: {baseline: [10%, 50%]}
