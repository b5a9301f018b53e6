"""Fits with partial credit and with levels at their defaults, beside whichever of GDINA and CDM the R in use has."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import DATA, Row, r, seconds
from studyrunner import cdm
from studyrunner.files.read import read

# For each package and data set, R code that prepares `x` and `q`, and the calls that fit DINA and G-DINA.
CDM_GDINA = 'gdina(x, q, rule="{}", reduced.skillspace=FALSE, calc.se=FALSE, progress=FALSE)'
PEERS = {
    "GDINA": {
        "sim_steps20": (
            "q$item <- as.integer(factor(q$item))",
            [f'GDINA(x, q, "{model}", sequential=TRUE, verbose=0)' for model in ("DINA", "GDINA")],
        ),
        "sim_levels30": ("q <- q[, -1]", [f'GDINA(x, q, "{model}", verbose=0)' for model in ("DINA", "GDINA")]),
    },
    "CDM": {
        "sim_steps20": (
            "x <- sequential.items(x)$dat.expand; q <- q[, -(1:2)]",
            ["din(x, q, progress=FALSE)", CDM_GDINA.format("GDINA")],
        ),
        "sim_levels30": ("q <- q[, -1]", [CDM_GDINA.format(rule) for rule in ("DINA", "GDINA")]),
    },
}


def in_r(package: str, name: str, prepare: str, call: str) -> list[float]:
    """The least processor time of two calls, and the log-likelihood."""
    folder = (DATA / name).as_posix()
    return r(
        f'suppressMessages(library({package})); x <- read.csv("{folder}/responses.csv")[, -1]; '
        f'q <- read.csv("{folder}/q.csv"); {prepare}; t <- c(); '
        f'for (i in 1:2) t[i] <- sum(system.time(m <- {call})[1:2]); cat("\\n", min(t), sprintf("%.4f", logLik(m)))'
    )


def measure() -> Iterator[Row]:
    for package, sets in PEERS.items():
        if not r(f'cat(as.integer(requireNamespace("{package}", quietly=TRUE)))')[0]:
            continue
        for name, (prepare, calls) in sets.items():
            data = read(DATA / name / "responses.csv", DATA / name / "q.csv", levels=name == "sim_levels30")
            for model, call in zip(("dina", "gdina"), calls, strict=True):
                theirs, loglik = in_r(package, name, prepare, call)
                work = partial(cdm.fit, data, model=model)
                fit = work()
                label = f"`{model}`, `{name}` (log-likelihood {fit.loglik - loglik:+.4f})"
                yield Row(label, seconds(work, 3), package, theirs, 30)
                if (starts := len(fit.start_logliks)) > 1:
                    one = seconds(partial(work, starts=1), 3)
                    yield Row(f"the same, from one start in place of {starts}", one, package, theirs)
