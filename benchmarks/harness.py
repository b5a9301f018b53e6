"""Timing beside a peer, in one run. Each benchmark module has a `measure()` that yields `Row`s."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

import studyrunner

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
GDINA_CALLS = {
    model: f'gdina(x, q, rule="{rule}", linkfct="{link}", reduced.skillspace=FALSE, progress=FALSE)'
    for model, rule, link in [
        ("dina", "DINA", "identity"),
        ("dino", "DINO", "identity"),
        ("gdina", "GDINA", "identity"),
        ("lcdm", "GDINA", "logit"),
        ("acdm", "ACDM", "identity"),
        ("llm", "ACDM", "logit"),
        ("rrum", "ACDM", "log"),
    ]
}
DIN_CALL = "din(x, q, progress=FALSE)"


@dataclass(frozen=True)
class Row:
    """Our seconds beside a peer's. `target` is the least ratio of theirs to ours that we aim for."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    shape: str = ""  # rows that have one are printed as a grid, with a column for each

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def is_missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    """The median processor time of a call, after one that warms the caches. A quick one goes on for 0.2 seconds."""
    work()
    times: list[float] = []
    while len(times) < repeats or sum(times) < 0.2:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def wall(words: list[str], repeats: int = 7) -> float:
    """The median time that a user waits for a process, after one run that fills the caches."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        subprocess.run(words, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def command(*arguments: object) -> list[str]:
    """Our command, with its modules compiled to bytecode, as pip leaves them."""
    compileall.compile_dir(Path(studyrunner.__file__).parent, quiet=1)
    return [sys.executable, "-m", "studyrunner", *map(str, arguments)]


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
