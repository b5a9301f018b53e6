"""Timing beside a peer, in one run. Each benchmark module has a `measure()` that yields `Row`s."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")


@dataclass(frozen=True)
class Row:
    """Our seconds beside a peer's. `target` is the least ratio of theirs to ours that we aim for."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        goal = "" if self.target is None else f"{self.target:.3g} {'met' if ratio >= self.target else 'MISSED'}"
        return f"| {self.work} | {self.ours:.3g} | {self.peer} | {self.theirs:.3g} | {ratio:.3g} | {goal} |"


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The median processor time of a call, after one call that compiles and warms the caches."""
    work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return sorted(times)[repeats // 2]


def r(code: str) -> list[float]:
    """Run R code on one thread, and return the numbers on the last line that it prints."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([RSCRIPT, "-e", code], capture_output=True, text=True, env=environment, check=True)
    return [float(word) for word in done.stdout.strip().splitlines()[-1].split()]


def r_reading(folder: Path) -> str:
    """R code that loads CDM, and a data set as `x` and `q`."""
    return (
        f'suppressMessages(library(CDM)); q <- read.csv("{folder.as_posix()}/q.csv", row.names=1); '
        f'x <- read.csv("{folder.as_posix()}/responses.csv")[, rownames(q)]; '
    )


def r_fit(folder: Path, call: str, repeats: int = 1) -> tuple[float, float]:
    """The median processor time of an R call that fits `x` and `q`, and the log-likelihood that it reaches."""
    timed = f"t <- numeric({repeats}); for (i in seq_along(t)) t[i] <- sum(system.time(m <- {call})[1:2]); "
    time_taken, loglik = r(r_reading(folder) + timed + 'cat("\\n", median(t), sprintf("%.4f", logLik(m)))')
    return time_taken, loglik


@cache
def yardstick() -> float:
    """D: the seconds of one `CDM::din` fit of `sim_fit30`."""
    return r_fit(DATA / "sim_fit30", "din(x, q, progress=FALSE)", repeats=9)[0]


def dataset(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    q = pd.read_csv(DATA / name / "q.csv", index_col="item")
    return pd.read_csv(DATA / name / "responses.csv")[q.index], q
