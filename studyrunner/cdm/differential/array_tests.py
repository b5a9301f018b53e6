"""A DIF test that is a function of plain arrays, such as a user's own. The Notes of `dif` give the contract."""

from collections.abc import Callable
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

from studyrunner.cdm.data import MISSING
from studyrunner.cdm.differential.matched.purification import purified
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import Sample
from studyrunner.errors import UserError

RESERVED = ("item", "method", "p_adjusted", "flagged", "verdict", "rms_effect")  # the result computes or reads these


def run_on_arrays(sample: Sample, name: str, function: Callable[..., Any]) -> Outcome:
    """Call the function with the arguments that it names. If `anchors` is one of them, purify those."""
    data, has_group = sample.data, sample.data.group != MISSING
    arrays = {
        "responses": np.where(data.responses == MISSING, np.nan, data.responses)[has_group],
        "group": np.asarray(data.group)[has_group],
        "q": data.q.astype(int),
        "anchors": sample.candidate_anchors,
    }
    takes = signature(function).parameters.keys() - getattr(function, "keywords", {})  # a partial keeps its own
    try:
        signature(function).bind(**dict.fromkeys(takes & {*arrays, "rng"}))
    except TypeError as error:
        raise UserError(f"The DIF method {name} may take {', '.join(arrays)} and rng, by name ({error}).") from error

    def test(anchors: np.ndarray) -> Outcome:
        # Each call gets its own copies, so that the function may change them.
        given = {key: array.copy() for key, array in (arrays | {"anchors": anchors}).items() if key in takes}
        rng = {"rng": np.random.default_rng(sample.rng)} if "rng" in takes else {}
        return _checked(function(**given, **rng), name, len(anchors))

    return purified(sample, name, test, arrays["anchors"])[0] if "anchors" in takes else test(arrays["anchors"])


def _checked(table: Any, name: str, items: int) -> Outcome:
    """What a function returned, as an outcome. A single value stands for every item, except in `p_value`."""
    if not hasattr(table, "keys") or "p_value" not in table:
        raise UserError(f"The DIF method {name} must return a dict or a data frame with the column p_value.")
    columns = {"statistic": np.full(items, np.nan), "df": np.full(items, np.nan)}
    for key, values in table.items():
        column, fault = np.asarray(values, object), f"The DIF method {name} returned the column {key}, which"
        if key in RESERVED:
            raise UserError(f"{fault} the result uses itself. Leave it out, or give it another name.")
        if column.shape != (items,) and (column.ndim or key == "p_value"):
            raise UserError(f"{fault} has the shape {column.shape}. Give a value for each of the {items} items.")
        is_numeric = all(isinstance(value, Real) for value in column.flat)
        if (not is_numeric or np.asarray(values).dtype == bool) and key in ("statistic", "df", "p_value"):
            raise UserError(f"{fault} must hold numbers. Give NaN for an item that cannot be tested.")
        columns[str(key)] = np.full(items, column, float if is_numeric else object)
    if ((columns["p_value"] < 0) | (columns["p_value"] > 1)).any():
        raise UserError(f"The DIF method {name} returned a p_value that is not between 0 and 1.")
    return Outcome(columns.pop("statistic"), columns.pop("df"), columns.pop("p_value"), columns)
