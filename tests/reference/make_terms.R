# Makes terms.json and terms_*.yaml from data.csv: Rscript make_terms.R EXPORTER.R FOLDER
# Shaping terms, a survey, and the marginaleffects calls of docs/coming-from.md.
suppressMessages({library(splines); library(survey); library(marginaleffects); library(jsonlite)})
arguments <- commandArgs(trailingOnly = TRUE)
source(arguments[1])
setwd(arguments[2])
d <- read.csv("data.csv", stringsAsFactors = TRUE)
d$n <- 6
tight <- glm.control(epsilon = 1e-14, maxit = 100)
rcs <- function(x, k) Hmisc::rcspline.eval(x, nk = k, inclx = TRUE)

formulas <- c(
  bs = "y ~ arm + bs(age, df = 5)", bs_knots = "y ~ arm + splines::bs(age, knots = c(45, 60), degree = 2)",
  ns_knots = "y ~ arm + ns(age, knots = c(45, 60), Boundary.knots = c(35, 75))", raw = "y ~ arm + poly(age, 2, raw = TRUE)",
  cut = "y ~ arm + cut(age, c(0, 45, 60, 100))", relevel = 'y ~ arm + relevel(stage, ref = "mid")',
  logic = 'y ~ arm + I(age > 60 & !(stage %in% c("late", "mid"))) + ifelse(days < 20, days, 20)',
  response = "I(k >= 3) ~ arm + age", rcs = "y ~ arm + rcs(age, 4)"
)
terms <- lapply(names(formulas), function(name) {
  m <- glm(as.formula(formulas[[name]]), binomial, d, control = tight)
  if (name != "rcs") glmrisk_spec(m, paste0("terms_", name, ".yaml"), exposure = "arm", data = d)
  risks <- sapply(levels(d$arm), function(a) mean(predict(m, transform(d, arm = factor(a, levels(arm))), type = "response")))
  list(formula = formulas[[name]], estimate = unname(coef(m)), risks = unname(risks))
})
names(terms) <- names(formulas)

glmrisk_spec(with(d, glm(y ~ arm + bs(age, df = 5), binomial, control = tight)), "terms_with.yaml", exposure = "arm")
terms$with <- terms$bs

design <- svydesign(~id, strata = ~site, weights = ~days, data = d)
surveyed <- svyglm(y ~ arm + age, design, family = quasibinomial, control = tight)
glmrisk_spec(surveyed, "terms_survey.yaml", exposure = "arm", at = list(age = 60), data = d)
at_60 <- predict(surveyed, data.frame(arm = levels(d$arm), age = 60), type = "response")

m <- glm(y ~ arm * stage + age, binomial, d, control = tight)
grouped <- glm(cbind(k, days + 1 - k) ~ arm + age, binomial, d, control = tight)
pick <- function(x) list(estimate = I(x$estimate), se = I(x$std.error))
effects <- list(
  risks = pick(avg_predictions(m, variables = "arm")),
  difference = pick(avg_comparisons(m, variables = "arm")),
  log_ratio = pick(avg_comparisons(m, variables = "arm", comparison = "lnratioavg")),
  at = pick(avg_comparisons(m, variables = "arm", newdata = datagrid(age = 50, grid_type = "counterfactual"))),
  by = pick(avg_predictions(m, variables = "arm", by = c("stage", "arm"))),
  grouped = pick(avg_predictions(grouped, variables = "arm", newdata = transform(d, w = days + 1), wts = "w"))
)
survey <- list(estimate = unname(coef(surveyed)), se = unname(SE(surveyed)), risks = as.vector(at_60), risk_se = as.vector(SE(at_60)))
write_json(list(terms = terms, survey = survey, effects = effects), "terms.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
