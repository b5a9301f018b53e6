# The functions of ../peers/SimDesign.R, as studyrunner takes them.
samples <- function(n) list(list(x = rnorm(n), y = rnorm(n)), list(target = "difference"))

t_statistic <- function(dat) {
  list(target = "difference", statistic = (mean(dat$x) - mean(dat$y)) / sqrt((var(dat$x) + var(dat$y)) / length(dat$x)))
}
