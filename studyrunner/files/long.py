"""Files with a row for each answer, turned into a row for each person."""

from collections.abc import Collection, Sequence

import numpy as np

from studyrunner.cdm.data import MAX_ITEMS, cells, refuse_size, scored
from studyrunner.cdm.data.ids import ID_COLUMNS
from studyrunner.cdm.data.qmatrix import ITEM_COLUMNS
from studyrunner.cdm.data.table import Table
from studyrunner.errors import UserError

RESPONSE_COLUMNS = ("response", "resp", "score", "correct", "answer", "value")
USUAL = (ID_COLUMNS, (*ITEM_COLUMNS, "variable"), RESPONSE_COLUMNS)


def roles(table: Table, named: Sequence[str], id: str | None) -> list[int] | None:
    """The columns of the person, the item and the response, if the file is long."""
    if named:
        return [table.find(name) for name in named]
    places = [table.first(names) for names in USUAL]
    if places[1] is not None and id is not None:
        places[0] = table.find(id)
    found = [place for place in places if place is not None]
    if len(found) < 3:
        return None
    if len(rivals := [name for name in RESPONSE_COLUMNS if name in table.keys]) > 1:
        raise UserError(
            f"{table.source}: {' or '.join(rivals)} could hold the responses. Choose with --long ID,ITEM,RESPONSE."
        )
    return found


def widen(
    table: Table, places: list[int], group: str | None, missing: Collection[float | str], ignore: Collection[str]
) -> tuple[Table, np.ndarray | None]:
    """The responses, with the ids as the table's index, and each person's group. An absent row is a missing answer.

    The items in `ignore` may hold any value.
    """
    ids, person = _labels(table, places[0], fold=False)
    items, item = _labels(table, places[1], fold=True)
    if len(items) > MAX_ITEMS:
        raise UserError(f"{table.source} names {len(items):,} items, and the limit is {MAX_ITEMS:,}. Check --long.")
    refuse_size(len(ids), len(items), table.source)
    kept = np.array([cells.key(name) not in ignore for name in items], dtype=bool)
    answers = scored(table, places[2:], missing, True if kept.all() else kept[item, None])[:, 0]
    unseen = cells.MISSING - 1
    wide = np.full((len(ids), len(items)), unseen, dtype=np.int8)
    cell = person * len(items) + item
    wide.ravel()[cell] = answers
    if np.count_nonzero(wide != unseen) < len(answers):
        first, second = np.flatnonzero(cell == np.bincount(cell).argmax())[:2]
        raise UserError(
            f"{table.source}, {table.row(first)} and {table.row(second)}: person {ids[person[first]]} answers item "
            f"{items[item[first]]} twice. Keep one answer, or give different persons different ids."
        )
    names, values = tuple(items.tolist()), np.maximum(wide, cells.MISSING)
    result = Table(table.source, names, values, ids, lambda row: f"id {ids[row]}", table.notes, only_items=True)
    return result, None if group is None else _groups(table, table.find(group), ids, person, missing)


def _labels(table: Table, place: int, *, fold: bool) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct labels, and each row's place among them. With `fold`, case does not tell labels apart."""
    column = table.column(place)
    distinct, places = cells.factorize(column)
    labels = cells.labels(np.array(distinct, dtype=column.dtype))
    if (empty := labels == "").any():
        row = table.row(int(empty[places].argmax()))
        raise UserError(
            f"{table.source}, {row}: column {table.name(place)} is empty. Every row needs a person and an item."
        )
    keys = [cells.key(text) for text in labels] if fold else labels.tolist()
    if len(set(keys)) == len(keys):
        return labels, places
    _, merged = cells.factorize(np.array(keys, dtype=object))
    return labels[np.unique(merged, return_index=True)[1]], merged[places]


def _groups(
    table: Table, place: int, ids: np.ndarray, person: np.ndarray, missing: Collection[float | str]
) -> np.ndarray:
    """Each person's group, which any of their rows may give; None if none does."""
    distinct, places = cells.factorize(table.groups(place, missing))
    keys = np.array(["" if cells.is_blank(value) else cells.key(value) for value in distinct])
    levels = np.unique(keys, return_inverse=True)[1].astype(np.int32)
    given = np.flatnonzero((keys != "")[places]) if "" in keys else slice(None)
    persons, places = person[given], places[given]
    chosen = np.full(len(ids), len(distinct))  # a place in `distinct`, or one past them
    chosen[persons] = places
    if (differs := levels.take(places) != levels.take(chosen, mode="clip").take(persons)).any():
        at = differs.argmax()
        row = table.row(np.arange(len(person))[given][at])
        raise UserError(
            f"{table.source}, {row}: person {ids[persons[at]]} is in two groups, "
            f"{cells.listed([distinct[places[at]], distinct[chosen[persons[at]]]])}. Give each person one group."
        )
    return np.array([*distinct, None], dtype=object)[chosen]
