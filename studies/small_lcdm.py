"""The LCDM in a small sample: each item's success probability in each latent group, beside the true one."""

import itertools
from typing import Any

import numpy as np

from studyrunner import cdm

PROFILES = np.array(list(itertools.product([0, 1], repeat=3)))
Q = np.tile(PROFILES[1:], (3, 1))
# Each item's latent groups, in the order of a fit's table of probabilities: the profiles with no other attribute.
ITEM, PROFILE = np.nonzero((Q[:, None] >= PROFILES).all(axis=2))
TARGETS = [f"item{item + 1}[{profile:03b}]" for item, profile in zip(ITEM, PROFILE, strict=True)]


def generate(rng: np.random.Generator, *, persons: int, noise: float) -> tuple[np.ndarray, dict[str, Any]]:
    """Every item has `noise` as its guess and its slip, and random monotone probabilities between them."""
    success = cdm.success_table(Q, noise, noise, model="gdina", rng=rng)
    responses = cdm.draw_responses(cdm.draw_profiles(persons, 3, correlation=0.5, rng=rng), success, rng=rng)
    return responses, {"target": TARGETS, "truth": success[ITEM, PROFILE]}


def em(data: np.ndarray, *, monotone: bool) -> dict[str, Any]:
    return {"target": TARGETS, "estimate": cdm.fit(data, Q, model="lcdm", monotone=monotone).calibration.success}


def mcmc(data: np.ndarray, rng: np.random.Generator, *, has_normal_priors: bool) -> dict[str, Any]:
    priors = dict.fromkeys(("intercept", "main", "interaction"), (0, 2)) if has_normal_priors else None
    sampling: dict[str, Any] = {"priors": priors, "draws": 1000, "burn_in": 300, "chains": 2, "rng": rng}
    fit: Any = cdm.fit(data, Q, model="lcdm", estimator="mcmc", **sampling)
    draws = []
    for item, profile in zip(ITEM, PROFILE, strict=True):
        mastered = [f"A{k + 1}" for k in np.flatnonzero(PROFILES[profile])]
        terms = [":".join(term) for size in (1, 2, 3) for term in itertools.combinations(mastered, size)]
        names = [f"intercept[item{item + 1}]", *(f"effect[item{item + 1},{term}]" for term in terms)]
        draws.append(1 / (1 + np.exp(-sum(fit.chains[name].ravel() for name in names))))
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
    return {"target": TARGETS, "estimate": fit.calibration.success, "lower": lower, "upper": upper}
