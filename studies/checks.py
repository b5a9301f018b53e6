"""The tests of a whole model, and of an item's model, when that model is true."""

from collections.abc import Sequence
from typing import Any

import misfit
import numpy as np
from misfit import Test

from studyrunner import cdm


def generate(rng: np.random.Generator, *, setting: str, chain: bool, **design: Any) -> tuple[Test, dict[str, Any]]:
    test, columns = misfit.generate(rng, hierarchy=misfit.CHAIN if chain else (), **design)
    return test, {"target": [*columns["target"], "model"], "is_null": True}


def m2(data: Test) -> dict[str, Any]:
    result = cdm.model_fit(data.fit())
    return {"target": "model", "statistic": result.m2, "p_value": result.m2_p_value}


def likelihood_ratio(data: Test, rng: np.random.Generator, *, methods: Sequence[str], resamples: int) -> dict[str, Any]:
    table = cdm.compare_models(data.fit(), data.fit(model="gdina"), resamples=resamples, rng=rng).columns()
    p_values = {"lr": table["p_value"][0], "lr_chi_square": table["p_chi_square"][0]}
    return {"target": "model", "method": methods, "p_value": [p_values[method] for method in methods]}


def wald(data: Test, rng: np.random.Generator, *, methods: Sequence[str]) -> dict[str, Any]:
    table = cdm.reduce_items(data.fit(model="gdina"), data.model, rng=rng).columns()
    tested = table["df"] > 0
    p_values = {"wald": table["p_value"][tested], "wald_chi_square": table["p_chi_square"][tested]}
    return {
        "target": np.tile(table["item"][tested], len(methods)),
        "method": np.repeat(methods, tested.sum()),
        "p_value": np.concatenate([p_values[method] for method in methods]),
    }
