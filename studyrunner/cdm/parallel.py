"""Long work spread over threads. The kernels release the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

Progress = Callable[[int, int], object]


_inside_job = ContextVar("inside_job", default=False)


def cores() -> int:
    """Those that may be used here: one in a job of `run_jobs`, and in a study, whose workers set `OMP_NUM_THREADS`."""
    if _inside_job.get():
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit() and int(limit) > 0:
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()  # finding them takes milliseconds


def one_blas_thread() -> AbstractContextManager[object]:
    """Its threads would fight ours for the cores. The limit is the whole process's, so only the main thread sets it."""
    is_main = threading.current_thread() is threading.main_thread()
    return _libraries().limit(limits=1, user_api="blas") if is_main else nullcontext()


def run_jobs(jobs: Iterable[Iterator[int]], total: int, workers: int | None, progress: Progress | None) -> None:
    """Run each job to its end. A job yields the work done since it last did, and can be interrupted there."""
    lock, stop, done = threading.Lock(), threading.Event(), 0

    def run(job: Iterator[int]) -> None:
        nonlocal done
        _inside_job.set(True)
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
            copy_context().run(run, job)
        return
    with one_blas_thread(), ThreadPoolExecutor(workers) as pool:
        try:
            list(pool.map(run, jobs))
        finally:
            stop.set()


class Team(ThreadPoolExecutor):
    """Threads for work that is shared out again and again. None starts before it is needed."""

    def __init__(self) -> None:
        self.size = cores()
        super().__init__(self.size)

    def share(self, parts: Sequence[Callable[[Any], float]], scratches: Sequence[Any]) -> list[float]:
        """Each part's result. A thread has one of the `scratches`, and calls the next free part with it."""
        results, free = [0.0] * len(parts), iter(range(len(parts)))

        def run(scratch: Any) -> None:
            for part in free:
                results[part] = parts[part](scratch)

        others = [self.submit(run, scratch) for scratch in scratches[1:]]
        run(scratches[0])
        for other in others:
            other.result()
        return results


def e_steps_between_reports(persons: int, items: int, classes: int) -> int:
    """How many E-steps take a few hundredths of a second."""
    return max(1, 2**28 // (persons * items * max(classes, 32)))
