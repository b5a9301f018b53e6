"""Long work spread over threads. The kernels release the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

Progress = Callable[[int, int], object]


def cores() -> int:
    """Those that this process may use: one inside a study, whose workers set `OMP_NUM_THREADS`."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit() and int(limit) > 0:
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def drive(jobs: Iterable[Iterator[int]], total: int, workers: int | None, progress: Progress | None) -> None:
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
    with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(workers) as pool:
        try:
            list(pool.map(run, jobs))
        finally:
            stop.set()


@cache
def _libraries() -> Any:
    """Those with threads of their own, which would fight ours for the cores. Finding them takes milliseconds."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def stride(persons: int, items: int, classes: int) -> int:
    """How many E-steps take a few hundredths of a second."""
    return max(1, 2**28 // (persons * items * max(classes, 32)))
