format_version: 2
link: logit
factors:
  'arm': ['control', 'drug']
transforms:
  'ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))': {'knots': [45, 60], 'boundary': [35, 75]}
coefficients:
  '(Intercept)': -0.82150894498969573
  'armdrug': 0.20423248851853687
  'ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))1': 0.43673962376746212
  'ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))2': 0.37175770200777525
  'ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))3': 0.51271910551511291
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))1', 'ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))2', 'ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))3']
  matrix:
    - [0.045123555217727401]
    - [-0.017199751485290769, 0.032165125573939413]
    - [-0.022322083718198521, 0.0016309361225891701, 0.13899020045206154]
    - [-0.0730749073255266, 0.0023644279110502202, 0.012035493940872369, 0.20381514927912633]
    - [-0.01208569204617177, 0.0010246054268055966, 0.038390472979540999, 0.0066193806767217405, 0.058488544526127152]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.84826478942497441}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.62038066160417582}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.19865050803153766}
