format_version: 1
link: logit
population_averaged: true
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.7090321367004118
  'armdrug': 0.78691872036623234
  'age': 0.015195625190259325
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.22119505858153027]
    - [-0.051688856648226159, 0.086694826400269293]
    - [-0.0030016685289061575, 0.00021115056726979067, 4.9357681618504791e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.922089552238802}, linear_predictor: -1.041608526291586}
  - {at: {'arm': 'control', 'age': 55.672089552238802}, linear_predictor: -0.86305993030603889}
  - {at: {'arm': 'drug', 'age': 66.672089552238816}, linear_predictor: 0.091010667153046274}
