"""The intervals of two groups' rates of mastery and of their differences, where items are poor and persons few."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from accuracy import QUALITY

from studyrunner import cdm
from studyrunner.cdm.intervals import Z_95

GAP = 0.2  # by which the second group's rate is lower, on every other attribute


def generate(
    rng: np.random.Generator, *, model: str, quality: str, attributes: int, n_items: int, persons: int, weighted: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The groups are of equal size. Weights, if any, are unrelated to the answers."""
    q, first = cdm.draw_q(n_items, attributes, rng=rng), rng.uniform(0.3, 0.7, attributes)
    gaps, correlation = -GAP * (np.arange(attributes) % 2), rng.uniform(0.2, 0.7)
    profiles = [
        cdm.draw_profiles(persons // 2, attributes, correlation=correlation, mastery=rates, rng=rng)
        for rates in (first, first + gaps)
    ]
    responses = cdm.simulate(
        np.vstack(profiles), q, *rng.uniform(*QUALITY[quality], (2, n_items)), model=model, rng=rng
    )
    data = {"responses": responses, "q": q, "model": model, "group": np.repeat([0, 1], persons // 2)}
    known = {
        "target": _targets(attributes),
        "truth": np.concatenate([first, first + gaps, gaps]),
        "parameter": np.repeat(["mastery", "difference"], [2 * attributes, attributes]),
        "is_null": np.append(np.zeros(2 * attributes, bool), gaps == 0),
    }
    return data | ({"weight": rng.uniform(0.5, 1.5, persons)} if weighted else {}), known


def _targets(attributes: int) -> list[str]:
    return [f"{kind} {k + 1}" for kind in ("first", "second", "difference") for k in range(attributes)]


def analyse(data: dict[str, Any], *, methods: Sequence[str]) -> dict[str, Any]:
    """`default` is what the tables give, and `wald` is the estimate ± 1.96 errors."""
    fit = cdm.fit(**data)
    groups, differences = fit.table("groups"), fit.table("differences")
    estimate = np.append(groups["mastery"], differences["difference"])
    margin = Z_95 * np.append(groups["mastery_se"], differences["se"])
    ends = {
        "default": [np.append(groups[end], differences[end]) for end in ("lower", "upper")],
        "wald": [estimate - margin, estimate + margin],
    }
    lower, upper = np.hstack([ends[method] for method in methods])
    return {
        "method": np.repeat(methods, len(estimate)),
        "target": _targets(data["q"].shape[1]) * len(methods),
        "estimate": np.tile(estimate, len(methods)),
        "lower": lower,
        "upper": upper,
        "p_value": np.tile(np.append(np.full(len(groups["mastery"]), np.nan), differences["p_value"]), len(methods)),
    }
