"""DIF: the default, one replication of the paper's study, and `wald_q_aware` beside `wald_complete`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import DATA, Row, seconds, yardstick
from studies import dif as study
from studyrunner import cdm
from studyrunner.files.read import read

SIX = ["mh", "mh_purified", "logistic", "logistic_purified", "wald_itemwise", "wald_complete"]
PAPER = {"persons": 1000, "attributes": 5, "test": "every_set", "correlation": 0.5, "mastery": 0.5}
PAPER |= {"lowest": 0.1, "highest": 0.3, "dif_items": 6, "delta_guess": 0.1, "delta_slip": 0.1}
BATCH = 20


def measure() -> Iterator[Row]:
    for name, target in (("sim_dif31", 2), ("timss2011", None), ("timss2011_survey", None)):
        data = read(DATA / name / "responses.csv", DATA / name / "q.csv", group="group")
        yield Row(f"The default, `{name}`", seconds(partial(cdm.dif, data), 11), "D", yardstick(), target)

    rng = np.random.default_rng(1)
    ours = seconds(lambda: [study.detect(study.generate(rng, **PAPER)[0], methods=SIX) for _ in range(BATCH)])
    yield Row("One replication: simulate, then six methods", ours / BATCH, "D", yardstick(), 12)

    altered = {"misspecified_group": "focal", "misspecified_items": "few", "flips": 16}
    for name, design in (("a right Q", PAPER), ("the focal Q altered", PAPER | altered)):
        sittings = [study.generate(rng, **design)[0] for _ in range(BATCH)]
        aware, complete = (seconds(partial(_detect, sittings, m), 3) / BATCH for m in ("wald_q_aware", "wald_complete"))
        yield Row(f"wald_q_aware, {name}", aware, "our wald_complete", complete, 0.1)


def _detect(sittings: list[study.Sitting], method: str) -> None:
    for sitting in sittings:
        study.detect(sitting, methods=[method])
