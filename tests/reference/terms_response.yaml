format_version: 2
link: logit
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.4859477478409913
  'armdrug': 0.45919494118439957
  'age': 0.01696392097207107
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.1302364803188337]
    - [-0.019105164835261416, 0.031489068776759888]
    - [-0.0020289315762783652, 5.6711410370019338e-05, 3.6006950449316968e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.74458175463278475}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.55458583974558884}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: 0.10139058471483531}
