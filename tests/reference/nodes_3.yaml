format_version: 1
link: logit
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -1.8342936800304321
  'armdrug': 0.2180201631751201
  'I(age/10)': 0.19953719084975033
random_effects:
  'id': {'sd': {'(Intercept)': 1.1163248365261236}}
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'I(age/10)', 'sd((Intercept)|id)']
  matrix:
    - [0.21434174569829312]
    - [-0.044739741640136298, 0.083305397451415519]
    - [-0.030283857096729257, 0.00058672531985911138, 0.0053236821612869835]
    - [-0.021063104147766618, 0.0012313210968935074, 0.002804522716567759, 0.033443001588758979]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.96226599303608329}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.73878433928436305}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.2893010347235323}
