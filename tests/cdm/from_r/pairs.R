# Writes pairs.csv for the simulated responses in this folder: run it here, with GDINA installed.
q <- read.csv("q.csv", row.names = "item")
fit <- GDINA::GDINA(read.csv("responses.csv")[rownames(q)], q, model = "DINA", control = list(conv.crit = 1e-8, nstarts = 1), verbose = 0)
pairs <- GDINA::itemfit(fit, N.resampling = 4e5)
values <- data.frame(
  correlation = pairs$r$observed.r, expected = pairs$r$expected.r, fisher_z = pairs$r$rstat,
  log_odds = pairs$logOR$lstat, z = pairs$r$zstat
)
write.csv(values, "pairs.csv", row.names = FALSE, quote = FALSE)
