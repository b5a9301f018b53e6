# Writes values.json for the simulated responses in this folder: run it here, with GDINA and jsonlite installed.
responses <- read.csv("responses.csv")
q <- read.csv("q.csv", row.names = "item")
x <- responses[rownames(q)]
control <- list(conv.crit = 1e-8, maxitr = 20000, nstarts = 1)

fitted <- function(model) {
  fit <- GDINA::GDINA(x, q, model = model, control = control, verbose = 0)
  success <- coef(fit, "LCprob")
  whole <- GDINA::modelfit(fit)
  values <- list(
    loglik = as.numeric(logLik(fit)), n_parameters = GDINA::extract(fit, "npar"),
    profiles = colnames(success), success = unname(success), prior = as.vector(GDINA::extract(fit, "posterior.prob")),
    m2 = as.numeric(whole$M2), m2_df = whole$M2.df, srmsr = whole$SRMSR
  )
  if (model == "DINA") values$guess_slip <- unname(as.matrix(coef(fit, "gs", withSE = TRUE, SE.type = 3)))
  values
}

score <- rowSums(x)
kept <- score %in% names(which(table(score) > 1))
group <- factor(responses$group)
# R leaves out the continuity correction where the deviation is under a half. difR does not, and neither do we.
mantel <- sapply(x, function(item) {
  test <- mantelhaen.test(table(group[kept], item[kept], score[kept]))
  if (grepl("with continuity", test$method)) test$statistic else NA
})
logistic <- sapply(x, function(item) {
  deviance(glm(item ~ score, family = binomial)) - deviance(glm(item ~ score * group, family = binomial))
})

values <- list(
  made_by = paste(R.version.string, "and GDINA", packageVersion("GDINA")),
  models = sapply(c("DINA", "DINO", "GDINA", "ACDM", "LLM", "RRUM"), fitted, simplify = FALSE),
  mh = unname(mantel), logistic = unname(logistic)
)
jsonlite::write_json(values, "values.json", auto_unbox = TRUE, digits = 6, na = "null", pretty = TRUE)
