"""Calibrating new items against an earlier fit, whose own items keep their parameters."""

from os import PathLike
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.saved import load
from studyrunner.cdm.frames import key
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.profiles import Hierarchy
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed


def fix_items(
    data: Data, models: list[str], hierarchy: Hierarchy, fixed: Any
) -> tuple[list[str], dict[int, np.ndarray]]:
    """The items' models, and for `make_design` the probabilities of those in an earlier fit, whose models they take.

    Items are matched by name.
    """
    if fixed is None:
        return models, {}
    earlier = load(fixed) if isinstance(fixed, str | PathLike) else getattr(fixed, "calibration", fixed)
    if not isinstance(earlier, Calibration):
        raise UserError(f"`fixed` must be a fit, a loaded fit or the path of one, and is a {type(fixed).__name__}.")
    places = {key(name): place for place, name in enumerate(earlier.items)}
    shared = {item: places[key(name)] for item, name in enumerate(data.items) if key(name) in places}
    if not shared:
        raise UserError(
            f"None of the items ({listed(data.items, 3)}) is in the fixed fit ({listed(earlier.items, 3)}). "
            "Give the items that they share the same names."
        )
    models, success = list(models), {}
    for item, place in shared.items():
        now, then = np.array(data.attributes)[data.q[item]], np.array(earlier.attributes)[earlier.design.q[place]]
        if list(map(key, now)) != list(map(key, then)):
            raise UserError(
                f"Item {data.items[item]} asks for {listed(now)} in the Q-matrix, but for {listed(then)} in the fixed "
                "fit. Give it those attributes, in that order, or another name to calibrate it afresh."
            )
        function, success[item] = (
            earlier.design.item_functions[place],
            earlier.success[earlier.design.latent_groups(place)],
        )
        models[item] = function.model
        if not np.allclose(function.probabilities(function.parameters(success[item])), success[item], 0, 1e-6):
            raise UserError(
                f"The fixed probabilities of item {data.items[item]} do not follow its model, {function.model}. "
                "Save a fit by EM, and fix that."
            )
    functions = make_design(data.q, models, hierarchy=hierarchy).item_functions
    for item, place in shared.items():
        if not np.array_equal(functions[item].mastered, earlier.design.item_functions[place].mastered):
            raise UserError(
                f"The hierarchy gives item {data.items[item]} other latent groups than it has in the fixed fit. "
                "Use that fit's hierarchy."
            )
    return models, success


def fixed_notes(design: Design, data: Data) -> list[str]:
    """What the errors take as known, and which attributes no fixed item bears on."""
    if not design.fixed_blocks:
        return []
    notes = [
        f"The parameters of {counted(int(design.fixed.sum()), 'item')} ({listed(np.array(data.items)[design.fixed])}) "
        "are fixed and are not counted. All standard errors take them as known, and leave out the earlier fit's error."
    ]
    if loose := np.array(data.attributes)[~data.q[design.fixed].any(axis=0)].tolist():
        notes.append(f"No fixed item asks for {listed(loose)}, so mastery of it need not mean what it did before.")
    return notes
