# A simulated stepped wedge, from counts by ward and quarter.
#
# The data belong beside this file: glmrisk example stepped-wedge.csv > stepped-wedge.csv
data: stepped-wedge.csv
formula: infected / patients ~ checklist + factor(quarter) + (1 | ward)
exposure: checklist
design: {randomised: true, period: quarter}
labels: {infected: infection, checklist=0: before, checklist=1: checklist}
