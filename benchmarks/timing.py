"""Timing a function in this process, and a command from outside."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

import studyrunner

ROOT = Path(__file__).resolve().parents[1]
STUDIES = ROOT / "benchmarks" / "studies"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
LEAST_SECONDS = 0.15  # a quick call is repeated for this long, as R's clock counts whole milliseconds
LONG_CALL = 0.5  # seconds, beside which a peer's loading of its functions is too little to call for a second run
MIB = 2**20

_SCRATCH = tempfile.TemporaryDirectory(prefix="benchmarks")


def new_folder() -> Path:
    """An empty folder, which is removed when the run ends."""
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


def seconds(work: Callable[..., object], prepare: Callable[[], Any] | None = None, *, warm_up: bool = True) -> float:
    """The median processor time of `work()`, or of `work(prepare())`, after a call that loads the kernels.

    `prepare` is not timed. It is called anew each time, because a fit keeps what has been computed from it.
    """

    def once() -> float:
        arguments = [prepare()] if prepare else []
        start = time.process_time()
        work(*arguments)
        return time.process_time() - start

    if warm_up:
        once()
    until, times = time.process_time() + LEAST_SECONDS, [once()]
    while time.process_time() < until:
        times.append(once())
    return statistics.median(times)


@cache
def _compile_to_bytecode() -> None:
    compileall.compile_dir(Path(studyrunner.__file__).parent, quiet=1)


def command(*arguments: object) -> list[str]:
    """Our command, with its modules compiled to bytecode, as pip leaves them."""
    _compile_to_bytecode()
    return [sys.executable, "-m", "studyrunner", *map(str, arguments)]


@dataclass
class Finished:
    seconds: float = 0.0  # by the clock
    peak_mib: float = 0.0  # of the process and its children together, sampled four times a second
    output: str = ""


def run(
    words: Sequence[str], *, environment: Mapping[str, str] = {}, timeout: float = 300, one_core: bool = False
) -> Finished:
    """Run a process in a new folder. `one_core` makes it share a single core with all its children."""
    finished, ended, start = Finished(), threading.Event(), time.perf_counter()
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = psutil.Popen(words, cwd=new_folder(), env=variables, **pipes)
    if one_core:
        process.cpu_affinity(process.cpu_affinity()[-1:])

    def sample() -> None:
        while not ended.wait(0.25):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                finished.peak_mib = max(finished.peak_mib, sum(each.memory_info().rss for each in family) / MIB)

    threading.Thread(target=sample, daemon=True).start()
    try:
        finished.output, messages = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        process.wait()
        raise TimeoutError(f"stopped after {timeout:.0f} s") from None
    finally:
        ended.set()
    finished.seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(messages.strip()[-500:])
    return finished


def clock_seconds(words: Sequence[str], timeout: float = 300) -> float:
    """The shorter of two runs of a process, as the first may have had caches to fill."""
    return min(run(words, timeout=timeout).seconds for _ in range(2))
