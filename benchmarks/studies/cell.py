"""One cell of a paper's study: simulate a test, fit it with standard errors, and classify its persons."""

from typing import Any

import numpy as np

from studyrunner import cdm

Sitting = tuple[np.ndarray, np.ndarray, np.ndarray, str]  # the responses, the Q-matrix, the profiles and the model


def draw(rng: np.random.Generator, model: str, persons: int, items: int, attributes: int) -> tuple[np.ndarray, ...]:
    """Responses, the Q-matrix, the profiles, and each item's guess and slip as (2, items)."""
    q = cdm.draw_q(items, attributes, rng=rng)
    profiles = cdm.draw_profiles(persons, attributes, correlation=0.5, rng=rng)
    guess_slip = rng.uniform(0.1, 0.3, (2, items))
    return cdm.simulate(profiles, q, *guess_slip, model=model, rng=rng), q, profiles, guess_slip


def targets(items: int) -> list[str]:
    return [f"{name}{item + 1}" for name in ("guess", "slip") for item in range(items)] + ["accuracy"]


def generate(
    rng: np.random.Generator, *, model: str, persons: int, items: int, attributes: int
) -> tuple[Sitting, dict[str, Any]]:
    responses, q, profiles, guess_slip = draw(rng, model, persons, items, attributes)
    return (responses, q, profiles, model), {"target": targets(items), "truth": np.append(guess_slip, 1.0)}


def estimate(data: Sitting, *, at_estimates: bool) -> dict[str, Any]:
    """By default, classifying allows for the error of the estimates. The peers take them as exact."""
    responses, q, profiles, model = data
    fit = cdm.fit(responses, q, model=model)
    scores = cdm.score(fit.calibration, fit.data) if at_estimates else fit.scores
    items, accuracy = fit.table("items"), (scores.profile == profiles).all(axis=1).mean()
    return {
        "target": targets(len(q)),
        "estimate": np.concatenate([items["guess"], items["slip"], [accuracy]]),
        "se": np.concatenate([items["guess_se"], items["slip_se"], [np.nan]]),
    }
