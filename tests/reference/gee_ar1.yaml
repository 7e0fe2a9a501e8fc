format_version: 1
link: logit
population_averaged: true
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.4086989520521089
  'armdrug': 0.16459454327798939
  'age': 0.015006300260226228
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.12668936790755586]
    - [-0.027098855007161811, 0.055788207089861735]
    - [-0.0017622446386768259, 8.5321262268362062e-06, 3.1028617467366708e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.75288590534437305}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.58481534242983935}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.24614771613322561}
