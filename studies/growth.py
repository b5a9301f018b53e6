"""Regression on covariates and growth, beside the values that made the data.

A *survey* has 50 schools whose traits correlate 0.2 within a school, and takes pupils with a chance that depends on
their first trait, so that the weights are informative.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri
from scipy.stats import multivariate_normal

from studyrunner import cdm

Q = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]], (3, 1))
ATTRIBUTES = ("A1", "A2", "A3")
SCHOOLS, INTRACLASS, BETWEEN_ATTRIBUTES, BETWEEN_OCCASIONS = 50, 0.2, 0.5, 0.5
# The intercept, and the effects of `hours` and of being a girl. A2 has none, though it shares items with the others.
COEFFICIENTS = np.array([[0.0, 1.0, 0.0], [0.3, 0.0, 0.0], [-0.5, 0.5, 0.8]])
MASTERY = np.array([[0.3, 0.5, 0.4], [0.6, 0.5, 0.5]])  # before and after. A2 does not grow
DRIFT = 0.15  # in the first item's guess


def draw_traits(
    rng: np.random.Generator, persons: int, correlation: np.ndarray, survey: bool
) -> tuple[np.ndarray, dict]:
    """Standard normal traits, and what `fit` is told of the design."""
    root, size = np.linalg.cholesky(correlation).T, len(correlation)
    if not survey:
        return rng.normal(size=(persons, size)) @ root, {}
    school = rng.integers(SCHOOLS, size=2 * persons)
    shared, own = rng.normal(size=(SCHOOLS, size))[school], rng.normal(size=(2 * persons, size))
    traits = (np.sqrt(INTRACLASS) * shared + np.sqrt(1 - INTRACLASS) * own) @ root
    chance = np.where(traits[:, 0] > 0, 0.7, 0.3)
    taken = rng.random(len(chance)) < chance
    return traits[taken], {"weight": 1 / chance[taken], "cluster": school[taken]}


def exchangeable(size: int, correlation: float) -> np.ndarray:
    return correlation + (1 - correlation) * np.eye(size)


def generate(rng: np.random.Generator, *, question: str, persons: int, survey: bool) -> tuple[dict, dict[str, Any]]:
    guess, slip = rng.uniform(0.1, 0.3, (2, len(Q)))
    if question == "covariates":
        return with_covariates(rng, persons, survey, guess, slip)
    return over_time(rng, persons, survey, guess, slip, DRIFT if question == "drift" else 0.0)


def with_covariates(rng: np.random.Generator, persons: int, survey: bool, guess: Any, slip: Any) -> tuple[dict, dict]:
    """Each attribute follows its logistic regression exactly. A tenth of the pupils lack `hours`."""
    correlation = np.eye(4)
    correlation[:3, :3] = exchangeable(3, BETWEEN_ATTRIBUTES)
    traits, design = draw_traits(rng, persons, correlation, survey)
    hours, girl = traits[:, 3], rng.random(len(traits)) < 0.5
    profiles = ndtr(-traits[:, :3]) < expit(np.column_stack([np.ones(len(girl)), hours, girl]) @ COEFFICIENTS.T)
    covariate = {"hours": np.where(rng.random(len(girl)) < 0.1, np.nan, hours), "sex": np.where(girl, "girl", "boy")}
    data = {"responses": cdm.simulate(profiles, Q, guess, slip, rng=rng), "covariate": covariate, **design}
    effects = COEFFICIENTS[:, 1:].ravel()
    targets = [f"{attribute}: {term}" for attribute in ATTRIBUTES for term in ("hours", "sex=girl")]
    kinds = np.where(effects == 0, "no effect", "effect")
    return data, {"target": targets, "truth": effects, "is_null": effects == 0, "kind": kinds}


def over_time(
    rng: np.random.Generator, persons: int, survey: bool, guess: Any, slip: Any, drift: float
) -> tuple[dict, dict]:
    """Two occasions. A tenth of the pupils miss each."""
    correlation = np.kron(exchangeable(2, BETWEEN_OCCASIONS), exchangeable(3, BETWEEN_ATTRIBUTES))
    traits, design = draw_traits(rng, persons, correlation, survey)
    before, after = np.hsplit(ndtr(-traits) < MASTERY.ravel(), 2)
    later_guess = guess + drift * (np.arange(len(Q)) == 0)
    answers = [cdm.simulate(before, Q, guess, slip, rng=rng), cdm.simulate(after, Q, later_guess, slip, rng=rng)]
    occasion, pupil = np.nonzero(rng.choice(3, len(traits), p=[0.1, 0.1, 0.8]) != np.arange(2)[:, None])
    responses = pd.DataFrame(np.array(answers)[occasion, pupil], pd.Index(pupil, name="id"))
    data = {"responses": responses, "occasion": occasion + 1} | {name: own[pupil] for name, own in design.items()}

    both = multivariate_normal(cov=exchangeable(2, BETWEEN_OCCASIONS), seed=0).cdf(ndtri(MASTERY.T))
    rows = []
    for name, first, second, kept in zip(ATTRIBUTES, *MASTERY, both, strict=True):
        rows += [
            (f"{name}: mastery 1", "mastery", first, False),
            (f"{name}: mastery 2", "mastery", second, False),
            (f"{name}: growth", "no growth" if first == second else "growth", second - first, first == second),
            (f"{name}: from not mastered", "transition", (second - kept) / (1 - first), False),
            (f"{name}: from mastered", "transition", kept / first, False),
        ]
    for item in range(len(Q)):
        drifts = bool(drift) and item == 0
        rows.append((f"item{item + 1}", "drifting item" if drifts else "still item", np.nan, not drifts))
    return data, dict(zip(("target", "kind", "truth", "is_null"), map(list, zip(*rows, strict=True)), strict=True))


def analyse(data: dict, *, model: str = "dina") -> pd.DataFrame:
    fit: Any = cdm.fit(q=Q, model=model, **data)
    if "covariate" in data:
        table = fit.regression.query("term != 'intercept'")
        ends = {end: np.log(table[end]) for end in ("lower", "upper")}
        parts = [table.assign(target=table["attribute"] + ": " + table["term"], **ends)]
    else:
        mastery, growth, moves = fit.attributes, fit.growth, fit.transitions.query("after == 'mastered'")
        parts = [
            mastery.assign(
                target=mastery["attribute"] + ": mastery " + mastery["occasion"],
                se=mastery["mastery_se"],
                estimate=mastery["mastery"],
            ),
            growth.assign(target=growth["attribute"] + ": growth", estimate=growth["growth"]),
            moves.assign(target=moves["attribute"] + ": from " + moves["before"], estimate=moves["probability"]),
            fit.stability.rename(columns={"item": "target"}),
        ]
    return pd.concat(parts, ignore_index=True)[["target", "estimate", "se", "lower", "upper", "p_value"]]
