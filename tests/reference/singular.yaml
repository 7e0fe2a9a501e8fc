format_version: 1
link: logit
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -0.60143875407045222
  'armdrug': 0.19280407120100804
random_effects:
  'visit': {'sd': {'(Intercept)': 0}}
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'sd((Intercept)|visit)']
  matrix:
    - [0.015959024279483678]
    - [-0.015959040943732364, 0.031812047476788417]
    - [0, 0, 0]
predictions:
  - {at: {'arm': 'control'}, linear_predictor: -0.60143875407045222}
  - {at: {'arm': 'control'}, linear_predictor: -0.60143875407045222}
  - {at: {'arm': 'drug'}, linear_predictor: -0.40863468286944415}
