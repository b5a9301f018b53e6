"""The tests of a whole model, and of an item's model, when that model is true."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import misfit
import numpy as np
from misfit import Test

from studyrunner import cdm

REDUCED = ["dina", "dino", "acdm", "llm", "rrum"]


def generate(
    rng: np.random.Generator, *, setting: str, chain: bool, model: str, **design: Any
) -> tuple[Test, dict[str, Any]]:
    """The targets are the items, the model, and each reduced model of each item. `mixed` draws every item's model."""
    truth: Any = rng.choice([*REDUCED, "gdina"], design["n_items"]).tolist() if model == "mixed" else model
    test, columns = misfit.generate(rng, hierarchy=misfit.CHAIN if chain else (), model=truth, **design)
    items = zip(columns["target"], np.broadcast_to(truth, len(test.q)), test.q.sum(axis=1).tolist(), strict=True)
    rows = [(target, True, "none", 0) for target in [*columns["target"], "model"]]
    rows += [(f"{item} {name}", name == own, name, k) for (item, own, k), name in product(items, REDUCED) if k > 1]
    return test, dict(zip(["target", "is_null", "tested", "item_attributes"], zip(*rows, strict=True), strict=True))


def m2(data: Test) -> dict[str, Any]:
    result = cdm.model_fit(data.fit())
    return {"target": "model", "statistic": result.m2, "p_value": result.m2_p_value}


def likelihood_ratio(data: Test, rng: np.random.Generator, *, methods: Sequence[str], resamples: int) -> dict[str, Any]:
    table = cdm.compare_models(data.fit(), data.fit(model="gdina"), resamples=resamples, rng=rng).columns()
    p_values = {"lr": table["p_value"][0], "lr_chi_square": table["p_chi_square"][0]}
    return {"target": "model", "method": methods, "p_value": [p_values[method] for method in methods]}


def wald(data: Test, rng: np.random.Generator, *, methods: Sequence[str]) -> dict[str, Any]:
    table = cdm.reduce_items(data.fit(model="gdina"), data.model, test="wald", resamples=30, rng=rng).columns()
    tested = table["df"] > 0
    p_values = {"wald": table["p_value"][tested], "wald_chi_square": table["p_chi_square"][tested]}
    return {
        "target": np.tile(table["item"][tested], len(methods)),
        "method": np.repeat(methods, tested.sum()),
        "p_value": np.concatenate([p_values[method] for method in methods]),
    }


def reduce(data: Test, rng: np.random.Generator, *, test: str = "score", resamples: int = 0) -> dict[str, Any]:
    """Every reduced model on every item, and whether it is the one suggested."""
    result = cdm.reduce_items(data.fit(model="gdina"), REDUCED, test=test, resamples=resamples, rng=rng)
    table = result.columns()
    pairs = list(zip(table["item"], table["method"], strict=True))
    return {
        "target": [f"{item} {name}" for item, name in pairs],
        "p_value": table["p_value"],
        "suggested": [result.suggested[item] == name for item, name in pairs],
    }
