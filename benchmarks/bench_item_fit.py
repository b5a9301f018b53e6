"""The default of `cdm.item_fit` beside `em_stone_q1`, on sets where few items are freed and where most are."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Row, dataset, seconds
from studyrunner import cdm

CASES = [
    ("sim_fit30", "dina"),
    ("ecpe", "dina"),
    ("ecpe", "gdina"),
    ("fraction", "dina"),
    ("timss2011", "dina"),
    ("verbal", "dina"),
]


def measure() -> Iterator[Row]:
    for name, model in CASES:
        test = partial(cdm.item_fit, cdm.fit(*dataset(name), model=model), rng=1, workers=1)
        default, stone = seconds(test, 3), seconds(partial(test, "em_stone_q1"), 3)
        yield Row(f"`em_purified`, `{model}`, `{name}`", default, "3 × `em_stone_q1`", 3 * stone, 1)
