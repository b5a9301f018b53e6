# Writes groups.json for the simulated responses in this folder: run it here, with CDM and jsonlite installed.
responses <- read.csv("responses.csv")
q <- read.csv("q.csv", row.names = "item")
x <- responses[rownames(q)]
weight <- 0.5 + rowMeans(x) # an informative one

fitted <- function(rule, weights) {
  fit <- CDM::gdina(x, q,
    rule = rule, group = responses$group, invariance = TRUE, weights = weights / mean(weights),
    reduced.skillspace = FALSE, conv.crit = 1e-8, dev.crit = 1e-8, maxit = 20000, calc.se = FALSE, progress = FALSE
  )
  list(
    loglik = fit$loglike, n_parameters = fit$Npars, groups = as.character(fit$group.stat$group.orig),
    mastery = unname(t(as.matrix(fit$skill.patt)))[3:4, ], # the first two rows are the shares without the attribute
    guess = unname(fit$pjk[, 2, 1]), slip = unname(fit$pjk[, 1, 8]),
    tetrachoric = lapply(fit$polychor, function(own) own[lower.tri(own)])
  )
}

values <- list(
  dina = fitted("DINA", rep(1, nrow(x))), gdina = fitted("GDINA", rep(1, nrow(x))), weighted = fitted("DINA", weight)
)
jsonlite::write_json(values, "groups.json", digits = 8, auto_unbox = TRUE)
