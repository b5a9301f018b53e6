"""Intervals and tests of a true DINA model: with partial credit, levels, profiles that merge, and survey designs."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import hadamard

from studyrunner import cdm

ROWS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]])
STEPS = np.tile([1, 2, 3, 2, 2], 3)  # of 15 items, whose 30 steps take ROWS in turn
# The Q-matrix of the 15 fraction items (de la Torre, 2009). Under DINA it leaves 10 classes of the 32 profiles.
FRACTION = "10000 11110 10000 11111 00100 11110 11110 11000 10100 10111 10100 10110 11110 11111 11110"
INTRACLASS, SCHOOL_EFFECT, PUPILS = 0.2, 0.1, 40  # of the traits; the most on a success probability; in a school


class Test(NamedTuple):
    scores: np.ndarray
    q: Any
    declared: dict[str, Any]  # the options of `cdm.fit` that describe the data
    design: dict[str, Any]  # and those that describe the sample

    def fit(self, **options: Any) -> Any:
        return cdm.fit(self.scores, self.q, **self.declared, **self.design, **options)


def generate(
    rng: np.random.Generator, *, test: str, sample: str, size: int, booklets: bool
) -> tuple[Test, dict[str, Any]]:
    """`size` counts the persons of a simple sample, and the schools of any other."""
    q = {
        "steps": np.tile(ROWS, (5, 1)),
        "levels": np.vstack([ROWS, 2 * ROWS, ROWS[:3], 2 * ROWS[:3], ROWS[3:] * [2, 1, 2]]),
        "fraction": np.array([list(row) for row in FRACTION.split()], dtype=int),
    }[test]
    guess, slip = rng.uniform(0.1, 0.3, (2, len(q)))
    scales: dict[str, Any] = {"steps": STEPS if test == "steps" else None, "levels": test == "levels"}
    design: dict[str, Any] = {}
    if sample == "simple":
        profiles = cdm.draw_profiles(size, q.shape[1], correlation=0.5, highest_level=q.max(), rng=rng)
        scores = cdm.simulate(profiles, q, guess, slip, **scales, rng=rng)
    else:
        scores = np.vstack([school(rng, q, guess, slip, scales) for _ in range(size)])
        scores, design = informative_sample(rng, scores, sample)
    if booklets:  # each person lacks a third of the items
        scores[np.arange(len(scores))[:, None] % 3 == np.arange(scores.shape[1]) // 5] = -1
    columns = {"target": ["model", *parameters(len(q))], "truth": [np.nan, *guess, *slip], "is_null": True}
    return Test(scores, by_step(q) if test == "steps" else q, {"levels": test == "levels"}, design), columns


def by_step(q: np.ndarray) -> Any:
    import pandas as pd

    items = np.repeat([f"item{number}" for number in range(1, len(STEPS) + 1)], STEPS)
    steps = np.concatenate([np.arange(1, count + 1) for count in STEPS])
    return pd.DataFrame({"item": items, "step": steps, **dict(zip("ABC", q.T, strict=True))})


def school(
    rng: np.random.Generator, q: np.ndarray, guess: np.ndarray, slip: np.ndarray, scales: dict[str, Any]
) -> np.ndarray:
    """A school moves its pupils' traits, and each step's success. Over all schools the model is still true."""
    shared = np.sqrt(INTRACLASS) * rng.normal() + np.sqrt(0.5 - INTRACLASS) * rng.normal(size=(PUPILS, 1))
    profiles = shared + np.sqrt(0.5) * rng.normal(size=(PUPILS, q.shape[1])) > 0
    effect = rng.uniform(-SCHOOL_EFFECT, SCHOOL_EFFECT, len(q))
    return cdm.simulate(profiles, q, guess + effect, slip - effect, **scales, rng=rng)


def informative_sample(rng: np.random.Generator, scores: np.ndarray, sample: str) -> tuple[np.ndarray, dict[str, Any]]:
    """Those with under 10 points are all taken, and a third of the others."""
    weight = np.where(scores.sum(axis=1) < 10, 1.0, 3.0)
    kept = np.flatnonzero(rng.random(len(scores)) < 1 / weight)
    weight, cluster = weight[kept], kept // PUPILS
    zone, half = divmod(cluster, 2)
    signs = hadamard(64)[zone + 1] * (2 * half - 1)[:, None]
    designs: dict[str, dict[str, Any]] = {
        "clusters": {"cluster": cluster},
        "jackknife": {"jackknife": (zone, half)},
        "balanced": {"replicate_weights": weight[:, None] * (1 + signs / 2), "fay": 0.5},
    }
    return scores[kept], {"weight": weight, **designs[sample]}


def parameters(rows: int) -> list[str]:
    return [f"{kind}[{row}]" for kind in ("guess", "slip") for row in range(1, rows + 1)]


def m2(data: Test) -> dict[str, Any]:
    result = cdm.model_fit(data.fit())
    return {"target": "model", "statistic": result.m2, "p_value": result.m2_p_value, "df": result.m2_df}


def m2_without_design(data: Test) -> dict[str, Any]:
    return m2(data._replace(design={}))


def intervals(data: Test, *, standard_errors: str) -> dict[str, Any]:
    items = data.fit(standard_errors=standard_errors).table("items")
    estimate, se = np.append(items["guess"], items["slip"]), np.append(items["guess_se"], items["slip_se"])
    bounds = {"lower": estimate - 1.96 * se, "upper": estimate + 1.96 * se}
    return {"target": parameters(len(estimate) // 2), "estimate": estimate, "se": se, **bounds}


def likelihood_ratio(data: Test, rng: np.random.Generator) -> dict[str, Any]:
    comparison = cdm.compare_models(data.fit(), data.fit(model="gdina", starts=1), resamples=20, rng=rng)
    return {"target": "model", "p_value": comparison.columns()["p_value"][0]}


def score(data: Test) -> dict[str, Any]:
    """Each step's test stands under the name of its guess."""
    fit = data.fit(model="gdina", starts=1)
    table = cdm.reduce_items(fit, "dina").columns()
    names = dict(zip(fit.data.items, parameters(len(fit.data.items)), strict=False))
    return {"target": [names[item] for item in table["item"]], "p_value": table["p_value"]}
