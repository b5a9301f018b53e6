"""How far a fit with the default starts ends below the best that many more starts find."""

from typing import Any

import numpy as np
import worlds

from studyrunner import cdm

QUALITIES = {"high": (0.05, 0.2), "low": (0.2, 0.35)}  # the range of guess and slip


def generate(
    rng: np.random.Generator, *, world: str, persons: int, attributes: int, quality: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Six items for each attribute. In the world `wrong_q`, a twentieth of the entries that are fitted are wrong."""
    q, correlation = cdm.draw_q(6 * attributes, attributes, identities=1, rng=rng), rng.uniform(0, 0.8)
    if world == "graded":
        chance = worlds.success(rng, world, worlds.draw_traits(rng, persons // 2, attributes, correlation, "none"), q)
        responses = (rng.random(chance.shape) < chance).astype(np.int8)
    else:
        profiles = cdm.draw_profiles(persons, attributes, correlation=correlation, rng=rng)
        guess, slip = rng.uniform(*QUALITIES[quality], size=(2, len(q)))
        responses = cdm.simulate(profiles, q, guess=guess, slip=slip, model="gdina", rng=rng)
    fitted = cdm.misspecify(q, 0.05, rng=rng) if world == "wrong_q" else q
    return {"responses": responses, "q": fitted}, {"target": "fit"}


def shortfall(data: dict[str, Any], rng: np.random.Generator, *, model: str, starts: int) -> dict[str, Any]:
    """Each shortfall is from the higher of the default fit and one with that many other `starts`."""
    default, first = cdm.fit(**data, model=model), cdm.fit(**data, model=model, starts=1)
    best = max(default.loglik, cdm.fit(**data, model=model, starts=starts, rng=rng).loglik)
    return {
        "target": "fit",
        "taken": len(default.start_logliks),
        "by_default": best - default.loglik,
        "by_first": best - first.loglik,
    }
