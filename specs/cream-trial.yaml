# A real trial: a topical cream against a control, in eight clinics.
#
# The counts are from Beitler and Landis (1985), Biometrics 41:991. These numbers are the fit of
#   cured / patients ~ arm + (1 | clinic)
# to them; `glmrisk example cream-trial.csv` prints the counts.
event: cured
factors:
  arm: [control, drug]          # the first level is the baseline
coefficients:                   # on the log-odds scale
  intercept: -1.197620
  arm=drug: 0.738474
random_effects:
  clinic: {sd: 1.400838}        # each risk is averaged over this normal effect
exposure: arm                   # compare each level with the first
covariance:                     # the lower triangle; with none, there are no intervals
  parameters: [intercept, arm=drug, sd(clinic)]
  matrix:
    - [0.309653]
    - [-0.048255, 0.090256]
    - [-0.025305, 0.011756, 0.181520]
