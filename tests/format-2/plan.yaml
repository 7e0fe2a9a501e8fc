# Plan a cluster-randomised trial: how many clusters give 80% power?
# Run it with `glmrisk power`. Leave out one of clusters, size, power and the treated risk, and it is solved for.
plan:
  design: parallel
  risks: {control: 0.10, treated: 0.20}  # marginal
  icc: 0.1                               # of the 0/1 outcome, in each arm
  size: 10                               # people in a cluster
  power: 0.8
