# The R end of session.py: Rscript serve.R REQUESTS ANSWERS, where the two arguments are the paths of pipes.
#
# A request is a serialized list: the name of a function in `operations`, and its arguments. Each message back is its
# length and then a serialized list: "done" and a value, "failed" and a description, or an event that Python answers.
# All this lives outside the global environment, so that a study's own names neither see nor mask it.

local(envir = new.env(parent = baseenv()), {
  pipes <- commandArgs(trailingOnly = TRUE)
  requests <- file(pipes[1], "rb", raw = TRUE)
  answers <- file(pipes[2], "wb", raw = TRUE)
  process <- Sys.getpid()

  # Neither the meaning of text nor the order of a factor's levels may depend on the worker's locale.
  for (locale in c("C.UTF-8", "en_US.UTF-8")) {
    if (!l10n_info()[["UTF-8"]]) suppressWarnings(Sys.setlocale("LC_CTYPE", locale))
  }
  Sys.setlocale("LC_COLLATE", "C")

  as_bytes <- function(value) serialize(value, NULL, xdr = FALSE, version = 2)

  send <- function(...) {
    bytes <- as_bytes(list(...))
    writeBin(length(bytes), answers)
    writeBin(bytes, answers)
    flush(answers)
  }

  # A process that the study has forked, as by mclapply, shares the pipes and must stay silent.
  ask <- function(...) {
    if (Sys.getpid() != process) return(NULL)
    send(...)
    unserialize(requests)
  }

  # What a study reads ---------------------------------------------------------------------------------------------

  # The full path of a file, or NULL for an address, or for a file of R's or of a package's.
  own_path <- function(path) {
    if (!is.character(path) || length(path) != 1 || is.na(path)) return(NULL)
    if (grepl("^(|stdin|clipboard)$|://", path)) return(NULL)
    path <- path.expand(path[[1]])
    if (!startsWith(path, "/")) path <- file.path(getwd(), path)
    if (preparing || any(startsWith(path, paste0(c(R.home(), .libPaths(), tempdir()), "/")))) return(NULL)
    if (grepl("/(DESCRIPTION|Meta/[^/]+[.]rds)$", path)) NULL else path
  }

  note_opening <- function(description, open) {
    if (!is.null(path <- own_path(description))) ask("open", path, open)
  }

  replace <- function(name, home, value) {
    unlockBinding(name, home)
    assign(name, value, home)
    lockBinding(name, home)
  }

  # Loading a package and compiling fall on whichever unit comes first, so they are timed apart.
  preparing <- FALSE
  preparation <- 0
  now <- function() .Internal(Sys.time()) # without the class, which takes longer to set than the clock to read
  timed_apart <- function(original) {
    force(original)
    function(...) {
      if (preparing) return(original(...))
      started <- now()
      preparing <<- TRUE
      ask("prepare")
      on.exit({
        preparing <<- FALSE
        ask("prepared")
        preparation <<- preparation + now() - started
      })
      original(...)
    }
  }
  compiler <- asNamespace("compiler")
  replace("tryCmpfun", compiler, timed_apart(compiler$tryCmpfun))
  replace("loadNamespace", baseenv(), timed_apart(loadNamespace))

  # Base R's readers and writers (read.csv, scan, readRDS, load, save, ...) all open a file with one of these.
  for (name in c("file", "gzfile", "bzfile", "xzfile")) {
    opener <- get(name, baseenv())
    body(opener) <- bquote({
      .(note_opening)(description, open)
      .(body(opener))
    })
    replace(name, baseenv(), opener)
  }

  # A study's files ------------------------------------------------------------------------------------------------

  # Each file that the study file names has an environment of its own, as a Python module has.
  modules <- list()
  functions <- list()
  hidden <- list()

  # Each top-level name is bound to a promise, which notes when it is used and leaves the value as it is.
  used <- list()
  watch <- function(name, module) {
    force(name)
    value <- module[[name]]
    delayedAssign(name, assign.env = module, {
      used[[length(used) + 1]] <<- list(name, module)
      value
    })
  }

  # The packages that the code names are loaded at once, so that their versions are known before any unit runs.
  run_code <- function(text, path, module, where) {
    code <- parse(text = text, srcfile = path, keep.source = FALSE, encoding = "UTF-8")
    words <- all.names(code)
    named <- words[which(words %in% c("::", ":::", "library", "require")) + 1]
    for (package in unique(named)) try(requireNamespace(package, quietly = TRUE), silent = TRUE)
    value <- withVisible(eval(code, where))
    before <- used
    for (name in names(module)) {
      if (!bindingIsLocked(name, module) && !bindingIsActive(name, module)) watch(name, module)
    }
    used <<- before
    invisible(value)
  }

  # The environment of a file. Its parent holds what only the study's own code is to call.
  new_module <- function(path) {
    masks <- list(
      source = function(file, local = FALSE, ..., chdir = FALSE) {
        where <- if (isTRUE(local)) parent.frame() else if (is.environment(local)) local else module
        own <- if (!missing(file)) own_path(file)
        text <- if (!is.null(own)) ask("source", own, path)
        if (is.null(text)) return(source(file, local = where, ..., chdir = chdir))
        if (chdir) {
          before <- setwd(dirname(own))
          on.exit(setwd(before))
        }
        run_code(text, file, module, where)
      },
      Sys.getenv = function(x = NULL, ...) {
        for (name in x) ask("variable", name)
        Sys.getenv(x, ...)
      },
      system = function(command, ...) {
        ask("program", paste(command, collapse = " "), getwd())
        system(command, ...)
      },
      system2 = function(command, args = character(), ...) {
        ask("program", paste(c(command, args), collapse = " "), getwd())
        system2(command, args, ...)
      },
      closeAllConnections = function() {
        for (i in seq_len(sink.number())) sink()
        for (number in setdiff(getAllConnections(), c(0:2, requests, answers))) close(getConnection(number))
      }
    )
    module <- new.env(parent = list2env(masks, parent = globalenv()))
    module
  }

  # Calling a study's functions ------------------------------------------------------------------------------------

  data <- NULL # of the replication under way
  step_count <- 0L
  outputs <- list()
  seconds <- numeric()
  done <- 0L # the calls that the request has finished
  notes <- list() # each is the number of a call, from 0, and then "warning" and its text, or "used" and a name

  note <- function(...) notes[[length(notes) + 1]] <<- list(done, ...)

  note_used <- function(callee) {
    for (entry in used) {
      name <- entry[[1]]
      if (is.null(callee$used[[name]])) {
        callee$used[[name]] <- TRUE
        note("used", name)
      }
      if (exists(name, entry[[2]], inherits = FALSE)) watch(name, entry[[2]])
    }
    used <<- list()
  }

  # R copies a value when it is altered, but not an environment or a data.table. The copy shares only the environments
  # of the study's files, and pointers into compiled code.
  shared <- list()
  share <- function(x) {
    if (is.environment(x) && !any(vapply(modules, identical, NA, x))) return(NULL)
    shared[[length(shared) + 1]] <<- x
    as.character(length(shared))
  }
  find_shared <- function(key) shared[[as.integer(key)]]
  own_copy <- function(value) {
    shared <<- list()
    unserialize(serialize(value, NULL, xdr = FALSE, refhook = share), find_shared)
  }

  # A value without the attributes that Python has no use for, which may hold anything.
  plain <- function(value) {
    if (is.null(value) || !(is.list(value) || is.atomic(value))) return(value)
    kept <- attributes(value)[intersect(names(attributes(value)), c("names", "dim", "levels", "class", "row.names"))]
    if (is.list(value)) value <- lapply(unclass(value), plain)
    attributes(value) <- kept
    value
  }

  # Many lists of single values, alike in their names and types, as one list of vectors, which Python reads at once.
  # Any other lists are left as they are.
  as_table <- function(rows) {
    if (length(rows) < 2 || !all(vapply(rows, is.list, NA))) return(rows)
    if (length(unique(lapply(rows, attributes))) > 1) return(rows)
    names <- names(rows[[1]])
    if (!length(names) || anyNA(names) || !all(nzchar(names)) || anyDuplicated(names)) return(rows)
    cells <- matrix(unlist(rows, recursive = FALSE, use.names = FALSE), length(names))
    columns <- lapply(seq_along(names), function(i) unlist(cells[i, ], use.names = FALSE))
    is_same <- function(i) {
      is.atomic(columns[[i]]) && !is.object(columns[[i]]) && identical(as.list(columns[[i]]), cells[i, ])
    }
    if (all(vapply(seq_along(names), is_same, NA))) structure(columns, names = names) else rows
  }

  # For each step its number of calls and their outputs; each call's seconds; and the notes.
  results <- function() {
    calls <- seq_len(done)
    by_step <- lapply(seq_len(step_count), function(step) {
      own <- outputs[calls[(calls - step) %% step_count == 0]]
      list(length(own), as_table(own))
    })
    list(as_bytes(by_step), seconds[calls], notes)
  }

  operations <- list(
    # Gives the function's number, and for each parameter its name, whether it has a default, and that if constant.
    define = function(path, text, name) {
      if (is.null(modules[[path]])) {
        module <- new_module(path)
        set.seed(1, "Mersenne-Twister", "Inversion", "Rejection")
        run_code(text, basename(path), module, module)
        modules[[path]] <<- module
      }
      module <- modules[[path]]
      found <- get0(name, module, "function", inherits = FALSE)
      if (is.null(found)) return(list(NULL, as.list(names(Filter(is.function, as.list(module))))))
      for (entry in used) watch(entry[[1]], entry[[2]])
      used <<- list()
      frame <- list2env(structure(list(found), names = name), parent = module)
      defaults <- as.list(formals(args(found)))
      callee <- list(name = name, first = names(defaults)[1], frame = frame, used = new.env())
      functions[[length(functions) + 1]] <<- list2env(callee)
      list(length(functions), lapply(seq_along(defaults), function(i) {
        has_default <- !identical(defaults[[i]], quote(expr = ))
        list(names(defaults)[i], has_default, if (is.atomic(defaults[[i]])) defaults[[i]])
      }))
    },

    versions = function() {
      loaded <- lapply(sort(loadedNamespaces()), utils::packageDescription)
      added <- Filter(function(package) !identical(package$Priority, "base"), loaded)
      c(list(list("", as.character(getRversion()))), lapply(added, function(x) list(x$Package, x$Version)))
    },

    # Each step is a function's number, whether it is the generator, and its arguments. The steps are called in turn,
    # over and over, once for each seed, but no round begins after `limit` seconds. `given` may hold Python's data.
    run = function(steps, seeds, limit, given) {
      step_count <<- length(steps)
      outputs <<- vector("list", length(seeds))
      seconds <<- numeric(length(seeds))
      if (length(given)) data <<- given[[1]]
      callees <- lapply(steps, function(step) functions[[step[[1]]]])
      calls <- .mapply(function(step, callee) {
        first <- if (!step[[2]]) structure(list(quote(.data)), names = callee$first)
        as.call(c(as.name(callee$name), first, step[[3]]))
      }, list(steps, callees), NULL)
      global <- globalenv()
      ended <- now()
      deadline <- ended + limit
      repeat {
        for (i in seq_along(steps)) {
          callee <- current <<- callees[[i]]
          frame <- callee$frame
          global$.Random.seed <- seeds[[done + 1L]]
          if (steps[[i]][[2]]) {
            output <- eval(calls[[i]], frame)
            is_pair <- is.list(output) && length(output) == 2 && !is.object(output)
            data <<- if (is_pair) output[[1]]
            output <- if (is_pair) output[[2]]
          } else {
            frame$.data <- if (length(given)) data else own_copy(data)
            started <- now() - preparation
            output <- eval(calls[[i]], frame)
            ended <- now()
            seconds[done + 1L] <<- ended - preparation - started
            frame$.data <- NULL
          }
          if (length(used)) note_used(callee)
          if (!is.null(output)) outputs[[done + 1L]] <<- if (is.object(output)) plain(output) else output
          done <<- done + 1L
        }
        if (done == length(seeds) || ended > deadline) return(results())
      }
    },

    data = function() as_bytes(plain(data)),

    # Between `hide` and `restore` the files are loaded anew, and the global environment starts empty.
    hide = function() {
      globals <- as.list(globalenv(), all.names = TRUE)
      hidden <<- list(modules = modules, functions = functions, globals = globals, earlier = hidden)
      modules <<- functions <<- list()
      rm(list = names(globals), envir = globalenv())
    },

    restore = function() {
      rm(list = names(globalenv()), envir = globalenv())
      list2env(hidden$globals, globalenv())
      modules <<- hidden$modules
      functions <<- hidden$functions
      hidden <<- hidden$earlier
      NULL
    }
  )

  # Errors and warnings --------------------------------------------------------------------------------------------

  current <- NULL # the function under way
  stack <- list()
  warned <- NULL # the number of the last call that warned, and its distinct warnings

  text_of <- function(condition) paste(conditionMessage(condition), collapse = "\n")

  on_warning <- function(condition) {
    if (getOption("warn") >= 2) return()
    text <- text_of(condition)
    if (is.null(current)) {
      message("Warning: ", text)
    } else if (getOption("warn") >= 0) {
      if (warned$call != done) warned <<- list(call = done, texts = character())
      if (!text %in% warned$texts && length(warned$texts) < getOption("nwarnings")) {
        warned$texts <<- c(warned$texts, text)
        note("warning", text)
      }
    }
    tryInvokeRestart("muffleWarning")
  }

  is_eval <- function(call) identical(call, quote(eval(calls[[i]], frame))) || identical(call, quote(eval(code, where)))

  # The calls from the study's function to the error, without the frames of this file around them.
  keep_stack <- function(condition) {
    calls <- sys.calls()
    is_entry <- vapply(calls, is_eval, NA)
    is_handler <- vapply(calls, function(call) identical(call[[1]], quote(.handleSimpleError)), NA)
    last <- if (any(is_handler)) max(which(is_handler)) else length(calls)
    stack <<- calls[!is_entry & cumsum(is_entry) > 0 & seq_along(calls) < last]
  }

  one_line <- function(call) substr(paste(trimws(deparse(call, 200, nlines = 3)), collapse = " "), 1, 200)

  # The handlers are set once for many requests, since setting them takes longer than a trivial function.
  repeat tryCatch(
    withCallingHandlers(warning = on_warning, error = keep_stack, repeat {
      request <- tryCatch(unserialize(requests), error = function(condition) quit("no"))
      done <- 0L
      notes <- stack <- list()
      current <- NULL
      warned <- list(call = -1L)
      send("done", do.call(operations[[request[[1]]]], request[-1]))
    }),
    error = function(condition) {
      if (!is.null(current)) note_used(current)
      call <- conditionCall(condition)
      lines <- lapply(unique(c(stack, if (is.call(call) && !is_eval(call)) call)), one_line)
      send("failed", text_of(condition), lines, results())
    }
  )
})
