"""A study of any shape: simulate a test, and estimate each item's guess."""

from typing import Any

import numpy as np

from studyrunner import cdm


def draw(
    rng: np.random.Generator, persons: int, items: int, attributes: int, missing: float, model: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Responses, the Q-matrix and the true guess."""
    q = np.eye(attributes, dtype=int)[np.arange(items) % attributes]
    for row in q[items // 2 :]:
        row[rng.choice(attributes, 2)] = 1
    profiles = cdm.draw_profiles(persons, attributes, correlation=0.5, rng=rng)
    guess, slip = rng.uniform(0.1, 0.3, (2, items))
    responses = cdm.simulate(profiles, q, guess, slip, model=model, rng=rng)
    if missing:
        responses[rng.random(responses.shape) < missing] = -1
    return responses, q, guess


def generate(
    rng: np.random.Generator, *, persons: int, items: int, attributes: int, missing: float, model: str
) -> tuple[Any, dict[str, Any]]:
    responses, q, guess = draw(rng, persons, items, attributes, missing, model)
    return (responses, q, model), {"target": [f"item{item + 1}" for item in range(items)], "truth": guess}


def estimate(data: Any, **options: Any) -> dict[str, Any]:
    responses, q, model = data
    items = cdm.fit(responses, q, model=model, **options).table("items")
    return {"target": items["item"], "estimate": items["guess"], "se": items["guess_se"]}
