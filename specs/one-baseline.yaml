# One model, two scales: an odds ratio of 2.2255 is here 11.23 percentage points.
coefficients: {intercept: -2, A: 0.8}
profiles:                       # each is compared with the first
  untreated: {A: 0}
  treated: {A: 1}
