format_version: 1
link: probit
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -0.4432076799087134
  'armdrug': 0.1252909282540268
random_effects:
  'id': {'sd': {'(Intercept)': 0.64571474664955986}}
  'rater': {'sd': {'(Intercept)': 0.23748802467078992}}
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'sd((Intercept)|id)', 'sd((Intercept)|rater)']
  matrix:
    - [0.019202598265996327]
    - [-0.014340907227095211, 0.029010342256369438]
    - [-0.0015163480988046897, 0.00017184097243862375, 0.011260883779662586]
    - [-0.00068118812056596238, 0.00015638067507524705, 0.0012505570391313011, 0.0085794884885922983]
predictions:
  - {at: {'arm': 'control'}, linear_predictor: -0.4432076799087134}
  - {at: {'arm': 'control'}, linear_predictor: -0.4432076799087134}
  - {at: {'arm': 'drug'}, linear_predictor: -0.31791675165468658}
