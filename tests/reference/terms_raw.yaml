format_version: 2
link: logit
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -0.90434172968411619
  'armdrug': 0.20371797722886331
  'poly(age, 2, raw = TRUE)1': -0.0033010411276642947
  'poly(age, 2, raw = TRUE)2': 0.00014624118803631709
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'poly(age, 2, raw = TRUE)1', 'poly(age, 2, raw = TRUE)2']
  matrix:
    - [1.9747433085236885]
    - [-0.021598601070007911, 0.032140933421664818]
    - [-0.073378639993323322, 0.00016857513251568586, 0.002796230980797388]
    - [0.00064130633141561296, -1.1765540132425892e-06, -2.4811404146727366e-05, 2.2305839909405917e-07]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.76929805815259455}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.64476441475220581}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.2733872945896661}
