# Writes values.json for the simulated responses in this folder: run it here, with CDM and jsonlite installed.
rows <- read.csv("responses.csv")
q <- as.matrix(read.csv("q.csv", row.names = "item"))
ids <- sort(unique(rows$id))
x <- do.call(cbind, lapply(c("pre", "post"), function(occasion) {
  own <- rows[rows$occasion == occasion, ]
  as.matrix(own[match(ids, own$id), rownames(q)])
}))
given <- colSums(!is.na(x)) > 0
item <- rep(seq_len(nrow(q)), 2)[given]
x <- x[, given]
colnames(x) <- make.unique(colnames(x))
wide_q <- (diag(2) %x% q)[given, ]

sizes <- 2^rowSums(q)
parameters <- split(seq_len(sum(sizes)), rep(seq_along(sizes), sizes))
ties <- diag(sum(sizes))[unlist(parameters[item]), ]
fit <- CDM::gdina(x, wide_q, linkfct = "logit", method = "ML", delta.designmatrix = ties, reduced.skillspace = FALSE,
                  conv.crit = 1e-7, dev.crit = 1e-7, maxit = 3000, calc.se = FALSE, PEM = FALSE, save.devmin = FALSE, progress = FALSE)
profiles <- fit$attribute.patt.splitted

# CDM meets the constraints by averaging each item's separate M-steps, which ends near the maximum but not at it.
# So the same likelihood is also maximised directly, with each pupil's score for a sandwich.
terms <- lapply(seq_along(item), function(j) {
  own <- profiles[, wide_q[j, ] == 1, drop = FALSE]
  if (ncol(own) == 1) cbind(1, own) else cbind(1, own, own[, 1] * own[, 2])
})
right <- ifelse(is.na(x), 0, x)
wrong <- ifelse(is.na(x), 0, 1 - x)
prior <- function(theta) proportions(exp(c(0, tail(theta, nrow(profiles) - 1))))
logliks <- function(theta) {
  success <- sapply(seq_along(item), function(j) plogis(terms[[j]] %*% theta[parameters[[item[j]]]]))
  log(exp(right %*% t(log(success)) + wrong %*% t(log(1 - success))) %*% prior(theta))[, 1]
}
summaries <- function(classes) {
  mastery <- colSums(profiles * classes)
  both <- colSums(profiles[, 1:2] * profiles[, 3:4] * classes)
  unname(c(mastery, mastery[3:4] - mastery[1:2], (mastery[3:4] - both) / (1 - mastery[1:2]), both / mastery[1:2]))
}
slopes <- function(f, theta) apply(1e-5 * diag(length(theta)), 1, function(h) (f(theta + h) - f(theta - h)) / 2e-5)
classes <- fit$attribute.patt$class.prob
start <- c(unlist(fit$delta[match(seq_len(nrow(q)), item)]), log(classes[-1] / classes[1]))
best <- optim(start, function(theta) -sum(logliks(theta)), method = "BFGS", hessian = TRUE,
              control = list(reltol = 1e-14, maxit = 2000))
influence <- slopes(logliks, best$par) %*% solve(best$hessian, t(slopes(function(theta) summaries(prior(theta)), best$par)))

# `summaries` are mastery before and after, growth, and the chances to gain and to keep mastery: each for A1 and A2.
values <- list(
  made_by = paste(R.version.string, "and CDM", packageVersion("CDM")),
  cdm = list(loglik = fit$loglike, same_loglik = sum(logliks(start)), n_parameters = fit$Npars, summaries = summaries(classes)),
  direct = list(
    loglik = -best$value, coefficients = unname(head(best$par, sum(sizes))), summaries = summaries(prior(best$par)),
    se = sqrt(nrow(x) * apply(influence, 2, var))
  )
)
jsonlite::write_json(values, "values.json", auto_unbox = TRUE, digits = 6, pretty = TRUE)
