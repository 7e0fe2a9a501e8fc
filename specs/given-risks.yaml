# An interval for the ratio of two published risks.
#
# Both come from one fit, so they are correlated. With their covariance, the ratio is 1.668 (1.387 to 2.007).
risks: {control: 0.1434, treated: 0.2392}
covariance:
  se: {control: 0.012, treated: 0.018}
  pairs: [[control, treated, 0.0000648]]    # without this, the worst correlation is assumed
