"""Long work spread over threads. The kernels release the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

Progress = Callable[[int, int], object]


def cores() -> int:
    """Those that this process may use: one inside a study, whose workers set `OMP_NUM_THREADS`."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit() and int(limit) > 0:
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()  # finding them takes milliseconds


def _one_blas_thread() -> AbstractContextManager[object]:
    """Its threads would fight ours for the cores. The limit is the whole process's, so only the main thread sets it."""
    is_main = threading.current_thread() is threading.main_thread()
    return _libraries().limit(limits=1, user_api="blas") if is_main else nullcontext()


def run_jobs(jobs: Iterable[Iterator[int]], total: int, workers: int | None, progress: Progress | None) -> None:
    """Run each job to its end. A job yields the work done since it last did, and can be interrupted there."""
    lock, stop, done = threading.Lock(), threading.Event(), 0

    def run(job: Iterator[int]) -> None:
        nonlocal done
        for amount in job:
            with lock:
                done += amount
                if progress:
                    progress(done, total)
            if stop.is_set():
                return

    workers = workers or cores()
    if workers == 1:
        for job in jobs:
            run(job)
        return
    with _one_blas_thread(), ThreadPoolExecutor(workers) as pool:
        try:
            list(pool.map(run, jobs))
        finally:
            stop.set()


def e_steps_between_reports(persons: int, items: int, classes: int) -> int:
    """How many E-steps take a few hundredths of a second."""
    return max(1, 2**28 // (persons * items * max(classes, 32)))
