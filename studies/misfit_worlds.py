"""Tests with some wrong rows in the Q-matrix, and whether item fit blames the right items."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import misfit
import numpy as np
from misfit import Test

from studyrunner import cdm

ANY_SOUND = "any_sound_item"  # a target for the data set as a whole
WORLDS = ("dina", "gdina", "hierarchy", "booklets", "rare_attribute", "continuous")


@dataclass(frozen=True)
class World:
    test: Test
    is_sound: np.ndarray  # (items,)


def wrong_rows(rng: np.random.Generator, q: np.ndarray, count: int, fault: str) -> np.ndarray:
    """A Q-matrix in which `count` rows lack an attribute (`missing`), have one too many (`extra`), or `either`.

    No row and no column is left empty.
    """
    fitted = q.copy()
    for _ in range(count):
        can_lose = fitted & (fitted.sum(axis=1, keepdims=True) > 1) & (fitted.sum(axis=0) > 1)
        entries = {"missing": can_lose, "extra": ~fitted, "either": can_lose | ~fitted}[fault]
        item = rng.choice(np.flatnonzero(entries.any(axis=1) & (fitted == q).all(axis=1)))
        fitted[item, rng.choice(np.flatnonzero(entries[item]))] ^= True
    return fitted


def few_items_on_the_last(n_items: int, attributes: int, item_sizes: Sequence[int], few: int) -> np.ndarray:
    """A blueprint of the other attributes, ending in one item on the last alone and `few` − 1 on it and another."""
    q = np.pad(misfit.blueprint(n_items, attributes - 1, item_sizes), [(0, 0), (0, 1)])
    q[-few:] = np.eye(few, attributes, -1, dtype=bool)
    q[-few:, -1] = True
    return q


def from_continuous_traits(
    rng: np.random.Generator, q: np.ndarray, guess: np.ndarray, slip: np.ndarray, persons: int, rho: float, slope: float
) -> np.ndarray:
    """Responses whose success rises from guess to 1 − slip with the product of a logistic curve for each trait."""
    traits = np.sqrt(rho) * rng.normal(size=(persons, 1)) + np.sqrt(1 - rho) * rng.normal(size=(persons, q.shape[1]))
    passed = np.exp(-np.logaddexp(0, -slope * traits) @ q.T)
    return (rng.random(passed.shape) < guess + (1 - slip - guess) * passed).astype(np.int8)


def generate(
    rng: np.random.Generator,
    *,
    world: str,
    persons: int,
    attributes: int,
    tests: Sequence[dict[str, Any]],
    fault: str,
    share: float,
    rho: float,
    lowest: float,
    highest: float,
    rare_items: int,
    trait_slope: float,
) -> tuple[World, dict[str, Any]]:
    """A `share` of the items have the `fault`: a wrong row (see `wrong_rows`), answers that follow `dino`, or `none`.

    `tests` holds the blueprint for each number of attributes. An item without the fault is null. In the
    `continuous` world even those do not follow the fitted model exactly.
    """
    if world not in WORLDS:
        raise ValueError(f"world must be one of {', '.join(WORLDS)}, not {world!r}")
    n_items, item_sizes = next((t["n_items"], t["item_sizes"]) for t in tests if t["attributes"] == attributes)
    model, hierarchy = "gdina" if world == "gdina" else "dina", misfit.CHAIN if world == "hierarchy" else ()
    q = misfit.blueprint(n_items, attributes, item_sizes)
    if world == "rare_attribute":
        q = few_items_on_the_last(n_items, attributes, item_sizes, rare_items)
    guess, slip = rng.uniform(lowest, highest, size=(2, n_items))
    count, fitted_q, true_models = round(share * n_items), q, np.full(n_items, model)
    if fault == "dino":
        true_models[rng.choice(np.flatnonzero(q.sum(axis=1) > 1), count, replace=False)] = "dino"
    elif fault != "none":
        fitted_q = wrong_rows(rng, q, count, fault)
    success = cdm.success_table(q, guess, slip, model=true_models.tolist(), rng=rng)
    if world == "continuous":
        responses = from_continuous_traits(rng, q, guess, slip, persons, rho, trait_slope)
    else:
        profiles = cdm.draw_profiles(persons, attributes, correlation=rho, hierarchy=hierarchy, rng=rng)
        responses = cdm.draw_responses(profiles, success, rng=rng)
    responses = misfit.blanked(rng, responses, "booklets" if world == "booklets" else "none")
    is_sound = (fitted_q == q).all(axis=1) & (true_models == model)
    return World(Test(responses, fitted_q, model, success, hierarchy), is_sound), {
        "target": [*misfit.targets(n_items), ANY_SOUND],
        "is_null": [*is_sound, True],
        "level": ["item"] * n_items + ["data_set"],
    }


def item_fit(
    data: World, rng: np.random.Generator, *, methods: Sequence[str], resamples_an_item: int, large_sample: int
) -> dict[str, Any]:
    """Holm-adjusted p-values, so that a rejection is a flag. That of `ANY_SOUND` is the least of the sound items'.

    The default method chooses its own number of resamples.
    """
    persons, n_items = data.test.responses.shape
    fit, resamples = data.test.fit(), resamples_an_item * n_items // (2 if persons >= large_sample else 1)
    results = {
        method: cdm.item_fit(fit, method, resamples=None if method == "em_purified" else resamples, rng=deepcopy(rng))
        for method in methods
    }
    if not all(tests.converged for tests in results.values()):
        warnings.warn("no convergence", stacklevel=1)
    if any(tests.failed_refits for tests in results.values()):
        warnings.warn("some refits failed", stacklevel=1)
    adjusted = np.array([tests.columns()["p_adjusted"] for tests in results.values()])
    classes = [[*results[method].methods[method].get("misfit_class", [None] * n_items), None] for method in methods]
    return {
        "method": np.repeat(methods, n_items + 1),
        "target": [*misfit.targets(n_items), ANY_SOUND] * len(methods),
        "p_value": np.column_stack([adjusted, adjusted[:, data.is_sound].min(axis=1)]).ravel(),
        "misfit_class": [name for own in classes for name in own],
    }
