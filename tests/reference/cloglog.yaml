format_version: 1
link: cloglog
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -4.4444986519863869
  'armdrug': 0.13227209790434249
  'age': 0.0094537881069340426
offset: 'log(days)'
exposure: 'arm'
at:
  'age': [60]
  'days': [20]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'age']
  matrix:
    - [0.090096341993231896]
    - [-0.011064127177800769, 0.02128955131484488]
    - [-0.0013969045340370277, 1.2199737292397297e-06, 2.4668903622814271e-05]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446, 'days': 14.107076350093109}, linear_predictor: -1.3846678049159298}
  - {at: {'arm': 'control', 'age': 54.902513966480441, 'days': 22.107076350093109}, linear_predictor: -0.82956416430086133}
  - {at: {'arm': 'drug', 'age': 66.50251396648045, 'days': 30.107076350093109}, linear_predictor: -0.27876563965263301}
