format_version: 2
link: logit
factors:
  'arm': ['control', 'drug']
transforms:
  'bs(age, knots = c(45, 60), degree = 2)': {'knots': [45, 60], 'boundary': [30.100000000000001, 79.900000000000006], 'degree': [2]}
coefficients:
  '(Intercept)': -0.4319395050934664
  'armdrug': 0.21920532104934473
  'splines::bs(age, knots = c(45, 60), degree = 2)1': -0.97548209690034327
  'splines::bs(age, knots = c(45, 60), degree = 2)2': 0.10955633667343073
  'splines::bs(age, knots = c(45, 60), degree = 2)3': -0.31641992271514857
  'splines::bs(age, knots = c(45, 60), degree = 2)4': 0.30875085149672027
exposure: 'arm'
covariance:
  parameters: ['(Intercept)', 'armdrug', 'splines::bs(age, knots = c(45, 60), degree = 2)1', 'splines::bs(age, knots = c(45, 60), degree = 2)2', 'splines::bs(age, knots = c(45, 60), degree = 2)3', 'splines::bs(age, knots = c(45, 60), degree = 2)4']
  matrix:
    - [0.17345469521876328]
    - [-0.015566639176275092, 0.032415135157478625]
    - [-0.23731202157844022, -0.0048264498263149089, 0.46237652659543715]
    - [-0.1397302243706447, 0.0023181845481130125, 0.14716777345348975, 0.20218564356278695]
    - [-0.18400149483978789, -0.0031516069203964712, 0.30651192302965768, 0.088662436270888212, 0.35603094035004329]
    - [-0.15908032730503052, 0.0013495938571507604, 0.21370657042886895, 0.15838245135942555, 0.10923998335782371, 0.26138313287975218]
predictions:
  - {at: {'arm': 'control', 'age': 43.702513966480446}, linear_predictor: -0.94938851298247706}
  - {at: {'arm': 'control', 'age': 54.902513966480441}, linear_predictor: -0.46503817180971702}
  - {at: {'arm': 'drug', 'age': 66.50251396648045}, linear_predictor: -0.35231208650094892}
