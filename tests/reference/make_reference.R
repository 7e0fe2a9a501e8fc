# Makes every other file in this folder: Rscript make_reference.R EXPORTER.R FOLDER
# EXPORTER.R is the output of `glmrisk export-r`. The data are simulated here.
suppressMessages({library(splines); library(lme4); library(glmmTMB); library(geepack); library(jsonlite)})
arguments <- commandArgs(trailingOnly = TRUE)
source(arguments[1])
setwd(arguments[2])

set.seed(2)
d <- expand.grid(visit = 1:5, id = 1:120)
d$site <- (d$id - 1) %/% 8 + 1
d$rater <- sample(12, nrow(d), TRUE)
d$arm <- c("control", "drug")[d$id %% 2 + 1]
d$stage <- sample(c("early", "late", "mid"), 120, TRUE)[d$id]
d$age <- round(runif(nrow(d), 30, 80), 1)
d$days <- sample(5:40, nrow(d), TRUE)
eta <- with(d, -1.2 + 0.6 * (arm == "drug") + 0.02 * (age - 55) + 0.4 * (stage == "late") + rnorm(15, 0, 0.7)[site] +
  rnorm(120, 0, 0.9)[id] + rnorm(120, 0, 0.35)[id] * (visit - 3) + rnorm(12, 0, 0.5)[rater])
d$y <- rbinom(nrow(d), 1, plogis(eta))
d$k <- rbinom(nrow(d), 6, plogis(eta))
d <- d[runif(nrow(d)) < 0.9, ]
rownames(d) <- NULL
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)

designs <- c(
  "arm * stage", "0 + arm + stage", "age + arm:stage", "arm / stage", "arm + stage:age", "0 + age:arm + stage",
  "(arm + stage + age)^2 - arm:age", "stage * arm - stage", "arm * stage * visit", "factor(visit) + log(days) - 1",
  "poly(age, 3) * arm", "ns(age, df = 4) + scale(days) + I(scale(days)^2)", "ns(log(days), 1) + I(-age^2 / 10 + sqrt(days))"
)
matrices <- lapply(designs, function(right) unname(model.matrix(as.formula(paste("~", right)), d)[1:12, ]))

tight <- glm.control(epsilon = 1e-14, maxit = 100)
exact <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-9))
gee <- function(structure, link = "logit", rows = d) {
  geeglm(y ~ arm + age, binomial(link), rows, id = id, waves = visit, corstr = structure, control = geese.control(1e-10, 100))
}
# geepack's unstructured form cannot take missed visits.
complete <- d[ave(d$visit, d$id, FUN = length) == 5, ]
models <- list(
  logit = glm(cbind(k, 6 - k) ~ arm * stage + poly(age, 2) + ns(days, 3) + factor(visit), binomial, d, control = tight),
  probit = glm(y ~ arm + scale(age), binomial("probit"), d, control = tight),
  cloglog = glm(y ~ arm + age + offset(log(days)), binomial("cloglog"), d, control = tight),
  log = glm(y ~ arm + age, binomial("log"), d, start = c(-1, 0, 0), control = tight),
  nodes_25 = glmer(y ~ arm + I(age / 10) + (1 | id), d, binomial, exact, nAGQ = 25),
  nodes_3 = glmer(y ~ arm + I(age / 10) + (1 | id), d, binomial, exact, nAGQ = 3),
  singular = glmer(y ~ arm + (1 | visit), d, binomial, exact),
  slope_lme4 = glmer(cbind(k, 6 - k) ~ arm + visit + (1 + visit | id), d, binomial, exact),
  slope = glmmTMB(cbind(k, 6 - k) ~ arm + visit + (1 + visit | id), d, binomial),
  uncorrelated = glmmTMB(cbind(k, 6 - k) ~ arm + visit + (1 + visit || id), d, binomial),
  three_effects = glmmTMB(cbind(k, 6 - k) ~ arm + visit + (1 + visit + scale(age) | id), d, binomial),
  crossed = glmmTMB(cbind(k, 6 - k) ~ arm + visit + (1 + visit | id) + (1 | site) + (1 | rater), d, binomial),
  crossed_probit = glmmTMB(y ~ arm + (1 | id) + (1 | rater), d, binomial("probit")),
  nested_cloglog = glmmTMB(y ~ arm + (1 | site / id), d, binomial("cloglog")),
  gee_independence = gee("independence"), gee_exchangeable = gee("exchangeable"), gee_ar1 = gee("ar1"),
  gee_unstructured = gee("unstructured", rows = complete), gee_log = gee("exchangeable", "log")
)
at <- list(stage = "late", age = 60, days = 20, visit = 2)
fits <- lapply(names(models), function(name) {
  m <- models[[name]]
  used <- at[names(at) %in% setdiff(all.vars(formula(m)), if (inherits(m, "merMod")) names(ranef(m)))]
  glmrisk_spec(m, paste0(name, ".yaml"), exposure = "arm", at = used, data = d)
  table <- if (inherits(m, "glmmTMB")) coef(summary(m))$cond else coef(summary(m))
  list(formula = deparse1(formula(m)), link = family(m)$link, at = used, estimate = unname(table[, 1]), se = unname(table[, 2]),
       log_likelihood = if (!inherits(m, "geeglm")) as.numeric(logLik(m)) else NA)
})
names(fits) <- names(models)

simple <- glm(y ~ arm * age + stage + I(age^2), binomial, d, control = tight)
write.csv(coef(summary(simple)), "coef.csv")
write.csv(vcov(simple), "vcov.csv")
write.csv(broom::tidy(simple), "tidy.csv")
write.csv(broom::tidy(simple, exponentiate = TRUE), "tidy_exponentiated.csv", row.names = FALSE)

versions <- sapply(c("base", "lme4", "glmmTMB", "geepack", "logistf"), function(p) as.character(packageVersion(p)))
firth <- logistf::logistf(y ~ arm + age + stage, d[1:40, ], pl = FALSE, control = logistf::logistf.control(xconv = 1e-10, gconv = 1e-10))
write_json(list(versions = as.list(versions), designs = setNames(matrices, designs), fits = fits, firth = unname(coef(firth))),
           "reference.json", digits = 13, auto_unbox = TRUE, na = "null")
