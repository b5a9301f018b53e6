"""Calibrating new items against an earlier fit, whose own items keep their parameters."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.saved import load
from studyrunner.cdm.frames import key
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.items import ModelChoice, check_models
from studyrunner.cdm.models.profiles import Hierarchy
from studyrunner.cdm.scales import Steps
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed


def fix_items(
    data: Data, model: ModelChoice, hierarchy: Hierarchy, fixed: Any
) -> tuple[Data, list[str], dict[int, np.ndarray]]:
    """The data, the items' models, and for `make_design` the probabilities of the items that an earlier fit holds.

    Items are matched by name. They take the earlier fit's models, and its steps where nobody now reaches the last.
    """
    models = check_models(model, data.items)
    if fixed is None:
        return data, models, {}
    earlier = load(fixed) if isinstance(fixed, str | PathLike) else getattr(fixed, "calibration", fixed)
    if not isinstance(earlier, Calibration):
        raise UserError(f"`fixed` must be a fit, a loaded fit or the path of one, and is a {type(fixed).__name__}.")
    is_named = [name in model if isinstance(model, Mapping) else not isinstance(model, str) for name in data.items]
    data, source = _with_earlier_steps(data, earlier)
    asked, success = [models[step] for step in source], {}
    models, places = list(asked), {key(name): place for place, name in enumerate(earlier.items)}
    shared = {item: places[key(name)] for item, name in enumerate(data.items) if key(name) in places}
    for item, place in shared.items():
        row, earlier_row = data.q[item], earlier.design.q[place]
        if _required(data, row) != _required(earlier, earlier_row):
            now, then = np.array(data.attributes)[row], np.array(earlier.attributes)[earlier_row]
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
    if kept := [f"{data.items[j]} ({models[j]})" for j in shared if is_named[source[j]] and asked[j] != models[j]]:
        note = (
            f"A fixed item keeps the fixed fit's model, so the one chosen is not used for {listed(kept)}. "
            "To calibrate an item afresh under another model, give it another name."
        )
        data = replace(data, notes=(*data.notes, note))
    return data, models, success


def _steps_of(test: Data | Calibration) -> Steps:
    return test.steps or Steps(test.items, np.ones(len(test.items), np.intp))


def _with_earlier_steps(data: Data, earlier: Calibration) -> tuple[Data, np.ndarray]:
    """The data with each shared item's steps in the earlier fit; and for each step, the one whose row it takes."""
    now, then = _steps_of(data), _steps_of(earlier)
    known = dict(zip(map(key, then.items), then.counts, strict=True))
    if known.keys().isdisjoint(map(key, now.items)):
        raise UserError(
            f"None of the items ({listed(now.items, 3)}) is in the fixed fit ({listed(then.items, 3)}). "
            "Give the items that they share the same names."
        )
    steps = Steps(now.items, np.array([known.get(key(name), n) for name, n in zip(now.items, now.counts, strict=True)]))
    if (steps.counts == now.counts).all():
        return data, np.arange(len(data.items))

    def described(items: np.ndarray) -> str:
        return listed(f"{now.items[j]} ({now.counts[j]} here, {steps.counts[j]} there)" for j in np.flatnonzero(items))

    if (has_more := now.counts > steps.counts).any():
        raise UserError(
            f"These data have more steps than the fixed fit for item {described(has_more)}. Score such an item as it "
            "was scored for that fit, or give it another name to calibrate it afresh."
        )
    fewer = described(now.counts < steps.counts)
    if data.steps is None:  # a 1 may then stand for full credit, which is not the earlier fit's first step
        raise UserError(
            f"These data are all 0 or 1, but the fixed fit has more steps for item {fewer}. If the scores are on that "
            "fit's scale, give the Q-matrix a column step and a row for each step. If not, give such an item another "
            "name to calibrate it afresh."
        )
    note = (
        f"Nobody reached the fixed fit's top score on item {fewer}. Such an item keeps all its steps, which is right "
        "if it is scored as it was for that fit."
    )
    source = now.first[steps.item] + np.minimum(steps.number, now.counts[steps.item]) - 1
    responses, notes = steps.split(now.scores(data.responses)), (*data.notes, note)
    return replace(data, responses=responses, q=data.q[source], items=steps.names, steps=steps, notes=notes), source


def _required(test: Data | Calibration, row: np.ndarray) -> list[tuple[str, int]]:
    """The attributes that a row of the binary Q-matrix asks for, each with its level. One without levels has only 1."""
    if (levels := test.levels) is None:
        return [(key(test.attributes[k]), 1) for k in np.flatnonzero(row)]
    return [(key(levels.attributes[levels.attribute[k]]), int(levels.level[k])) for k in np.flatnonzero(row)]


def fixed_notes(design: Design, data: Data) -> list[str]:
    """What the errors take as known, and which attributes no fixed item bears on."""
    if not design.fixed_blocks:
        return []
    steps = _steps_of(data)
    items = np.array(steps.items)[design.fixed[steps.first]]
    notes = [
        f"The parameters of {counted(len(items), 'item')} ({listed(items)}) "
        "are fixed and are not counted. All standard errors take them as known, and leave out the earlier fit's error."
    ]
    if loose := np.array(data.attributes)[~data.q[design.fixed].any(axis=0)].tolist():
        notes.append(f"No fixed item asks for {listed(loose)}, so mastery of it need not mean what it did before.")
    return notes
