format_version: 1
link: cloglog
factors:
  'arm': ['control', 'drug']
coefficients:
  '(Intercept)': -0.97696455859760623
  'armdrug': 0.17530817081726555
random_effects:
  'id:site': {'sd': {'(Intercept)': 0.67698141318345206}}
  'site': {'sd': {'(Intercept)': 0.39992983172709407}}
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'sd((Intercept)|id:site)', 'sd((Intercept)|site)']
  matrix:
    - [0.031925485288389059]
    - [-0.019759550644171047, 0.038802805486860194]
    - [-0.0045326883673614407, 0.00018388295783960642, 0.017361601696677189]
    - [-0.0021245255570679425, 0.00063443326191946735, -0.0019828896440567821, 0.019701618418904027]
predictions:
  - {at: {'arm': 'control'}, linear_predictor: -0.97696455859760623}
  - {at: {'arm': 'control'}, linear_predictor: -0.97696455859760623}
  - {at: {'arm': 'drug'}, linear_predictor: -0.80165638778034065}
