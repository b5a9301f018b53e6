"""DIF: one replication of the paper's study, `wald_q_aware` beside `wald_complete`, and shapes beside peers."""

import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.harness import Row, r, r_reading, seconds, yardstick
from studies import dif as study
from studyrunner import cdm

SIX = ["mh", "mh_purified", "logistic", "logistic_purified", "wald_itemwise", "wald_complete"]
PAPER = {"persons": 1000, "attributes": 5, "test": "every_set", "correlation": 0.5, "mastery": 0.5}
PAPER |= {"lowest": 0.1, "highest": 0.3, "dif_items": 6, "delta_guess": 0.1, "delta_slip": 0.1}
BATCH = 20

# Persons, items, attributes and the share of cells missing. R takes too long on the shapes that only SCORES has.
MODELS = [(200, 10, 2, 0.0), (400, 200, 4, 0.5), (2000, 40, 8, 0.2), (20_000, 24, 3, 0.3), (300, 36, 12, 0.0)]
SCORES = [*MODELS[:4], (100_000, 10, 2, 0.0), (100_000, 200, 12, 0.5)]
SAMPLED_ITEMS = 10  # statsmodels tests one item at a time, so these tell the time of all


def measure() -> Iterator[Row]:
    rng = np.random.default_rng(1)
    ours = seconds(lambda: [study.detect(study.generate(rng, **PAPER)[0], methods=SIX) for _ in range(BATCH)])
    yield Row("One replication: simulate, then six methods", ours / BATCH, "D", yardstick(), 12)

    altered = {"misspecified_group": "focal", "misspecified_items": "few", "flips": 16}
    for name, design in (("a right Q", PAPER), ("the focal Q altered", PAPER | altered)):
        sittings = [study.generate(rng, **design)[0] for _ in range(BATCH)]
        aware, complete = (seconds(partial(_detect, sittings, m), 3) / BATCH for m in ("wald_q_aware", "wald_complete"))
        yield Row(f"wald_q_aware, {name}", aware, "our wald_complete", complete, 0.1)

    for shape in SCORES:
        data = _simulate(rng, *shape)
        ours = seconds(partial(cdm.dif, *data, methods=["mh", "logistic"]), 3)
        yield Row(f"mh and logistic, {_name(*shape)}", ours, "statsmodels", _statsmodels(data[0], data[2]), 10)

    for shape in MODELS:
        data = _simulate(rng, *shape)
        theirs = _cdm(*data)
        for name, methods in (("wald_complete", ["wald_complete"]), ("all defaults", None)):
            ours = seconds(partial(cdm.dif, *data, methods=methods), 1 if shape[2] > 8 else 3)
            yield Row(f"{name}, {_name(*shape)}", ours, "CDM's Wald test", theirs, 10)


def _detect(sittings: list[study.Sitting], method: str) -> None:
    for sitting in sittings:
        study.detect(sitting, methods=[method])


def _name(persons: int, items: int, attributes: int, missing: float) -> str:
    return f"{persons:,} × {items}, {attributes} attributes, {missing:.0%} missing"


def _simulate(
    rng: np.random.Generator, persons: int, items: int, attributes: int, missing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    q = np.resize(np.eye(attributes, dtype=bool), (items, attributes))
    q[items // 2 :] |= rng.random((items - items // 2, attributes)) < 1 / attributes
    profiles = cdm.draw_profiles(persons, attributes, correlation=0.4, rng=rng)
    responses = cdm.simulate(profiles, q, *rng.uniform(0.05, 0.3, (2, items)), rng=rng)
    responses[:, 1:][rng.random((persons, items - 1), dtype=np.float32) < missing] = -1
    return responses, q, rng.integers(2, size=persons)


def _statsmodels(responses: np.ndarray, group: np.ndarray) -> float:
    """The seconds of the Mantel–Haenszel test and the three logistic regressions of every item."""
    score = (responses == 1).sum(axis=1)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        for answers in responses.T[:SAMPLED_ITEMS]:
            x, s, g = answers[answers >= 0], score[answers >= 0], group[answers >= 0]
            tables = np.bincount(4 * s + 2 * g + x, minlength=4 * s.max() + 4).reshape(-1, 2, 2)
            sm.stats.StratifiedTable(tables[tables.sum(axis=(1, 2)) > 1].T).test_null_odds(correction=True)
            terms = np.column_stack([np.ones(len(x)), s, g, s * g])
            for width in (2, 3, 4):
                sm.Logit(x, terms[:, :width]).fit(disp=False)
    return (time.process_time() - start) * responses.shape[1] / SAMPLED_ITEMS


def _cdm(responses: np.ndarray, q: np.ndarray, group: np.ndarray) -> float:
    """The seconds of a DINA fit to two groups and its Wald tests."""
    items = [f"item{j}" for j in range(len(q))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.DataFrame(q.astype(int), index=items).to_csv(folder / "q.csv")
        pd.DataFrame(responses, columns=items).astype("Int8").mask(responses < 0).to_csv(folder / "responses.csv")
        np.savetxt(folder / "group.txt", group + 1, fmt="%d")
        fit = 'gdina(x, q, rule="DINA", group=g, reduced.skillspace=FALSE, progress=FALSE)'
        code = f'g <- scan("{folder.as_posix()}/group.txt"); cat("\\n", sum(system.time(gdina.dif({fit}))[1:2]))'
        return r(r_reading(folder) + code)[0]
