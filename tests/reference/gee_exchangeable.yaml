format_version: 1
link: logit
population_averaged: true
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.4868986205912187
  'armdrug': 0.18191028231432355
  'age': 0.016103880494298343
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.13313350385499789]
    - [-0.02850227927812593, 0.055194846087113232]
    - [-0.0018436834639446679, 4.6336058794607791e-05, 3.1653831909301825e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.7831185583746133}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.60275509683847195}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.23403980079028758}
