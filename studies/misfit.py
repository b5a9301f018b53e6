"""One group that takes a test on which some items do not follow the fitted model, and the tests of item fit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from studyrunner import cdm

CHAIN = ((0, 1), (1, 2))  # the first attribute leads to the second, and that to the third


@dataclass(frozen=True)
class Test:
    responses: np.ndarray  # (persons, items), −1 where missing
    q: np.ndarray  # the one that is fitted
    model: str  # and its model
    success: np.ndarray  # (items, profiles): the truth
    hierarchy: Sequence[Sequence[int]] = ()

    def fit(self, **options: Any) -> cdm.Fit:
        return cdm.fit(self.responses, self.q, **{"model": self.model, "hierarchy": self.hierarchy, **options})


def blueprint(n_items: int, attributes: int, item_sizes: Sequence[int]) -> np.ndarray:
    """Every set of attributes of each size in turn, repeated until the test is long enough."""
    rows = [[k in row for k in range(attributes)] for n in item_sizes for row in combinations(range(attributes), n)]
    return np.resize(rows, (n_items, attributes))


def blanked(rng: np.random.Generator, responses: np.ndarray, missing: str) -> np.ndarray:
    """Complete data; 30% missing at random; or three booklets, each without every third item."""
    persons, items = responses.shape
    if missing == "random":
        responses[rng.random(responses.shape) < 0.3] = -1
    elif missing == "booklets":
        responses[np.arange(persons)[:, None] % 3 == np.arange(items) % 3] = -1
    elif missing != "none":
        raise ValueError(f"missing must be none, random or booklets, not {missing!r}")
    return responses


def generate(
    rng: np.random.Generator,
    *,
    persons: int,
    n_items: int,
    attributes: int,
    item_sizes: Sequence[int],
    rho: float,
    mastery: float,
    lowest: float,
    highest: float,
    misfit_share: float = 0.0,
    misfit_source: str = "none",
    severity: float = 1.0,
    model: str = "dina",
    other_model: str = "dino",
    hierarchy: Sequence[Sequence[int]] = (),
    missing: str = "none",
) -> tuple[Test, dict[str, Any]]:
    """The design of Wang, Shu, Shang and Xu (2015), and its variations.

    A misfitting item's success lies a share `severity` of the way from what the fitted model says to the truth.
    """
    q = blueprint(n_items, attributes, item_sizes)
    guess, slip = rng.uniform(lowest, highest, size=(2, n_items))
    eligible = {"none": [], "q_matrix": range(n_items), "model": np.flatnonzero(q.sum(axis=1) > 1)}[misfit_source]
    chosen = rng.choice(np.array(eligible, dtype=int), round(misfit_share * n_items), replace=False)
    fitted_q, misfits = q.copy(), np.isin(np.arange(n_items), chosen)
    if misfit_source == "q_matrix":
        for item in chosen:
            fitted_q[item, rng.choice(np.flatnonzero(~q[item] | (q[item].sum() > 1)))] ^= True
    true_model = other_model if misfit_source == "model" else model
    success = cdm.success_table(fitted_q, guess, slip, model=model, rng=rng)
    truth = cdm.success_table(q, guess, slip, model=true_model, rng=rng)
    success[misfits] += severity * (truth - success)[misfits]
    profiles = cdm.draw_profiles(persons, attributes, correlation=rho, mastery=mastery, hierarchy=hierarchy, rng=rng)
    responses = blanked(rng, cdm.draw_responses(profiles, success, rng=rng), missing)
    return Test(responses, fitted_q, model, success, hierarchy), {"target": targets(n_items), "is_null": ~misfits}


def targets(n_items: int) -> list[str]:
    return [f"item{item + 1}" for item in range(n_items)]


def item_fit(
    data: Test,
    rng: np.random.Generator,
    *,
    methods: Sequence[str],
    resamples: int = 1000,
    draws: int = 7000,
    burn_in: int = 3000,
) -> dict[str, Any]:
    tests = cdm.item_fit(data.fit(), methods, resamples=resamples, draws=draws, burn_in=burn_in, chains=1, rng=rng)
    if not tests.converged:
        warnings.warn("no convergence", stacklevel=1)
    if tests.failed_refits:
        warnings.warn("some refits failed", stacklevel=1)
    columns = tests.columns()
    kept = {name: columns[name] for name in ("method", "statistic", "p_value")}
    return {"target": targets(len(data.q)) * len(methods), **kept}
