"""Differential item functioning: items that work differently for persons of the same mastery in different groups."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data, check
from studyrunner.cdm.differential.methods import DEFAULT, METHODS, run
from studyrunner.cdm.differential.result import Dif
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.models.items import check_models
from studyrunner.cdm.models.profiles import check_hierarchy
from studyrunner.errors import UserError
from studyrunner.phrases import listed

__all__ = ["METHODS", "Dif", "dif"]

MAX_GROUPS = 100
NOTHING_TO_COMPARE = "too few comparable answers vary, unless another note gives the cause."


def dif(
    responses: Any,
    q: Any = None,
    group: Any = None,
    *,
    methods: Iterable[str] | None = None,
    reference: Any = None,
    model: str | Sequence[str] | Mapping[str, str] = "dina",
    hierarchy: Iterable[Sequence[str | int]] | None = None,
    anchors: Iterable[str | int] | None = None,
    rng: Any = None,
) -> Dif:
    """Test every item for DIF between two or more groups.

    Parameters
    ----------
    responses, q
        (persons, items) and (items, attributes); or checked data, and no `q`.
    group
        A value for each person, or the name of a column.
    methods
        Names from `METHODS`. The default, `propensity`, is the only one that holds its size where the groups differ
        in proficiency and the model is only roughly right.
    reference
        The group that the others are compared with.
    model, hierarchy
        As for `fit`.
    anchors
        Names, or places counted from 0, of items known to be free of DIF. Persons are matched on them, and they are
        not tested.
    rng
        A seed or generator, by default 0. It draws the intervals of `mastery`, and drops answers where the groups
        omit too differently to be compared, which a note then says.

    Returns
    -------
    Dif
        `summary` has the answer in words, and `to_frame()` a row for each item and method.
    """
    data = check(responses, q, group, reference=reference)
    if data.group is None:
        raise UserError("DIF compares groups. Pass group: a value for each person, or the name of a column.")
    if len(data.groups) > MAX_GROUPS:
        raise UserError(f"There are {len(data.groups):,} groups, and the limit is {MAX_GROUPS}. Merge some of them.")
    models = check_models(model, data.items)
    prerequisites = check_hierarchy(hierarchy, data.attributes)
    sample = Sample(data, models, prerequisites, _check_anchors(anchors, data), 0 if rng is None else rng)
    names = [DEFAULT] if methods is None else _check_methods(methods)
    if "lr" in names:
        run(sample, "lr")  # it can raise the fits that the Wald tests share
    columns = {name: run(sample, name).columns(sample.tested) for name in names}
    items = tuple(compress(data.items, sample.tested))
    notes = [*data.notes, *sample.notes]
    if sample.anchors is not None:
        notes.append(f"Taken to be free of DIF, and not tested: {listed(list(compress(data.items, sample.anchors)))}.")
    for name, column in columns.items():
        if not column["df"].all():
            untested = listed(list(compress(items, column["df"] == 0)))
            notes.append(f"{name} cannot test {untested}: {NOTHING_TO_COMPARE}")
    return Dif(items, columns, tuple(dict.fromkeys(notes)), sample)


def _check_methods(methods: Iterable[str]) -> list[str]:
    names = [str(name).lower() for name in ([methods] if isinstance(methods, str) else methods)]
    unknown = [name for name in names if name not in METHODS]
    if unknown or not names:
        fault = f"There is no DIF method {unknown[0]!r}" if unknown else "No DIF method was named"
        raise UserError(f"{fault}. Choose from {', '.join(METHODS)}.")
    return names


def _check_anchors(anchors: Iterable[str | int] | None, data: Data) -> np.ndarray | None:
    if anchors is None:
        return None
    places: dict[str | int, int] = {key: j for j, item in enumerate(data.items) for key in (item, j)}
    is_anchor = np.zeros(len(data.items), bool)
    for anchor in [anchors] if isinstance(anchors, str) else anchors:
        if isinstance(anchor, bool | np.bool_) or anchor not in places:
            raise UserError(f"The anchor {anchor!r} is not an item. Name anchors from {listed(data.items)}.")
        is_anchor[places[anchor]] = True
    if is_anchor.all():
        raise UserError("Every item is an anchor, so none is left to test. Name fewer anchors.")
    return is_anchor if is_anchor.any() else None
