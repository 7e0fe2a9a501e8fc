format_version: 1
data: trial.csv
formula: y ~ arm + ns(age, 2) + sex + (1 | g)
exposure: arm
by: [sex]
