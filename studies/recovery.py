"""DINA's estimates beside the parameters that made the data."""

import warnings
from typing import Any

import numpy as np
from misfit import Test, targets
from misfit import generate as generate_test


def generate(rng: np.random.Generator, *, quality: str, **design: Any) -> tuple[Test, dict[str, Any]]:
    test, _ = generate_test(rng, **design)
    truth = np.concatenate([test.success[:, 0], 1 - test.success[:, -1]])
    return test, {"target": parameters(test), "truth": truth, "parameter": np.repeat(["guess", "slip"], len(test.q))}


def parameters(test: Test) -> list[str]:
    return [f"{kind}[{item}]" for kind in ("guess", "slip") for item in targets(len(test.q))]


def em(data: Test, *, standard_errors: str | None = None) -> dict[str, Any]:
    items = data.fit(standard_errors=standard_errors).table("items")
    estimate, se = np.append(items["guess"], items["slip"]), np.append(items["guess_se"], items["slip_se"])
    return {
        "target": parameters(data),
        "estimate": estimate,
        "se": se,
        "lower": estimate - 1.96 * se,
        "upper": estimate + 1.96 * se,
    }


def mcmc(data: Test, rng: np.random.Generator, *, draws: int, burn_in: int) -> dict[str, Any]:
    fit = data.fit(estimator="mcmc", draws=draws, burn_in=burn_in, chains=1, rng=rng)
    if not fit.converged:
        warnings.warn("no convergence", stacklevel=1)
    table = fit.table("posterior")
    rows = [table["parameter"].index(name) for name in parameters(data)]
    names = {"estimate": "mean", "se": "sd", "lower": "lower", "upper": "upper"}
    return {"target": parameters(data), **{ours: table[theirs][rows] for ours, theirs in names.items()}}
