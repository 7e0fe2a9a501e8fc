format_version: 1
link: probit
factors:
  'arm': ['control', 'drug']
transforms:
  'scale(age)': {'center': [55.005027932960893], 'scale': [14.864208516499609]}
coefficients:
  '(Intercept)': -0.3793707352044649
  'armdrug': 0.12495533978713479
  'scale(age)': 0.1185015905024788
exposure: 'arm'
at:
  'age': [60]
covariance:
  parameters: ['(Intercept)', 'armdrug', 'scale(age)']
  matrix:
    - [0.0060748557720262872]
    - [-0.0060757066900072199, 0.012225664664368599]
    - [-0.00017720935170240079, 0.0001919505596474082, 0.0030699549918750671]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.46947750948832179}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.38018800496108646}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.16275424977074349}
