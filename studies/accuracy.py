"""The accuracy that a fit states, beside the share of persons whom it really classifies rightly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from misfit import blueprint
from scipy.special import expit, ndtri

from studyrunner import cdm

TARGETS = ["profile", "attribute"]
QUALITY = {"good": (0.05, 0.15), "poor": (0.25, 0.4), "medium": (0.1, 0.3)}  # the range of guess and of slip


@dataclass(frozen=True)
class Sitting:
    responses: np.ndarray  # (persons, items)
    q: np.ndarray
    model: str  # the one that is fitted
    profiles: np.ndarray  # (persons, attributes): the truth
    best: np.ndarray | None  # the same shape: the most likely under the true parameters, where the model has any


def generate(
    rng: np.random.Generator, *, world: str, model: str, quality: str, attributes: int, n_items: int, persons: int
) -> tuple[Sitting, dict[str, Any]]:
    """Correlated normal traits, which a profile cuts in two. Only in the world `graded` or `product` do degrees count.

    In the world `incomplete`, no item asks for the last attribute alone, so DINA cannot identify it.
    """
    q = blueprint(n_items, attributes, [1, 1, 2, 3])
    if world == "incomplete":
        q[q[:, -1] & (q.sum(axis=1) == 1), 0] = True
    correlation = rng.uniform(0.2, 0.8)
    if world in ("graded", "product"):
        traits = _traits(rng, persons, attributes, correlation)
        responses = rng.random((persons, n_items)) < _continuous_success(rng, world, traits, q)
        sitting = Sitting(responses, q, model, traits > 0, None)
    else:
        cuts = ndtri(rng.uniform(0.3, 0.7, attributes))
        profiles, population = (_traits(rng, size, attributes, correlation) > cuts for size in (persons, 20_000))
        success = cdm.success_table(q, *rng.uniform(*QUALITY[quality], (2, n_items)), model=model, rng=rng)
        responses = cdm.draw_responses(profiles, success, rng=rng)
        sitting = Sitting(responses, q, model, profiles, _most_likely(responses, success, population))
    association = "low" if correlation < 0.4 else "high" if correlation > 0.6 else "medium"
    return sitting, {"target": TARGETS, "truth": 0.0, "association": association}


def _traits(rng: np.random.Generator, persons: int, attributes: int, correlation: float) -> np.ndarray:
    common, own = rng.normal(size=(persons, 1)), rng.normal(size=(persons, attributes))
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own


def _continuous_success(rng: np.random.Generator, world: str, traits: np.ndarray, q: np.ndarray) -> np.ndarray:
    """(persons, items): logistic in the mean of an item's traits, or a product of a logistic curve for each."""
    slope, difficulty = rng.uniform(1.2, 2.2, len(q)), rng.normal(0, 0.6, len(q))
    if world == "graded":
        return expit(slope * (traits @ q.T / q.sum(axis=1) - difficulty))
    passed = expit(slope[:, None] * (traits[:, None] - difficulty[:, None]))
    return 0.15 + 0.85 * np.where(q, passed, 1).prod(axis=2)


def _most_likely(responses: np.ndarray, success: np.ndarray, population: np.ndarray) -> np.ndarray:
    place_values = 1 << np.arange(population.shape[1])[::-1]
    counts = np.bincount(population @ place_values, minlength=success.shape[1]) + 0.5
    joint = responses @ np.log(success) + (1 - responses) @ np.log1p(-success) + np.log(counts)
    return joint.argmax(axis=1)[:, None] & place_values > 0


def classify(data: Sitting, *, methods: Sequence[str]) -> dict[str, Any]:
    """`default` is what `fit` reports, and `at_estimates` takes the estimates as exact.

    The estimate is the stated accuracy less the real one, so that its bias is the overstatement.
    """
    fit = cdm.fit(data.responses, data.q, model=data.model)
    scored = {"default": fit.scores, "at_estimates": cdm.score(fit.calibration, fit.data)}
    rows = []
    for method in methods:
        scores = scored[method]
        stated = np.array([scores.profile_accuracy, np.nanmean(scores.attribute_accuracy)])
        real, decided = _right(scores.profile, data.profiles, scores.identified), scores.decision != 0
        rows.append(
            {
                "estimate": stated - real,
                "stated": stated,
                "real_accuracy": real,
                "attainable": [np.nan] * 2
                if data.best is None
                else _right(data.best, data.profiles, scores.identified),
                "decided": [decided.mean()] * 2,
                "decided_rightly": [(decided & ((scores.decision > 0) == data.profiles)).mean()] * 2,
                "persons_a_parameter": [fit.n_persons / fit.n_estimated] * 2,
            }
        )
    columns = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    return {"method": np.repeat(methods, 2), "target": TARGETS * len(methods), **columns}


def _right(found: np.ndarray, truth: np.ndarray, identified: np.ndarray) -> np.ndarray:
    """The shares of whole profiles, and of identified attributes, that are right."""
    return np.array([(found == truth).all(axis=1).mean(), (found == truth)[:, identified].mean()])
