format_version: 1
link: logit
population_averaged: true
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.3251225806815294
  'armdrug': 0.20453125030403052
  'age': 0.012969608134700564
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.1371665017496525]
    - [-0.027850131599682335, 0.054490036723138728]
    - [-0.0019590310031321065, 4.5362384599816557e-05, 3.4288049861768131e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.75831810003499966}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.6130584889263534}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.25807978425979611}
