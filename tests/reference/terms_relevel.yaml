format_version: 2
link: logit
factors:
  'arm': ['control', 'drug']
  'stage': ['mid', 'early', 'late']
coefficients:
  '(Intercept)': -0.73246531766204526
  'armdrug': 0.24501150355395701
  '`stage`=early': -0.175111410618425
  '`stage`=late': 0.45666710143040334
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', '`stage`=early', '`stage`=late']
  matrix:
    - [0.037773917839674868]
    - [-0.018954152747710798, 0.032903356117885557]
    - [-0.027863925894863299, 0.0017509573094502331, 0.051729348535034088]
    - [-0.029738879729539116, 0.0050057729980272098, 0.02712166065632066, 0.049361455875125824]
predictions:
  - {at: {'arm': 'control', 'stage': 'early'}, linear_predictor: -0.90757672828047031}
  - {at: {'arm': 'control', 'stage': 'late'}, linear_predictor: -0.27579821623164191}
  - {at: {'arm': 'drug', 'stage': 'mid'}, linear_predictor: -0.48745381410808825}
