"""Calls from Python beside the faster peer: the usual ones, fits of other shapes, and all the other features."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks import calls
from benchmarks.data import Case, Shape, simulated
from benchmarks.rows import Benchmark, Result, Settings

TARGETS = {calls.FIT: 40, calls.ERRORS: 20, calls.MODEL_FIT: 20, calls.QCHECK: 50, calls.REDUCE: 10}
SMALL_DINA_TARGET = 53  # the least that such a fit has reached beside GDINA, which is to be kept
MEAN_TARGET = 40  # of the geometric mean of the usual calls
DATA_SETS = 3  # for each usual call

FITS = [calls.FIT, calls.ERRORS]
USUAL = {
    Shape("dina", 200, 30, 5): [*FITS, calls.MODEL_FIT],
    Shape("dina", 1000, 30, 5): [*FITS, calls.MODEL_FIT],
    Shape("gdina", 500, 30, 5): list(TARGETS),
    Shape("gdina", 1000, 30, 5): list(TARGETS),
    Shape("gdina", 2000, 30, 5): list(TARGETS),
    Shape("gdina", 1000, 40, 8): FITS,
    Shape("dina", 2000, 50, 10): FITS,
}
MODELS = ["dina", "dino", "gdina", "lcdm", "acdm", "llm", "rrum"]
SHARED_FITS = [
    ("ecpe", "dina"),
    ("ecpe", "gdina"),
    ("fraction", "dina"),
    ("timss2011", "gdina"),
    ("verbal", "dina"),
    ("sim_fit30", "acdm"),
    ("sim_fit30", "rrum"),
]
PERSONS_BY_PROFILES = 1_000_000  # the most in a drawn shape, which keeps a peer's fit to a few seconds


def over_data_sets(call: calls.Call, cases: Sequence[Case]) -> Result:
    """The geometric means of the times, and the lowest difference in log-likelihood."""
    results = [call.race(case) for case in cases]
    times = np.array([[result.ours, result.theirs, result.gdina] for result in results])
    ours, theirs, gdina = np.exp(np.log(times).mean(axis=0))
    peer = " or ".join(sorted({result.peer for result in results}))
    notes = " ".join({result.note for result in results}).strip()
    return Result(ours, peer, theirs, "s", gdina, np.min([result.loglik for result in results]), notes)


def usual(settings: Settings) -> Iterator[Benchmark]:
    for shape, its_calls in USUAL.items():
        cases = [simulated(shape, settings.seed, number) for number in range(1 if settings.short else DATA_SETS)]
        for call in its_calls:
            is_small_dina = call is calls.FIT and (shape.model, shape.attributes) == ("dina", 5)
            target = SMALL_DINA_TARGET if is_small_dina else TARGETS[call]
            yield Benchmark(call.work, str(shape), partial(over_data_sets, call, cases), target)


def drawn_shapes(seed: int) -> Iterator[Shape]:
    """One shape for each number of attributes from 2 to 12, with every model at least once."""
    rng, all_attributes = np.random.default_rng(seed), range(2, 13)
    models = np.resize(rng.permutation(MODELS), len(all_attributes))
    for attributes, model in zip(all_attributes, models.tolist(), strict=True):
        most = min(10_000, PERSONS_BY_PROFILES / 2**attributes)
        persons = round(200 * (most / 200) ** rng.random() / 50) * 50
        items = int(rng.integers(18 + 2 * attributes, 30 + 3 * attributes))
        yield Shape(model, persons, items, attributes, float(rng.choice([0, 0, 0.1, 0.3, 0.5])))


def shapes(settings: Settings) -> Iterator[Benchmark]:
    cases = [simulated(shape, settings.seed) for shape in drawn_shapes(settings.seed)]
    cases += [Case(*shared) for shared in SHARED_FITS]
    for case in cases[::3] if settings.short else cases:
        for call in FITS:
            yield Benchmark(call.work, str(case), partial(call.race, case), TARGETS[call])
    # Its 32,768 profiles would take a peer minutes.
    case = Case("timss2007", "dina")
    yield Benchmark(calls.FIT.work, str(case), partial(calls.Call(calls.FIT.work, calls.fit).race, case))


def features(settings: Settings) -> Iterator[Benchmark]:
    dina = simulated(Shape("dina", 1500, 36, 4), settings.seed)
    general = simulated(Shape("gdina", 1500, 36, 4), settings.seed)
    gaps = simulated(Shape("gdina", 800, 45, 6, 0.2), settings.seed)
    survey = Case("timss2011_survey", "dina")
    for call, cases in {
        calls.HIGHER_ORDER: [dina],
        calls.MONOTONE: [general],
        calls.WEIGHTS: [survey],
        calls.JACKKNIFE: [survey],
        calls.GROUPS: [dina, general],
        calls.STEPS: [Case("sim_steps20", "gdina")],
        calls.LEVELS: [Case("sim_levels30", "gdina")],
        calls.COVARIATES: [dina],
        calls.GROWTH: [simulated(Shape("dina", 2000, 18, 3), settings.seed)],
        calls.FIXED: [dina],
        calls.MCMC: [dina],
        calls.CLASSIFICATION: [general],
        calls.SCORE: [dina],
        calls.NPC: [dina],
        calls.GNPC: [general],
        calls.SIMULATE: [dina, general],
        calls.MODEL_FIT: [gaps],
        calls.QCHECK: [gaps],
        calls.REDUCE: [gaps],
        calls.ITEM_FIT: [dina],
        calls.POWER_DIVERGENCE: [general],
        calls.STONE: [dina],
        calls.PREDICTIVE_CHECK: [dina],
        calls.PAIRS: [dina],
        calls.PERSON_FIT: [dina],
        calls.DIF: [dina, Case("timss2011", "dina")],
        calls.WALD_DIF: [dina],
    }.items():
        for case in cases:
            yield Benchmark(call.work, str(case), partial(call.race, case), TARGETS.get(call, 1))
