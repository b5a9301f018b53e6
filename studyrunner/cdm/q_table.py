"""A Q-matrix as users give it, perhaps with a row for each step or with levels, checked into arrays."""

from dataclasses import replace

import numpy as np

from studyrunner.cdm import frames
from studyrunner.cdm.frames import INVALID, MISSING, QMatrix, Table, key, label
from studyrunner.cdm.scales import MAX_SCORE, Levels, Steps
from studyrunner.errors import UserError
from studyrunner.phrases import listed

MAX_ATTRIBUTES = 16
MAX_ITEMS = 5_000


def check_q(table: Table, *, levels: bool = False) -> QMatrix:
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
    step = table.first(["step"])
    step = step if step in places and INVALID in entries[:, places.index(step)] else None  # else it is an attribute
    if step is not None:
        entries, places = np.delete(entries, places.index(step), axis=1), [at for at in places if at != step]
    _check_attribute_count(source, rows, len(places))
    required = table.whole_numbers(places, MAX_SCORE, "a level") if levels and INVALID in entries else None
    entries = entries if required is None else required.clip(max=1)
    if entries.view(np.uint8).max() > 1:  # as an unsigned byte, MISSING is 255
        if 0 in entries or INVALID in entries:
            cell = table.first_marked(entries == (INVALID if INVALID in entries else MISSING), places)
            raise UserError(
                f"{cell} is not 0 or 1. Write 1 if the item needs the attribute, else 0."
                + (f" If attributes have levels, {table.how_to_declare('levels')}." if INVALID in entries else "")
            )
        notes.append(f"{source} holds only ones and empty cells, so the empty cells were read as 0.")

    values = np.ascontiguousarray(entries == 1) if required is None else required.clip(min=0)
    items = None if labels is None else _item_names(table, labels, may_repeat=step is not None)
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
    if step is not None:
        return _by_step(table, step, QMatrix(source, values, items, attributes, tuple(notes)))
    return QMatrix(source, values, items, attributes, tuple(notes))


def _by_step(table: Table, place: int, q: QMatrix) -> QMatrix:
    """A Q-matrix whose rows are steps, as one of items. Each item's steps must be numbered from 1 without a gap."""
    if q.items is None:
        raise UserError(f"{q.source} has a column of steps, and so needs a column that names each step's item.")
    item, number = (
        frames.factorize([key(name) for name in q.items])[1],
        table.whole_numbers([place], MAX_SCORE, "a step"),
    )
    order = np.lexsort((number[:, 0], item))
    steps = Steps(tuple(q.items[row] for row in np.unique(item, return_index=True)[1]), np.bincount(item))
    if (is_wrong := number[order, 0] != steps.number).any():
        row = int(order[is_wrong.argmax()])
        raise UserError(f"{q.source}, {table.row(row)}: the steps of {q.items[row]} must be numbered 1, 2 and so on.")
    by_item = np.maximum.reduceat(q.values[order], steps.first)
    return replace(q, values=by_item, items=steps.items, by_step=q.values[order], step_counts=steps.counts)


def binary_q(q: QMatrix, steps: Steps | None) -> tuple[np.ndarray, tuple[str, ...], Levels | None]:
    """The Q-matrix with a row for each step, and a column for each level of an attribute; and those columns' names."""
    values = q.values if steps is None else q.values[steps.item] if q.by_step is None else q.by_step
    if values.dtype == bool:
        return values, q.attributes, None
    levels = Levels.of(values, q.attributes)
    if len(levels.level) > MAX_ATTRIBUTES:
        raise UserError(
            f"{q.source} asks for {len(levels.level)} levels of its attributes in all, and the limit is "
            f"{MAX_ATTRIBUTES}. Merge levels, or analyse parts of the test apart."
        )
    return levels.binary_q(values), levels.names, levels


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


def _item_names(table: Table, labels: np.ndarray, may_repeat: bool) -> tuple[str, ...]:
    items = tuple(map(label, labels.tolist()))
    if "" in items:
        row = table.row(items.index(""))
        raise UserError(f"{table.source}, {row}: the item has no name. Name it, or remove the row.")
    if not may_repeat and (repeated := frames.repeats(items)):
        rows = [table.row(row) for row, item in enumerate(items) if key(item) == key(repeated[0])]
        raise UserError(f"{table.source}, {rows[0]} and {rows[1]}: item {repeated[0]} is listed twice. Keep one row.")
    return items
