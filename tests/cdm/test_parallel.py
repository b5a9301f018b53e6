import threading

import numpy  # noqa: F401  which loads a BLAS
from threadpoolctl import threadpool_info, threadpool_limits

from studyrunner.cdm.parallel import run_jobs


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_overlapping_calls_give_blas_its_threads_back():
    second_began, first_ended, seen = threading.Event(), threading.Event(), []

    def second():
        second_began.set()
        first_ended.wait(10)
        yield 1

    def first():
        seen.extend(blas_threads())
        thread.start()
        second_began.wait(10)
        yield 1

    thread = threading.Thread(target=run_jobs, args=([second()], 1, 2, None))
    with threadpool_limits(2, user_api="blas"):
        run_jobs([first()], 1, 2, None)
        first_ended.set()
        thread.join()
        assert 1 in seen
        assert set(blas_threads()) == {2}
