format_version: 1
link: log
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.5068106260267879
  'armdrug': 0.13492635058366045
  'age': 0.0082494363082967412
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.053439522396368788]
    - [-0.0069838902845861181, 0.012202232502237877]
    - [-0.00080496814764140299, 6.2956938321114486e-06, 1.3839137613456723e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -1.1462895205478587}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -1.0538958338949354}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.82327602213503259}
