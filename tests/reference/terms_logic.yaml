format_version: 2
link: logit
factors:
  'arm': ['control', 'drug']
  'stage': ['early', 'late', 'mid']
coefficients:
  '(Intercept)': -0.1220460252023612
  'armdrug': 0.20343681691052148
  'I(age > 60 & !(stage %in% c("late", "mid")))TRUE': -0.44621498473580823
  'ifelse(days < 20, days, 20)': -0.025762073564259538
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'I(age > 60 & !(stage %in% c("late", "mid")))TRUE', 'ifelse(days < 20, days, 20)']
  matrix:
    - [0.1033634386903326]
    - [-0.014311417900883729, 0.032127946143119653]
    - [-0.010433623627891221, -0.00060916722027481887, 0.076692398957105126]
    - [-0.0052502638790897756, -0.00010415718498211423, 9.8491018271466726e-05, 0.00031955774109780892]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446, 'stage': 'early', 'days': 14.107076350093109}, linear_predictor: -0.48547356391008584}
  - {at: {'arm': 'control', 'age': 54.902513966480441, 'stage': 'late', 'days': 22.107076350093109}, linear_predictor: -0.6372874964875519}
  - {at: {'arm': 'drug', 'age': 66.50251396648045, 'stage': 'mid', 'days': 30.107076350093109}, linear_predictor: -0.43385067957703044}
