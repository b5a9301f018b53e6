"""Differential item functioning: items that work differently for persons of the same mastery in different groups."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data, check
from studyrunner.cdm.data.cells import listed
from studyrunner.cdm.design import model_names
from studyrunner.cdm.differential.defaults import default_methods
from studyrunner.cdm.differential.methods import METHODS, run
from studyrunner.cdm.differential.result import Dif
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.fitting import check_models
from studyrunner.cdm.models import model_named
from studyrunner.cdm.structures import check_hierarchy
from studyrunner.errors import UserError

__all__ = ["METHODS", "Dif", "dif"]

MAX_GROUPS = 100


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

    `responses` is (persons, items), `q` is (items, attributes), and `group` has a value for each person or names a
    column. `methods` are from `METHODS`; by default, those that hold their size on data like these. `anchors` are
    names, or places counted from 0, of items known to be free of DIF: persons are matched on them, the groups share
    their parameters, and they are not tested. `rng` matters only where the groups omit so differently that answers
    must be dropped at random; a note then says so, and without it the seed is 0.
    """
    data = check(responses, q, group, reference=reference)
    if data.group is None:
        raise UserError("DIF compares groups. Pass group: a value for each person, or the name of a column.")
    if len(data.groups) > MAX_GROUPS:
        raise UserError(f"There are {len(data.groups):,} groups, and the limit is {MAX_GROUPS}. Merge some of them.")
    models = model_names(check_models(model, data.items), len(data.items))
    for name in set(models):
        model_named(name)
    prerequisites = check_hierarchy(hierarchy, data.attributes)
    sample = Sample(data, models, prerequisites, _check_anchors(anchors, data), 0 if rng is None else rng)
    names = default_methods(sample) if methods is None else _check_methods(methods)
    outcomes = {name: run(sample, name) for name in names}
    columns = {name: outcome.columns(sample.tested) for name, outcome in outcomes.items()}
    items = tuple(compress(data.items, sample.tested))
    notes = [*data.notes, *sample.notes]
    if sample.anchors is not None:
        notes.append(f"Taken to be free of DIF, and not tested: {listed(list(compress(data.items, sample.anchors)))}.")
    for name, column in columns.items():
        if not column["df"].all():
            untested = listed(list(compress(items, column["df"] == 0)))
            notes.append(f"{name} cannot test {untested}: the groups have no comparable answers that vary.")
    return Dif(items, columns, tuple(dict.fromkeys(notes)), data, sample.tested, outcomes)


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
