# CDM's counterpart of each of our calls. session.R says how they are called. Options are its defaults, but that every
# profile is free, as in our model and GDINA's, and that `gdina` computes errors only where we do.
suppressMessages(library(CDM))
calls <- list()
rules <- c(dina = "DINA", dino = "DINO", gdina = "GDINA", lcdm = "GDINA", acdm = "ACDM", llm = "ACDM", rrum = "ACDM")
links <- c(dina = "identity", dino = "identity", gdina = "identity", lcdm = "logit", acdm = "identity", llm = "logit",
           rrum = "log")

general <- function(x, q, model, errors = FALSE, ...) {
  gdina(x, q, rule = rules[[model]], linkfct = links[[model]], reduced.skillspace = FALSE, calc.se = errors,
        progress = FALSE, ...)
}

# `din` is the quicker function, but knows only DINA and DINO, and attributes of two levels.
estimate <- function(x, q, model, errors, ...) {
  if (model %in% c("dina", "dino") && max(q) == 1) din(x, q, rule = rules[[model]], progress = FALSE, ...)
  else general(x, q, model, errors, ...)
}

calls$fit <- function(x, q, model, ...) estimate(x, q, model, FALSE, ...)
calls$errors <- function(x, q, model) estimate(x, q, model, TRUE)
calls$classification <- function(x, q, model) {
  m <- calls$errors(x, q, model)
  IRT.factor.scores(m, "MAP")
  cdm.est.class.accuracy(m)
  m
}
calls$score <- function(x, q, model) IRT.factor.scores(calls$fit(x, q, model, maxit = 1), "EAP")
calls$npc <- function(x, q) din.deterministic(x, q, method = "hamming", progress = FALSE)
calls$person_fit <- function(m) {
  personfit.appropriateness(m$data, m$pjk, cbind(m$attribute.patt$class.prob), progress = FALSE)
}

calls$higher_order <- function(x, q, model) general(x, q, model, HOGDINA = 1)
calls$groups <- function(x, q, model, persons) general(x, q, model, TRUE, group = persons$group)
calls$weights <- function(x, q, model, persons) calls$fit(x, q, model, weights = persons$weight)
calls$steps <- function(x, q, model) calls$fit(sequential.items(x)$dat.expand, q[, -(1:2)], model)

# The first half of the items, with a guess and a slip of 0.2.
calls$fixed <- function(x, q) {
  known <- cbind(seq_len(nrow(q) / 2), 0.2)
  din(x, q, constraint.guess = known, constraint.slip = known, progress = FALSE)
}

# DINA on two occasions, as one test of twice the items and attributes whose halves share their parameters.
calls$growth <- function(x, q, persons) {
  both <- cbind(x[persons$occasion == 1, ], x[persons$occasion == 2, ])
  colnames(both) <- make.unique(colnames(both))
  general(both, diag(2) %x% q, "dina", delta.designmatrix = rbind(diag(2 * nrow(q)), diag(2 * nrow(q))))
}

calls$pair_residuals <- function(m) modelfit.cor.din(m)
calls$dif <- function(x, q, model, persons) {
  gdina.dif(general(x, q, model, TRUE, group = as.integer(factor(persons$group))))
}

# These do a part of the work only, so they are raced only where GDINA is absent. The first has no M2. The second
# tests three of the five models, with a covariance that the fit has computed before.
calls$model_fit_in_part <- calls$pair_residuals
calls$reduce_items_in_part <- function(m) gdina.wald(m)

# `sim.din` is quick, but draws from DINA alone. Other models are drawn here, with equal effects of all attributes.
calls$simulate <- function(x, q, model) {
  guess <- runif(nrow(q), 0.1, 0.3)
  slip <- runif(nrow(q), 0.1, 0.3)
  drawn <- sim.din(nrow(x), q, guess, slip, Sigma = 0.5 + 0.5 * diag(ncol(q)))
  if (model == "dina") return(drawn$dat)
  success <- t(guess + (1 - slip - guess) * q %*% t(drawn$alpha) / rowSums(q))
  x[] <- as.integer(runif(length(x)) < success)
  x
}
calls$replication <- function(x, q, model) IRT.factor.scores(calls$errors(calls$simulate(x, q, model), q, model), "MAP")
