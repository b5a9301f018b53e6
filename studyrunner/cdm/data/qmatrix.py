"""The Q-matrix: which attributes each item asks for."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.cdm.data.table import Table
from studyrunner.errors import UserError

MAX_ATTRIBUTES = 16
MAX_ITEMS = 5_000
ITEM_COLUMNS = ("item", "items", "item_id", "itemid", "item id", "item_name", "item name", "question")


@dataclass(frozen=True)
class QMatrix:
    source: str
    values: np.ndarray  # (items, attributes), bool
    items: tuple[str, ...] | None  # None if the rows have no names
    attributes: tuple[str, ...]
    numbered: bool = False  # the names may be no more than the row numbers that R and pandas write
    notes: tuple[str, ...] = ()
    ignored: Collection[str] = ()  # the keys of the items and columns that were left out on request


def check_q(table: Table, ignore: Collection[str] = ()) -> QMatrix:
    """`ignore` holds the keys of columns and of items to leave out."""
    rows, width = table.shape
    if not rows or not width:
        raise UserError(f"{table.source} is empty. It needs a row for each item and a column for each attribute.")
    if rows > MAX_ITEMS:
        raise UserError(f"{table.source} has {rows:,} rows, and the limit is {MAX_ITEMS:,} items. Is it the Q-matrix?")
    coded = table.coded(range(width))
    places, labels, numbered, notes = list(range(width)), table.index, False, list(table.notes)
    if table.names or coded.view(np.uint8).max() > 1:
        places, label_place, numbered = _layout(table, coded, ignore, notes)
        labels = labels if label_place is None else table.column(label_place)
        coded = coded[:, places]
    _refuse_width(table, places)
    values = _entries(table, coded, places, notes)
    items = None if labels is None else _items(table, labels)
    names = table.names or ("",) * width
    attributes = tuple(names[place] or f"A{number}" for number, place in enumerate(places, 1))
    if table.names and (repeated := repeats(attributes)):
        raise UserError(f"{table.source}: two attributes are called {cells.listed(repeated)}. Rename one.")

    ignored = {*table.keys, *map(cells.key, items or ())}.intersection(ignore) if ignore else ()
    kept = np.array([cells.key(item) not in ignore for item in items]) if items and ignore else np.ones(rows, bool)
    if (empty := kept & ~values.any(axis=1)).any():
        row = int(empty.argmax())
        raise UserError(
            f"{table.source}, {table.row(row)}: item {items[row] if items else row + 1} needs no attribute. "
            "Put a 1 under each attribute that it needs, or remove the item."
        )
    if items and not kept.all():
        values, items = values[kept], tuple(item for item, keep in zip(items, kept, strict=True) if keep)
    if not (used := values.any(axis=0)).all():
        unused = cells.listed(np.array(attributes)[~used])
        raise UserError(f"{table.source}: no item needs the attribute {unused}. Remove its column, or mark its items.")
    return QMatrix(table.source, values, items, attributes, numbered, tuple(notes), ignored)


def repeats(names: Sequence[str]) -> list[str]:
    keys = [cells.key(name) for name in names]
    if len(set(keys)) == len(keys):
        return []
    return [names[keys.index(key)] for key, count in Counter(keys).items() if count > 1]


def _layout(
    table: Table, coded: np.ndarray, ignore: Collection[str], notes: list[str]
) -> tuple[list[int], int | None, bool]:
    """The columns of attributes, the column of item names, and whether those are mere row numbers."""
    width = table.shape[1]
    names, keys = table.names or ("",) * width, table.keys or [""] * width
    places = [place for place in range(width) if keys[place] not in ignore]
    label_place = table.first(ITEM_COLUMNS)
    if label_place is None and coded.view(np.uint8).max() <= 1:
        return places, None, False
    invalid, binary = (coded == cells.INVALID).sum(axis=0), ((coded == 0) | (coded == 1)).sum(axis=0)
    texts = [place for place in places if invalid[place] > binary[place] and _is_text_or_key(table.column(place))]
    counters = [place for place in texts if _counts_rows(table.column(place))]
    if label_place is None and table.index is None:
        label_place = next((place for place in texts if place not in counters), counters[0] if counters else None)
    if left_out := [table.name(place) for place in texts if place != label_place and place not in counters]:
        notes.append(f"{table.source}: left out these columns, which hold no attribute: {cells.listed(left_out)}.")
    unused = [place for place in places if not names[place] and not invalid[place] + binary[place]]
    numbered = any(place == label_place and not names[place] for place in counters)
    return [place for place in places if place not in (label_place, *texts, *unused)], label_place, numbered


def _is_text_or_key(column: np.ndarray) -> bool:
    """Other numbers are a miscoded attribute, which must be refused and not skipped."""
    meanings = [cells.meaning(value) for value in column.tolist() if not cells.is_blank(value)]
    if len(set(meanings)) == len(column):
        return True
    return all(
        isinstance(meaning, str) and meaning not in ("x", "y", "n", "yes", "no", "t", "f") for meaning in meanings
    )


def _counts_rows(column: np.ndarray) -> bool:
    meanings = [cells.meaning(value) for value in column.tolist()]
    return meanings in (list(range(len(column))), list(range(1, len(column) + 1)))


def _refuse_width(table: Table, places: list[int]) -> None:
    if not places:
        raise UserError(f"{table.source} has no column of 0 and 1. It needs one for each attribute.")
    if len(places) > MAX_ATTRIBUTES:
        cure = "Merge attributes, or analyse parts of the test apart."
        if len(places) > table.shape[0]:
            cure = "If its columns are the items, transpose it: each item needs a row."
        elif table.shape[0] > 10 * len(places):
            cure = "If it holds the responses, swap the two files. If not, merge attributes, or split the test."
        raise UserError(f"{table.source} has {len(places)} attributes, and the limit is {MAX_ATTRIBUTES}. {cure}")


def _entries(table: Table, coded: np.ndarray, places: list[int], notes: list[str]) -> np.ndarray:
    if coded.view(np.uint8).max() > 1:
        if (coded == 0).any() or (coded == cells.INVALID).any():
            bad = coded == (cells.INVALID if (coded == cells.INVALID).any() else cells.MISSING)
            raise UserError(
                f"{table.fault(bad, places)} is not 0 or 1. Write 1 if the item needs the attribute, else 0."
            )
        notes.append(f"{table.source} holds only ones and empty cells, so the empty cells were read as 0.")
    return np.ascontiguousarray(coded == 1)


def _items(table: Table, labels: np.ndarray) -> tuple[str, ...]:
    items = tuple(map(cells.label, labels.tolist()))
    if "" in items:
        raise UserError(
            f"{table.source}, {table.row(items.index(''))}: the item has no name. Name it, or remove the row."
        )
    if repeated := repeats(items):
        rows = [table.row(row) for row, item in enumerate(items) if cells.key(item) == cells.key(repeated[0])]
        raise UserError(f"{table.source}, {rows[0]} and {rows[1]}: item {repeated[0]} is listed twice. Keep one row.")
    return items
