format_version: 1
title: Every kind of typed effect
event: relapse
link: logit
factors:
  arm: [control, drug]
coefficients: {intercept: -1.6, arm=drug: -0.2, time: -0.3, "arm=drug:time": -0.1, log(age): 0.2}
random_effects:
  site: {latent_icc: 0.05}
  patient:
    sd: {intercept: 2.0, time: 0.3}
    correlation: {intercept~time: -0.4}
  ward: {distribution: discrete, values: [-1, 0, 1], probabilities: [0.25, 0.5, 0.25]}
  herd: {distribution: mixture, means: [-0.5, 2], sds: [0.6, 1.1], probabilities: [0.8, 0.2]}
covariance:
  se: {intercept: 0.3, arm=drug: 0.2, time: 0.04, "arm=drug:time": 0.05, log(age): 0.05, sd(intercept|patient): 0.2}
  pairs: [[intercept, arm=drug, -0.02]]
profiles:
  control: {arm: control}
  treated: {arm: drug}
contrasts: [{comparison: treated, reference: control}]
at: {time: [3, 6]}
population: {file: population.csv, weight: people}
interval: {level: 0.9, df: 18}
