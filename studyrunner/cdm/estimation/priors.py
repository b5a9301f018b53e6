"""The sampler's priors: a user's choice of them, checked, and which of them holds for each item.

Every prior is cut off where an item would not be monotone. An item has one of two kinds.

- *Beta priors*, the default, on its guess and its slip. On the scale of the item's link, each other latent group lies a
  *share* of the way from the guess to 1 − slip, and the shares are uniform over all that the model allows. So the prior
  of how well an item discriminates is the same under every model and for any number of attributes.
- *Normal priors* on its coefficients: the intercept, the main effects and the interactions.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS, ItemResponseFunction
from studyrunner.errors import UserError

BETA, NORMAL = ("guess", "slip"), ("intercept", "main", "interaction")
USUAL_NORMAL = (0.0, 2.0)  # for the coefficients that a user leaves out: on the logit scale, 95% within ±4
LARGEST_MEAN, LEAST_SD = 100, 1e-4  # a logit stays within ±10, and a narrower prior would fix a coefficient

Pair = tuple[float, float]


@dataclass(frozen=True)
class Priors:
    """Beta parameters for guess and slip, the Dirichlet parameter of every profile, and normal means and SDs."""

    guess: Pair = (1.0, 1.0)
    slip: Pair = (1.0, 1.0)
    profiles: float = 1.0
    intercept: Pair | None = None
    main: Pair | None = None
    interaction: Pair | None = None
    by_item: Mapping[int, Mapping[str, Pair]] = field(default_factory=dict)  # these come before the test's

    def of_item(self, item: int, function: ItemResponseFunction) -> dict[str, Pair]:
        """Its priors by name, which are either those of `BETA` or those of `NORMAL`."""
        own = self.by_item.get(item, {})
        normal = {name: pair for name in NORMAL if (pair := getattr(self, name))}
        if own.keys().isdisjoint(NORMAL) and (own or not normal or MODELS[function.model].rule):
            return {"guess": self.guess, "slip": self.slip, **own}
        return {**dict.fromkeys(NORMAL, USUAL_NORMAL), **normal, **own}


def coefficient_kinds(function: ItemResponseFunction) -> list[str]:
    """The one of `NORMAL` that each coefficient is. Any term but an attribute itself counts as an interaction."""
    attributes = [str(k) for k in range(function.size)]
    terms = function.coefficient_names(attributes)[1:]
    return ["intercept", *("main" if term in attributes else "interaction" for term in terms)]


def check_priors(priors: Mapping[str, Any] | None, data: Data, design: Design) -> Priors:
    """A user's priors, where an item's is `{"guess": {"item3": (2, 8)}}` or `{"guess[item3]": (2, 8)}`."""
    if not isinstance(priors or {}, Mapping):
        raise UserError("Priors are given by name, as in {'guess': (2, 8)}.")
    of_test: dict[str, Any] = {}
    named: list[tuple[list[int], str, Pair]] = []
    for key, value in (priors or {}).items():
        name, given = key, value
        if indexed := re.fullmatch(r"(\w+)\[(.+)\]", str(key)):
            name, given = indexed[1], {indexed[2]: value}
        if name not in (*BETA, *NORMAL, "profiles"):
            raise UserError(f"There is no prior for {name!r}. Choose from {', '.join((*BETA, *NORMAL))}, profiles.")
        if isinstance(given, Mapping) and name != "profiles":
            named += [(_columns(item, data), name, _checked(name, pair)) for item, pair in given.items()]
        else:
            of_test[name] = _checked(name, given)
    by_item: dict[int, dict[str, Pair]] = {}
    for columns, name, pair in sorted(named, key=lambda entry: -len(entry[0])):  # a step's comes before its item's
        for column in columns:
            by_item.setdefault(column, {})[name] = pair
    checked = Priors(**of_test, by_item=by_item)
    _refuse_idle_priors(checked, set(of_test), data, design)
    return checked


def _columns(item: object, data: Data) -> list[int]:
    """The column of an item or a step, or those of all the steps of an item."""
    if item in data.items:
        return [data.items.index(item)]
    if data.steps and item in data.steps.items:
        return np.flatnonzero(data.steps.item == data.steps.items.index(item)).tolist()
    raise UserError(f"A prior is given for {item!r}, but there is no such item. Name it as in {data.items[0]!r}.")


def _checked(name: str, value: Any) -> Any:
    is_list = isinstance(value, list | tuple) and not all(np.isscalar(number) for number in value)
    numbers = np.asarray(None if is_list else value)
    are_numbers = numbers.shape == (() if name == "profiles" else (2,)) and numbers.dtype.kind in "iuf"
    if name in NORMAL:
        if not (are_numbers and abs(numbers[0]) <= LARGEST_MEAN and LEAST_SD <= numbers[1] < np.inf):
            raise UserError(
                f"The prior for {name} must be two numbers: a mean within ±{LARGEST_MEAN}, and an SD of at least "
                f"{LEAST_SD}."
            )
    elif not (are_numbers and 0 < numbers.min() <= numbers.max() < np.inf):
        raise UserError(f"The prior for {name} must be {'two numbers' if name in BETA else 'one number'} above 0.")
    return tuple(numbers.tolist()) if numbers.ndim else numbers.item()


def _refuse_idle_priors(priors: Priors, of_test: set[str], data: Data, design: Design) -> None:
    """A prior that no parameter takes would be dropped without a word."""
    taken = {"profiles"}
    for item, function in enumerate(design.item_functions):
        own, name = priors.by_item.get(item, {}).keys(), data.items[item]
        if own & NORMAL and own & BETA:
            raise UserError(f"{name} has priors both on guess or slip and on its coefficients. Keep one kind.")
        if own & NORMAL and MODELS[function.model].rule:
            raise UserError(f"{name} follows {function.model}, which takes priors on guess and slip only.")
        kinds = set(BETA if "guess" in priors.of_item(item, function) else coefficient_kinds(function))
        if idle := sorted(own - kinds):
            raise UserError(f"{name} has no {idle[0]} under {function.model}. Leave that prior out.")
        taken |= kinds
    if idle := sorted(of_test - taken):
        raise UserError(
            f"No item takes the prior for {idle[0]}. An item has priors either on guess and slip, as DINA and DINO "
            "always do, or on the coefficients that its model has. Leave that prior out."
        )
