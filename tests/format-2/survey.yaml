# A simulated survey, with weights, strata, a domain and a code for missing values.
#
# The data belong beside this file: glmrisk example survey.csv > survey.csv
data: survey.csv
missing: {bmi: [999]}
where: age >= 18
formula: wheeze ~ smoker + ns(age, 3) + bmi
exposure: smoker
fit: {cluster: area}
design: {weights: weight, strata: [region]}
labels: {smoker=0: non-smokers, smoker=1: smokers}
