"""How time and memory grow with the persons and with the items, and one very large fit on all cores."""

import os
import sys
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from benchmarks import calls
from benchmarks.data import Case, Shape, simulated
from benchmarks.rows import Benchmark, Result, Settings
from benchmarks.timing import MIB, ONE_THREAD, run, seconds

BASE = Shape("dina", 1000, 30, 5)
SHORT_CHAINS = calls.Call("`fit` by MCMC, 300 draws", partial(calls.fit, estimator="mcmc", draws=300, burn_in=0, rng=1))
CALLS = {
    "gdina": [calls.FIT, calls.ERRORS, calls.CLASSIFICATION, calls.MODEL_FIT, calls.QCHECK, calls.REDUCE, calls.GNPC],
    "dina": [
        *(calls.CLUSTERS, calls.GROUPS, calls.COVARIATES, calls.GROWTH, SHORT_CHAINS, calls.SCORE, calls.SIMULATE),
        *(calls.ITEM_FIT, calls.PAIRS, calls.PERSON_FIT, calls.DIF),
    ],
}
OF_PAIRS = (calls.MODEL_FIT, calls.PAIRS)  # ten times the items have a hundred times the pairs
LARGE, LARGE_LIMIT = Shape("dina", 100_000, 200, 12, 0.5), 20


@cache
def cost(call: calls.Call, case: Case, *, is_first: bool) -> dict[str, float]:
    """The seconds of a call, and the peak MiB that it allocates. NumPy and Numba both report to `tracemalloc`."""
    _ = case.arrays  # drawn now, so that the call is not charged with it
    taken = seconds(call.ours, partial(call.prepare, case), warm_up=is_first)
    prepared = call.prepare(case)
    tracemalloc.start()
    try:
        call.ours(prepared)
        return {"s": taken, "MiB": tracemalloc.get_traced_memory()[1] / MIB}
    finally:
        tracemalloc.stop()


def beside_base(call: calls.Call, base: Case, larger: Case, unit: str, job: int) -> Result:
    allowed = job * cost(call, base, is_first=True)[unit]
    return Result(cost(call, larger, is_first=False)[unit], f"{job} times the smaller job", allowed, unit)


def tenfold(settings: Settings) -> Iterator[Benchmark]:
    for model, its_calls in CALLS.items():
        shape = replace(BASE, model=model)
        base = simulated(shape, settings.seed)
        larger = {
            size: simulated(replace(shape, **{size: 10 * getattr(shape, size)}), settings.seed)
            for size in ("persons", "items")
        }
        for call in its_calls[:2] if settings.short else its_calls:
            for size, case in larger.items():
                job = 100 if size == "items" and call in OF_PAIRS else 10
                for name, unit in (("Time", "s"), ("Memory", "MiB")):
                    measure = partial(beside_base, call, base, case, unit, job)
                    yield Benchmark(f"{call.work}, `{model}`", f"{name}, 10 × {size}", measure, 1)


def time_large_fit(shape: Shape, seed: int) -> None:
    """Print the clock time of a fit, after a smaller one that loads the kernels."""
    calls.fit(simulated(replace(shape, persons=500), seed))
    case = simulated(shape, seed)
    _ = case.arrays
    start = time.perf_counter()
    calls.fit(case)
    print(time.perf_counter() - start)


def on_all_cores(shape: Shape, seed: int) -> Result:
    cores = len(os.sched_getaffinity(0))
    code = f"from benchmarks.tables.scaling import Shape, time_large_fit; time_large_fit({shape!r}, {seed})"
    finished = run([sys.executable, "-c", code], environment=dict.fromkeys(ONE_THREAD, str(cores)))
    note = f"It ran on {cores} cores, and its process peaked at {finished.peak_mib:,.0f} MiB, simulation included."
    return Result(float(finished.output), "the limit", LARGE_LIMIT, note=note)


def large(settings: Settings) -> Iterator[Benchmark]:
    shape = replace(LARGE, persons=2000, attributes=6) if settings.short else LARGE
    yield Benchmark("`fit` on all cores", str(shape), partial(on_all_cores, shape, settings.seed), 1)
