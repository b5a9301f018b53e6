"""Responses, a Q-matrix and groups, checked once. Everything else in `cdm` trusts the `Data` that come out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from studyrunner.cdm import frames
from studyrunner.cdm.frames import INVALID, MISSING, QMatrix, Table, key, label
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed, shortened

__all__ = ["MAX_ATTRIBUTES", "MAX_CELLS", "MAX_ITEMS", "MIN_GROUP", "MISSING", "Data", "check", "check_new"]

MAX_ATTRIBUTES = 16
MAX_ITEMS = 5_000
MAX_CELLS = 500_000_000
MIN_GROUP = 20  # persons


@dataclass(frozen=True)
class Data:
    """Checked responses, with their Q-matrix and what is known of the persons."""

    responses: np.ndarray  # (persons, items), int8, C order: 0, 1 or MISSING
    q: np.ndarray  # (items, attributes), bool
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    ids: np.ndarray | None = None  # (persons,), text; None numbers persons from 1
    group: np.ndarray | None = None  # (persons,), intp: a place in `groups`, or MISSING
    groups: tuple[str, ...] = ()  # the reference group first
    notes: tuple[str, ...] = ()  # what was handled, in sentences for the user


def check(responses: Any, q: Any = None, group: Any = None, *, reference: Any = None) -> Data:
    """Check arrays or data frames, and return them as `Data`.

    Parameters
    ----------
    responses : array_like or data frame, (persons, items), or Data
        0 and 1. NaN, None, `pd.NA` and a masked cell are missing, and so is -1 in an int8 array.
        `Data` pass through, and need no `q`.
    q : array_like or data frame, (items, attributes)
        Items are matched by name if both sides have names, and otherwise by position.
    group : array_like, (persons,), or str, optional
        Each person's group, or the name of the column that holds it.
    reference : optional
        The reference group. By default it is the group called so, or else the first in sorted order.

    Returns
    -------
    Data
        The items are in the order of `q`. Persons who answered nothing are left out, and `ids` tells who remains.
    """
    if isinstance(responses, Data):
        if q is not None:
            raise UserError(
                "These data are checked and hold their Q-matrix. Leave q out, or pass data.responses with it."
            )
        return _regrouped(responses, group, reference)
    if q is None:
        raise UserError("A Q-matrix is needed: pass q, with a row for each item and a column for each attribute.")
    q = q if isinstance(q, QMatrix) else check_q(Table.of(q, "q"))
    table = Table.of(responses, "responses")
    if isinstance(group, str):
        table = replace(table, roles={**table.roles, "group": table.find(group)})
    notes = [*q.notes, *table.notes]
    x, items, ids = _responses(table, q, notes)
    source = "group"
    if (place := table.roles.get("group")) is not None:
        group, source = table.column(place), f"{table.source}, column {table.name(place)}"
    elif group is not None:
        group = _one_each(group, len(x))

    if x.min() == MISSING and not (answered := x.max(axis=1) > MISSING).all():
        silent = np.flatnonzero(~answered)
        if len(silent) == len(x):
            raise UserError(f"{table.source} holds no answers: every cell is missing.")
        notes.append(f"Left out {counted(len(silent), 'person')} with no answers (first at {table.row(silent[0])}).")
        ids = (np.arange(1, len(x) + 1).astype(str) if ids is None else ids)[answered]
        x, group = x[answered], None if group is None else group[answered]
    _account_for_constant_items(x, items, table, notes)
    places, groups = _groups(group, reference, source, notes)
    return Data(x, q.values, items, q.attributes, ids, places, groups, tuple(notes))


def check_new(responses: Any, q: np.ndarray, items: Sequence[str], attributes: Sequence[str]) -> Data:
    """Check new persons' responses to the items of a fit, as `check` does. Everyone is kept, and one is enough."""
    if isinstance(responses, Data):
        if responses.items == tuple(items):
            return responses
        responses = Table("responses", responses.items, responses.responses, responses.ids)
    table = Table.of(responses, "responses")
    known = QMatrix("the fit", np.ascontiguousarray(q, dtype=bool), tuple(items), tuple(attributes))
    notes = list(table.notes)
    x, names, ids = _responses(table, known, notes)
    if silent := int((x.max(axis=1) == MISSING).sum()):
        notes.append(f"{counted(silent, 'person')} gave no answers, and so got no profile.")
    return Data(x, known.values, names, known.attributes, ids, notes=tuple(notes))


def check_q(table: Table) -> QMatrix:
    """A table with a row for each item and a column for each attribute, as a checked Q-matrix."""
    (rows, width), source, notes = table.shape, table.source, list(table.notes)
    if not rows or not width:
        raise UserError(f"{source} is empty. It needs a row for each item and a column for each attribute.")
    if rows > MAX_ITEMS:
        raise UserError(f"{source} has {rows:,} rows, and the limit is {MAX_ITEMS:,} items. Is it the Q-matrix?")
    places, labels = list(range(width)), table.index
    entries = table.scores(places)
    if table.ignored or entries.max() == INVALID or table.first(frames.ITEM_COLUMNS) is not None:
        names, places, others = frames.q_columns(table)
        entries, labels = entries[:, places], labels if names is None else table.column(names)
        if others:
            notes.append(
                f"{source}: left out these columns, which hold no attribute: {listed(map(table.name, others))}."
            )
    _check_attribute_count(source, rows, len(places))
    if entries.view(np.uint8).max() > 1:  # as an unsigned byte, MISSING is 255
        if 0 in entries or INVALID in entries:
            cell = table.first_marked(entries == (INVALID if INVALID in entries else MISSING), places)
            raise UserError(f"{cell} is not 0 or 1. Write 1 if the item needs the attribute, else 0.")
        notes.append(f"{source} holds only ones and empty cells, so the empty cells were read as 0.")

    values = np.ascontiguousarray(entries == 1)
    items = None if labels is None else _item_names(table, labels)
    attributes = tuple((table.names and table.names[place]) or f"A{n}" for n, place in enumerate(places, 1))
    if table.names and (repeated := frames.repeats(attributes)):
        raise UserError(f"{source}: two attributes are called {listed(repeated)}. Rename one.")
    if not (needs_any := values.any(axis=1)).all():
        row = int(needs_any.argmin())
        raise UserError(
            f"{source}, {table.row(row)}: item {items[row] if items else row + 1} needs no attribute. "
            "Put a 1 under each attribute that it needs, or remove the item."
        )
    if not (needed := values.any(axis=0)).all():
        unused = listed(np.array(attributes)[~needed])
        raise UserError(f"{source}: no item needs the attribute {unused}. Remove its column, or mark its items.")
    return QMatrix(source, values, items, attributes, tuple(notes))


def check_size(rows: int, columns: int, source: object) -> None:
    if rows * columns > MAX_CELLS:
        raise UserError(
            f"{source} has {rows:,} rows of {columns:,} cells, and the limit is {MAX_CELLS:,} cells. Analyse a sample."
        )


def check_scores(table: Table, places: list[int]) -> np.ndarray:
    """Those columns as 0, 1 and MISSING, (rows, places). Any other value is refused."""
    x = table.scores(places)
    if x.max(initial=0) == INVALID:
        raise UserError(
            f"{table.first_marked(x == INVALID, places)} is not 0, 1 or missing. Score it as 0 or 1, remove the row "
            f"if it is not a person's, or, if it stands for no answer, {table.how_to_mark_missing()}."
        )
    return x


def _check_attribute_count(source: str, items: int, attributes: int) -> None:
    if not attributes:
        raise UserError(f"{source} has no column of 0 and 1. It needs one for each attribute.")
    if attributes > MAX_ATTRIBUTES:
        cure = "Merge attributes, or analyse parts of the test apart."
        if attributes > items:
            cure = "If its columns are the items, transpose it: each item needs a row."
        elif items > 10 * attributes:
            cure = "If it holds the responses, swap the two. If not, merge attributes, or split the test."
        raise UserError(f"{source} has {attributes} attributes, and the limit is {MAX_ATTRIBUTES}. {cure}")


def _item_names(table: Table, labels: np.ndarray) -> tuple[str, ...]:
    items = tuple(map(label, labels.tolist()))
    if "" in items:
        row = table.row(items.index(""))
        raise UserError(f"{table.source}, {row}: the item has no name. Name it, or remove the row.")
    if repeated := frames.repeats(items):
        rows = [table.row(row) for row, item in enumerate(items) if key(item) == key(repeated[0])]
        raise UserError(f"{table.source}, {rows[0]} and {rows[1]}: item {repeated[0]} is listed twice. Keep one row.")
    return items


def _responses(table: Table, q: QMatrix, notes: list[str]) -> tuple[np.ndarray, tuple[str, ...], np.ndarray | None]:
    """The responses (persons, items), the items' names, and the persons' ids if they have any."""
    if not table.shape[0]:
        raise UserError(f"{table.source} has no rows of responses. It needs a row for each person.")
    check_size(table.shape[0], len(q.values), table.source)
    id_place = frames.id_column(table, q)
    places, items = frames.item_columns(table, q, id_place, notes)
    x = check_scores(table, places)
    ids = table.numbers if table.index is None else table.index
    if id_place is not None:
        ids = table.column(id_place)
    if ids is None:
        return x, items, None
    texts = [value.strip() if type(value) is str else label(value) for value in ids.tolist()]
    if repeated := len(texts) - len(set(texts)):
        notes.append(
            f"{table.source}: an earlier id is repeated in {counted(repeated, 'row')}. Each row counts as a person."
        )
    return x, items, np.array(texts, dtype=object)


def _account_for_constant_items(x: np.ndarray, items: tuple[str, ...], table: Table, notes: list[str]) -> None:
    # As an unsigned byte MISSING is 255, so the least is 0 only if someone failed. Most items vary in the first rows.
    for part in (x[:64], x):
        passed, failed = part.max(axis=0) == 1, part.view(np.uint8).min(axis=0) == 0
        if (passed & failed).all():
            return
    names = np.array(items)
    if len(unanswered := names[~passed & ~failed]):
        raise UserError(
            f"{table.source}: nobody answered item {listed(unanswered)}. "
            f"Remove its row from the Q-matrix, and {table.how_to_leave_out(unanswered[0])}."
        )
    for constant, outcome in ((names[~failed], "passed"), (names[~passed], "failed")):
        if len(constant):
            notes.append(
                f"Everyone who answered {outcome} {counted(len(constant), 'item')} ({listed(constant)}). "
                "Such an item is kept, but tells nothing about mastery."
            )


def _one_each(group: Any, persons: int) -> np.ndarray:
    values = frames.as_array(group)
    if values.shape not in ((persons,), (persons, 1)):
        raise UserError(
            f"group has the shape {values.shape}, but there are {persons:,} persons. Give one value for each."
        )
    return values.reshape(persons)


def _regrouped(data: Data, group: Any, reference: Any) -> Data:
    if group is None and (reference is None or label(reference) in data.groups[:1]):
        return data
    if group is not None:
        group = _one_each(group, len(data.responses))
    elif data.group is not None:
        group = np.array([*data.groups, ""])[data.group]
    notes = list(data.notes)
    places, groups = _groups(group, reference, "group", notes)
    return replace(data, group=places, groups=groups, notes=tuple(dict.fromkeys(notes)))


def _groups(
    values: np.ndarray | None, reference: Any, source: str, notes: list[str]
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Each person's place among the groups, and the groups' names: the reference first, then the others sorted."""
    if values is None:
        if reference is not None:
            raise UserError("A reference group was named, but no groups were given. Name the column of groups too.")
        return None, ()
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 16:  # a study's groups need no search
        distinct, places = list(range(values.max() + 1)), values.astype(np.intp, copy=False)
    else:
        distinct, places = frames.factorize(values.tolist())
    # 1 and 1.0 are one level, as are Girl and girl. The commonest spelling names it.
    levels = [_level(value) for value in distinct]
    spellings: dict[int | str, Counter[str]] = {}
    for value, level, count in zip(distinct, levels, np.bincount(places).tolist(), strict=True):
        if count and level != "":
            spellings.setdefault(level, Counter())[label(value)] += count
    order = sorted(spellings, key=lambda level: (level not in ("reference", "ref"), isinstance(level, str), level))
    names = {level: max(spellings[level], key=spellings[level].__getitem__) for level in order}
    sizes = {names[level]: spellings[level].total() for level in order}
    if len(order) < 2:
        found = f"only the group {names[order[0]]}" if order else "no group"
        raise UserError(f"{source} holds {found}. Comparing groups needs two or more.")
    if small := [f"{shortened(name)} ({size})" for name, size in sizes.items() if size < MIN_GROUP]:
        raise UserError(
            f"{source}: too few persons to fit in group {listed(small)}; each needs at least {MIN_GROUP}. "
            "Correct the spelling, merge it with another group, or empty those cells to leave the persons out."
        )
    if reference is not None:
        if _level(reference) not in names:
            raise UserError(f"{source} has no group {reference!r}. Choose the reference from {listed(sizes)}.")
        order.sort(key=lambda level: level != _level(reference))
    for spelled in spellings.values():
        if len(spelled) > 1:
            notes.append(f"{source}: {listed(name for name, _ in spelled.most_common())} were read as one group.")
    if without := len(places) - sum(sizes.values()):
        notes.append(f"No group is given for {counted(without, 'person')}, who are left out of comparisons of groups.")
    codes = np.array([order.index(level) if level in names else MISSING for level in levels], dtype=np.intp)
    return codes.take(places), tuple(names[level] for level in order)


def _level(value: Any) -> int | str:
    """A group as it is compared and sorted. Codes such as 01 and 1, or 1.1 and 1.10, stay apart."""
    whole, _, decimals = (text := key(value)).partition(".")
    return int(whole) if whole.isdecimal() and str(int(whole)) == whole and not decimals.strip("0") else text
