# Two oral treatments for toenail infection, with up to seven visits for each of 294 patients.
#
# The trial is that of De Backer et al. (1998). These numbers are the fit of
#   outcome ~ treatment * time + (1 | patient)
# Patients differ so much that the ratio in a median patient is far from the population's: see --side-by-side.
event: moderate or severe infection
factors:
  treatment: [itraconazole, terbinafine]
coefficients:
  intercept: -1.618285
  treatment=terbinafine: -0.160772
  time: -0.391002                         # a month
  treatment=terbinafine:time: -0.136790
random_effects:
  patient: {sd: 4.006586}
exposure: treatment
at: {time: [3, 6, 9, 12]}
covariance:
  parameters: [intercept, treatment=terbinafine, time, "treatment=terbinafine:time", sd(patient)]
  matrix:
    - [0.188590]
    - [-0.164885, 0.340985]
    - [-0.00325567, 0.00554563, 0.00196955]
    - [0.00586530, -0.0118516, -0.00171746, 0.00462584]
    - [-0.0536828, -0.0100368, -0.00518588, -0.00182886, 0.144301]
