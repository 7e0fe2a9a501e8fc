format_version: 1
link: logit
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.8471969445635974
  'armdrug': 0.21923162288869064
  'I(age/10)': 0.20088086909371033
random_effects:
  'id': {'sd': {'(Intercept)': 1.1384363734628933}}
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'I(age/10)', 'sd((Intercept)|id)']
  matrix:
    - [0.21673951189066815]
    - [-0.045835266862207832, 0.085358804561112903]
    - [-0.030487506016621178, 0.00059774025295757842, 0.0053553627246761288]
    - [-0.022199550797877107, 0.0013574340208148713, 0.0029183765424072648, 0.035734332986601357]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.96929704584693677}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.74431047246198134}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.29205704142458655}
