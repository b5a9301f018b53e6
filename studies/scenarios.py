"""Ways for a fitted model to be right or wrong that go beyond one item of DINA."""

from dataclasses import replace
from functools import partial
from typing import Any

import misfit
import numpy as np
from misfit import CHAIN, Test


def generate(
    rng: np.random.Generator, *, scenario: str, share: float, trait_slope: float, **design: Any
) -> tuple[Test, dict[str, Any]]:
    """An item is null unless the scenario alters what the fitted model says of it."""
    draw = partial(misfit.generate, rng, **design)
    wrong_q = {"misfit_source": "q_matrix", "misfit_share": share}
    options: dict[str, dict[str, Any]] = {
        "gdina_true": {"model": "gdina"},
        "gdina_wrong_q": {"model": "gdina", **wrong_q},
        "gdina_as_dina": {"misfit_source": "model", "other_model": "gdina", "misfit_share": share},
        "hierarchy_true": {"hierarchy": CHAIN},
        "hierarchy_wrong_q": {"hierarchy": CHAIN, **wrong_q},
        "hierarchy_ignored": {"hierarchy": CHAIN},
    }
    test, columns = draw(**options.get(scenario, {}))
    q, altered = test.q, ~columns["is_null"]
    if scenario == "hierarchy_ignored":
        test = replace(test, hierarchy=())
    elif scenario == "hierarchy_imposed":
        test, altered = replace(test, hierarchy=CHAIN), q[:, np.unique(CHAIN)].any(axis=1)
    elif scenario == "attribute_left_out":  # the items that ask for nothing else go too
        kept = q[:, :-1].any(axis=1)
        test, altered = replace(test, responses=test.responses[:, kept], q=q[kept, :-1]), q[kept, -1]
    elif scenario == "attribute_too_many":
        altered = rng.permutation(len(q)) < share * len(q)
        test = replace(test, q=np.column_stack([q, altered]))
    elif scenario == "continuous":  # each trait passes its part of an item with a logistic probability
        common, own = rng.normal(size=(len(test.responses), 1)), rng.normal(size=(len(test.responses), q.shape[1]))
        traits = np.sqrt(design["rho"]) * common + np.sqrt(1 - design["rho"]) * own
        passed = np.exp(-np.logaddexp(0, -trait_slope * traits) @ q.T)
        success = test.success[:, 0] + (test.success[:, -1] - test.success[:, 0]) * passed
        test, altered = replace(test, responses=rng.random(success.shape) < success), ~altered
    elif scenario not in options:
        raise ValueError(f"There is no scenario {scenario!r}.")
    return test, {"target": misfit.targets(len(test.q)), "is_null": ~altered}
