# A simulated cluster-randomised trial, with its results table.
#
# The data belong beside this file: glmrisk example cluster-trial.csv > cluster-trial.csv
title: A care programme in 24 practices (simulated)
data: cluster-trial.csv
formula: admitted ~ arm + age + frail + (1 | practice)
exposure: {variable: arm, reference: usual care}
design: {randomised: true}
table:
  outcomes: [admitted, fell]
  subgroups: [frail]
labels:
  admitted: Admission
  fell: Fall
  arm=programme: Programme
  arm=usual care: Usual care
  frail: frailty
  frail=no: Not frail
  frail=yes: Frail
