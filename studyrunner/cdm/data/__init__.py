"""Responses, a Q-matrix and groups, checked once: the same code serves arrays, data frames and files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.cdm.data.cells import MISSING
from studyrunner.cdm.data.groups import MIN_GROUP, check_group
from studyrunner.cdm.data.ids import check_ids, id_column
from studyrunner.cdm.data.items import match
from studyrunner.cdm.data.qmatrix import MAX_ATTRIBUTES, MAX_ITEMS, QMatrix, check_q
from studyrunner.cdm.data.table import Table, vector
from studyrunner.errors import UserError

__all__ = ["MAX_ATTRIBUTES", "MAX_CELLS", "MAX_ITEMS", "MIN_GROUP", "MISSING", "Data", "check", "check_new"]

MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class Data:
    responses: np.ndarray  # (persons, items), int8, C order: 0, 1 or MISSING
    q: np.ndarray  # (items, attributes), bool
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    ids: np.ndarray | None = None  # (persons,), text; None numbers persons from 1
    group: np.ndarray | None = None  # (persons,), intp: a place in `groups`, or MISSING
    groups: tuple[str, ...] = ()  # the reference group first
    notes: tuple[str, ...] = ()  # what was handled, in sentences for the user


def check(
    responses: Any,
    q: Any = None,
    group: Any = None,
    *,
    reference: Any = None,
    missing: Collection[Any] = (),
    id: str | None = None,
    ignore: Collection[str] = (),
) -> Data:
    """Arrays or data frames as `Data`. Data that are already checked pass through, and need no `q`.

    `responses` is (persons, items) and `q` is (items, attributes). Items are matched by name if both sides have
    names, and come out in the order of `q`. NaN, None, a masked cell and the codes in `missing` are missing; so is
    `MISSING` in an int8 array. `group` is a value for each person, or the name of a column; a code in `missing` is no
    group. `id` names the column of ids, and `ignore` columns or items to leave out.
    Persons who answered nothing are dropped; `ids` tells the rest.
    """
    if isinstance(responses, Data):
        return _regroup(responses, q, group, reference)
    if q is None:
        raise UserError("A Q-matrix is needed: pass q, with a row for each item and a column for each attribute.")
    if not isinstance(q, QMatrix):
        q = check_q(Table.of(q, "q"), {cells.key(name) for name in ignore})
    table = Table.of(responses, "responses")
    data, values, source = _read(table, q, group, missing, id, ignore)
    notes = list(data.notes)
    x, ids, incomplete = data.responses, data.ids, data.responses.min() < 0
    if incomplete and not (answered := x.max(axis=1) >= 0).all():
        silent = np.flatnonzero(~answered)
        if len(silent) == len(x):
            raise UserError(f"{table.source} holds no answers: every cell is missing.")
        notes.append(
            f"Left out {cells.counted(len(silent), 'person')} with no answers (first at {table.row(silent[0])})."
        )
        ids = (np.arange(1, len(x) + 1).astype(str) if ids is None else ids)[answered]
        x, values = x[answered], None if values is None else values[answered]
    _account_for_constant_items(x, data.items, table.source, notes)
    if values is None and reference is not None:
        raise UserError("A reference group was named, but no groups were given. Name the column of groups too.")
    places, groups = (None, ()) if values is None else check_group(values, reference, source, notes)
    return Data(x, data.q, data.items, data.attributes, ids, places, groups, tuple(notes))


def check_new(
    responses: Any,
    q: np.ndarray,
    items: Sequence[str],
    attributes: Sequence[str],
    *,
    missing: Collection[Any] = (),
    id: str | None = None,
    ignore: Collection[str] = (),
) -> Data:
    """New persons' responses to the items of a fit. Everyone is kept, and one person is enough."""
    if isinstance(responses, Data):
        if responses.items == tuple(items):
            return responses
        responses = Table("responses", responses.items, responses.responses, responses.ids)
    known = QMatrix("the fit", np.ascontiguousarray(q, dtype=bool), tuple(items), tuple(attributes))
    data = _read(Table.of(responses, "responses"), known, None, missing, id, ignore)[0]
    if silent := int((data.responses.max(axis=1) < 0).sum()):
        note = f"{cells.counted(silent, 'person')} gave no answers, and so got no profile."
        return replace(data, notes=(*data.notes, note))
    return data


def refuse_size(persons: int, items: int, source: str) -> None:
    if persons * items > MAX_CELLS:
        raise UserError(
            f"{source} has {persons:,} rows of {items:,} cells, and the limit is {MAX_CELLS:,} cells. Analyse a sample."
        )


def scored(table: Table, places: list[int], missing: Collection[float | str], where: Any = True) -> np.ndarray:
    """Those columns as 0, 1 and MISSING. Any other value is refused, in the cells that `where` marks."""
    x = table.coded(places, missing)
    if x.max(initial=0) > 1 and (bad := (x > 1) & where).any():
        raise UserError(
            f"{table.fault(bad, places)} is not 0, 1 or missing. Score it as 0 or 1, remove the row if it is not "
            "a person's, or, if it stands for no answer, declare it (--missing CODE; NaN in Python)."
        )
    return x


def _read(
    table: Table, q: QMatrix, group: Any, missing: Collection[Any], id: str | None, ignore: Collection[str]
) -> tuple[Data, np.ndarray | None, str]:
    """Data with no groups yet; each person's group as it was given; and what a message calls those."""
    persons = table.shape[0]
    if not persons:
        raise UserError(f"{table.source} has no rows of responses. It needs a row for each person.")
    refuse_size(persons, len(q.values), table.source)
    codes = declared = {cells.meaning(code) for code in missing}
    if codes & {0, 1}:
        raise UserError("0 and 1 are responses, and cannot stand for a missing one. Recode the missing cells.")
    if isinstance(table.values, np.ndarray) and table.values.dtype == np.int8:
        codes = declared | {MISSING}
    notes = [*q.notes, *table.notes]

    group_place = table.find(group) if isinstance(group, str) else None
    id_place = id_column(table, q, group_place, codes) if id is None else table.find(id)
    ignored = _ignored(table, q, ignore, notes)
    places, items = match(table, q, {group_place, id_place, *ignored}, codes, notes)
    x = scored(table, places, codes)
    ids = table.numbers if table.index is None else table.index
    ids = ids if id_place is None else table.column(id_place)
    if ids is not None and not table.only_items:
        ids = check_ids(ids, table.source, notes)
    data = Data(x, q.values, items, q.attributes, ids, notes=tuple(notes))
    if group_place is not None:
        return data, table.groups(group_place, declared), f"{table.source}, column {table.name(group_place)}"
    return data, None if group is None else cells.without(_one_each(group, persons), declared), "group"


def _ignored(table: Table, q: QMatrix, names: Collection[str], notes: list[str]) -> list[int]:
    """The columns to leave out. A name may also be one that only the Q-matrix had."""
    places = []
    for name in names:
        key = cells.key(name)
        if key in table.keys or (not table.names and (key.isdecimal() or key not in q.ignored)):
            places.append(table.find(name))
        elif key not in q.ignored:
            notes.append(f"--ignore {name} left nothing out. Check the name.")
    return places


def _one_each(group: Any, persons: int) -> np.ndarray:
    values = vector(group)
    if values.shape not in ((persons,), (persons, 1)):
        raise UserError(
            f"group has the shape {values.shape}, but there are {persons:,} persons. Give one value for each."
        )
    return values.reshape(persons)


def _regroup(data: Data, q: Any, group: Any, reference: Any) -> Data:
    if q is not None:
        raise UserError("These data are checked and hold their Q-matrix. Leave q out, or pass data.responses with it.")
    if group is None and (reference is None or cells.label(reference) in data.groups[:1]):
        return data
    if group is None and data.group is None:
        raise UserError("A reference group was named, but these data have no groups. Pass group too.")
    values = np.array([*data.groups, ""])[data.group] if group is None else _one_each(group, len(data.responses))
    notes = list(data.notes)
    places, groups = check_group(values, reference, "group", notes)
    return replace(data, group=places, groups=groups, notes=tuple(dict.fromkeys(notes)))


def _account_for_constant_items(x: np.ndarray, items: tuple[str, ...], source: str, notes: list[str]) -> None:
    # As unsigned bytes, a missing cell is 255: the least is 0 only if someone failed. Most items vary early.
    for part in (x[:64], x):
        passed, failed = part.max(axis=0) == 1, part.view(np.uint8).min(axis=0) == 0
        if (passed & failed).all():
            return
    names = np.array(items)
    if (unanswered := ~passed & ~failed).any():
        raise UserError(
            f"{source}: nobody answered item {cells.listed(names[unanswered])}. "
            f"Remove it from both sides, or leave it out (--ignore {names[unanswered][0]})."
        )
    for constant, outcome in ((~failed, "passed"), (~passed, "failed")):
        if constant.any():
            notes.append(
                f"Everyone who answered {outcome} {cells.counted(int(constant.sum()), 'item')} "
                f"({cells.listed(names[constant])}). Such an item is kept, but tells nothing about mastery."
            )
