format_version: 2
link: logit
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.2717541597774242
  'armdrug': 0.1201139097638262
  'age': 0.012310398039270301
interval: {'df': 105}
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.16578731452675161]
    - [-0.03991289705771274, 0.06264637581165336]
    - [-0.0023357066756215174, 0.00018030986359777705, 3.94846304499104e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.73375881753328043}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.59588235949345314}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.33296783247409134}
