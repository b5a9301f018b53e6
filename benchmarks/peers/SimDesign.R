# The trivial study in SimDesign, on two cores. Gives the elapsed seconds.
trivial <- function(replications) {
  suppressMessages(library(SimDesign))
  samples <- function(condition, fixed_objects) list(x = rnorm(condition$n), y = rnorm(condition$n))
  t_statistic <- function(condition, dat, fixed_objects) {
    c(t = (mean(dat$x) - mean(dat$y)) / sqrt((var(dat$x) + var(dat$y)) / length(dat$x)))
  }
  summarise <- function(condition, results, fixed_objects) c(mean = mean(unlist(results)))
  setwd(tempdir())
  timed <- system.time(runSimulation(
    createDesign(n = c(10, 20, 40, 80)), replications, samples, t_statistic, summarise,
    parallel = TRUE, ncores = 2, store_results = TRUE, verbose = FALSE, progress = FALSE
  ))
  timed[["elapsed"]]
}
