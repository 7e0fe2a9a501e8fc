# The cream trial, fitted from its counts (Beitler and Landis 1985, Biometrics 41:991).
#
# The data belong beside this file: glmrisk example cream-trial.csv > cream-trial.csv
title: A topical cream in eight clinics
data: cream-trial.csv
formula: cured / patients ~ arm + (1 | clinic)
exposure: arm
labels: {cured: cure}
