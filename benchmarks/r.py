"""The peers in R: finding them, and timing the faster one."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from functools import cache
from math import inf, isfinite, nan
from pathlib import Path

from benchmarks.data import Case
from benchmarks.rows import Result
from benchmarks.timing import LEAST_SECONDS, LONG_CALL, run

PEERS = Path(__file__).resolve().parent / "peers"
PACKAGES = ("GDINA", "CDM")  # in the order of their turns
GRACE = 0.2  # seconds that the second may take beyond the first, since its first call also loads its functions
versions: dict[str, str] = {}  # of the packages that have been used


def quoted(text: object) -> str:
    return json.dumps(str(text))


def installations() -> list[str]:
    """Each Rscript that exists among those that `RSCRIPT` names, separated as in `PATH`."""
    found = map(shutil.which, os.environ.get("RSCRIPT", "Rscript").split(os.pathsep))
    return [os.path.abspath(rscript) for rscript in found if rscript]


@cache
def rscript_with(package: str) -> str | None:
    """The first installation that has the package."""
    code = f'cat(format(packageVersion("{package}")), "under R", format(getRversion()))'
    for rscript in installations():
        asked = subprocess.run([rscript, "-e", code], capture_output=True, text=True)
        if not asked.returncode:
            versions[package] = asked.stdout
            return rscript
    return None


def script(package: str, code: str) -> list[str]:
    """The words of an Rscript that loads a package's file in peers/, and then runs `code`."""
    if not (rscript := rscript_with(package)):
        raise LookupError(f"no R in RSCRIPT has {package}")
    sources = [f"source({quoted(PEERS / name)})" for name in ("session.R", f"{package}.R")]
    return [rscript, "-e", "; ".join([*sources, code])]


def loading(case: Case) -> str:
    return f"use_data({quoted(case.folder)}, {quoted(case.model)})"


class Session:
    """An R process with one package loaded. It ends with this process, when its input closes."""

    def __init__(self, package: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(script(package, "serve()"), text=True, bufsize=1, **pipes)
        self.package, self.case = package, None
        self.calls = self.ask("names(calls)")

    def ask(self, code: str) -> list[str]:
        print(code, file=self.process.stdin)
        status, *words = self.process.stdout.readline().split() or ["ended", "R ended"]
        if status == "ended":
            session.cache_clear()
        if status != "ok":
            raise RuntimeError(f"{self.package}: {' '.join(words)}")
        return words

    def time(self, call: str, case: Case, limit: float) -> tuple[float, float]:
        """The processor seconds of a call, and the log-likelihood that it reaches."""
        if case is not self.case:
            self.ask(f"{loading(case)}; set.seed(1)")
            self.case = case
        taken, loglik = self.ask(f'timed("{call}", as.numeric("{limit}"), {LONG_CALL}, {LEAST_SECONDS})')
        return float(taken), float(loglik)


@cache
def session(package: str) -> Session:
    return Session(package)


def counterparts(call: str) -> dict[str, str]:
    """The function for a call in each package that has one. One that does only a part counts where none does all."""
    present = [package for package in PACKAGES if rscript_with(package)]
    for name in (call, f"{call}_in_part"):
        if found := {package: name for package in present if name in session(package).calls}:
            return found
    return {}


def beside_faster(
    ours: float, call: str, time_peer: Callable[[str, str, float], tuple[float, float]], loglik: float = nan
) -> Result:
    """Set our seconds beside those of the faster package, each timed by `time_peer(package, function, limit)`.

    The second is stopped once it has clearly lost. One that fails is noted, and leaves the race to the other.
    """
    times, logliks, notes = {}, [], []
    for package, function in counterparts(call).items():
        try:
            times[package], reached = time_peer(package, function, min(times.values(), default=inf) + GRACE)
            logliks += [reached] * isfinite(reached)
        except RuntimeError as failure:
            notes.append(f"The peer failed. {failure}")
    peer = min(times, key=times.__getitem__, default="")
    difference = loglik - max(logliks, default=nan)
    return Result(ours, peer, times.get(peer, nan), "s", times.get("GDINA", nan), difference, " ".join(notes))


def beside_call(ours: float, call: str, case: Case, loglik: float = nan) -> Result:
    """Beside the processor time of a call in R."""
    return beside_faster(ours, call, lambda package, name, limit: session(package).time(name, case, limit), loglik)


def beside_script(ours: float, call: str, case: Case, output: str) -> Result:
    """Beside the clock time of an Rscript that reads the files, makes a call and gives its `value` to `output`."""

    def time_peer(package: str, name: str, limit: float) -> tuple[float, float]:
        words = script(package, f'{loading(case)}; value <- prepared("{name}")(); {output}')
        try:
            return run(words, timeout=min(limit, 300)).seconds, nan
        except TimeoutError:
            return inf, nan

    return beside_faster(ours, call, time_peer)
