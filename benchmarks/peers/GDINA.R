# GDINA's counterpart of each of our calls, at its defaults. session.R says how they are called.
suppressMessages(library(GDINA))
calls <- list()
gdina_name <- function(model) if (model == "lcdm") "logitGDINA" else toupper(model)

calls$fit <- function(x, q, model, ...) GDINA(x, q, model = gdina_name(model), verbose = 0, ...)
calls$errors <- function(x, q, model, ...) {
  m <- calls$fit(x, q, model, ...)
  coef(m, withSE = TRUE)
  m
}
calls$classification <- function(x, q, model) {
  m <- calls$errors(x, q, model)
  personparm(m, "MAP")
  CA(m)
  m
}
calls$score <- function(x, q, model) personparm(calls$fit(x, q, model, control = list(maxitr = 1)), "mp")

# Its default fixes every attribute's slope at 1, which is another model than ours.
calls$higher_order <- function(x, q, model) {
  calls$fit(x, q, model, att.dist = "higher.order", higher.order = list(model = "2PL"))
}
calls$monotone <- function(x, q, model) calls$fit(x, q, model, mono.constraint = TRUE)
calls$groups <- function(x, q, model, persons) calls$errors(x, q, model, group = as.integer(factor(persons$group)))
calls$steps <- function(x, q, model) calls$fit(x, q, model, sequential = TRUE)
calls$covariates <- function(x, q, model, persons) ThreeStepCov(calls$fit(x, q, model), ~ age + group, persons)

calls$model_fit <- function(m) modelfit(m)
calls$qcheck <- function(m) Qval(m, method = "wald")
calls$reduce_items <- function(m) modelcomp(m)
calls$power_divergence <- function(m) itemfitPD(m)
calls$pair_residuals <- function(m) itemfit(m)
calls$dif <- function(x, q, model, persons) dif(x, q, persons$group, model = gdina_name(model))

calls$simulate <- function(x, q, model) {
  traits <- list(mean = rep(0, ncol(q)), sigma = 0.5 + 0.5 * diag(ncol(q)), cutoffs = rep(0, ncol(q)))
  guess_slip <- matrix(runif(2 * nrow(q), 0.1, 0.3), ncol = 2)
  drawn <- simGDINA(nrow(x), q, guess_slip, model = gdina_name(model), att.dist = "mvnorm", mvnorm.parm = traits)
  extract(drawn, "dat")
}
calls$replication <- function(x, q, model) {
  m <- calls$errors(calls$simulate(x, q, model), q, model)
  personparm(m, "MAP")
}
