format_version: 1
link: log
population_averaged: true
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.597022582708393
  'armdrug': 0.12014865309258267
  'age': 0.0099827857091817108
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.058343167550908279]
    - [-0.010974779437462334, 0.019984512642438234]
    - [-0.00077923875906538923, 1.4854277222267993e-05, 1.2568860249553653e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -1.1607497508284979}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -1.0489425508856629}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.81299358356657225}
