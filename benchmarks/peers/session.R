# What the benchmarks ask of either package. GDINA.R and CDM.R define its calls, one function for each of ours.
# A call's arguments are filled by name: `x` (the responses), `q`, `persons` (every column of the file), `model`, and
# `m`, the package's own fit of that model.

use_data <- function(folder, model) {
  persons <- read.csv(file.path(folder, "responses.csv"))
  q <- read.csv(file.path(folder, "q.csv"))
  x <- as.matrix(persons[, unique(q$item)])
  if ("step" %in% names(q)) q$item <- match(q$item, unique(q$item)) else q$item <- NULL
  q <- as.matrix(q)
  delayedAssign("m", calls$errors(x, q, model))
  data_in_use <<- environment()
}

# The call as a function of no arguments. Any fit that it needs is made here, and so is not timed.
prepared <- function(name) {
  needed <- setdiff(names(formals(calls[[name]])), "...")
  arguments <- mget(needed, envir = data_in_use)
  function() do.call(calls[[name]], arguments)
}

# The processor seconds of a call, and its log-likelihood if it gives a fit. A call that passes `limit` takes Inf.
timed <- function(name, limit, long_call, least_seconds) {
  work <- prepared(name)
  now <- function() sum(proc.time()[1:2])
  start <- now()
  on.exit(setTimeLimit())
  setTimeLimit(cpu = limit)
  value <- tryCatch(work(), error = function(error) if (now() - start < limit) stop(error))
  setTimeLimit()
  taken <- now() - start
  if (taken >= limit) return(c(Inf, NaN))
  if (taken < long_call) {
    start <- now()
    repeats <- 0
    while (now() - start < least_seconds) {
      work()
      repeats <- repeats + 1
    }
    taken <- (now() - start) / repeats
  }
  c(taken, if (inherits(value, c("GDINA", "gdina", "din"))) logLik(value) else NaN)
}

# Answers each line of code on standard input with one line: "ok" and its value, or "error" and the message.
serve <- function() {
  input <- file("stdin", "r")
  while (length(code <- readLines(input, 1))) {
    answer <- tryCatch({
      capture.output(value <- eval(parse(text = code), globalenv()))
      c("ok", format(value, digits = 15))
    }, error = function(error) c("error", gsub("\n", " ", conditionMessage(error))))
    cat(answer, "\n")
    flush(stdout())
  }
}
