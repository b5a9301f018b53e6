"""Which columns of the responses are the Q-matrix's items."""

import re
from collections.abc import Collection

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.cdm.data.qmatrix import QMatrix, repeats
from studyrunner.cdm.data.table import Table
from studyrunner.errors import UserError

_BACKGROUND = ("group", "sex", "gender", "female", "male")  # often 0 and 1, and never an item


def match(
    table: Table, q: QMatrix, taken: Collection[int | None], missing: Collection[float | str], notes: list[str]
) -> tuple[list[int], tuple[str, ...]]:
    """Each item's column and name, in the Q-matrix's order. `taken` are the columns with another job."""
    free = [place for place in range(table.shape[1]) if place not in taken]
    if table.names and q.items and (not q.numbered or {cells.key(item) for item in q.items} <= set(table.keys)):
        places = _by_name(table, q, q.items, free)
        _account_for_others(table, q, places, free, missing, notes)
        return places, q.items
    if table.only_items:
        raise UserError(f"{q.source} has no item names, which a long file needs. Add them as its first column.")
    places = _by_position(table, q, free, missing, notes)
    if not table.names:
        return places, q.items or tuple(f"item{number}" for number in range(1, len(places) + 1))
    items = tuple(map(table.name, places))
    if repeated := repeats(items):
        raise UserError(f"{table.source}: two columns are called {cells.listed(repeated)}. Rename or remove one.")
    return places, items


def _by_name(table: Table, q: QMatrix, items: tuple[str, ...], free: list[int]) -> list[int]:
    keys = [cells.key(item) for item in items]
    found = {table.keys[place]: place for place in free}
    if len(found) < len(free):
        wanted = set(keys)
        if repeated := repeats([table.name(place) for place in free if table.keys[place] in wanted]):
            raise UserError(f"{table.source}: item {cells.listed(repeated)} has two columns. Rename or remove one.")
    absent = [item for item, key in zip(items, keys, strict=True) if key not in found]
    if not absent:
        return [found[key] for key in keys]
    if busy := [item for item in absent if cells.key(item) in table.keys]:
        raise UserError(f"{table.source}: column {busy[0]} is an item of {q.source}, so it cannot be the group or id.")
    others = cells.listed(table.name(place) for place in free if table.keys[place] not in keys)
    cure = "Give each item the same name on both sides, or remove it from the Q-matrix."
    if {cells.key(name) for name in q.attributes} <= set(table.keys):
        cure = "The Q-matrix has the items in its columns. Transpose it, so that each item has a row."
    elif table.shape[1] < 3:
        cure = "Part the responses with commas, semicolons, tabs or spaces, so that each item has a column."
    elif len(absent) == len(items):
        cure = "Give each item the same name on both sides. For a file with a row for each answer, use --long."
    raise UserError(
        f"{table.source} has no column for {cells.listed(absent)}, which {q.source} lists as an item. "
        + (f"Its other columns are {others}. " if others else "")
        + cure
    )


def _account_for_others(
    table: Table, q: QMatrix, places: list[int], free: list[int], missing: Collection[float | str], notes: list[str]
) -> None:
    """A column of 0 and 1 is taken for an item that the Q-matrix lacks if it is named like one or stands among them."""
    others = [place for place in sorted(set(free) - set(places)) if not _is_background(table, place)]
    binary = [place for place in others if table.is_binary(place, missing)]
    if not binary:
        return
    shapes = {_shape(table.keys[place]) for place in places}
    lacking = [place for place in binary if _shape(table.keys[place]) in shapes or min(places) < place < max(places)]
    if table.only_items:
        lacking = binary
    if lacking:
        raise UserError(
            f"{table.source}: {cells.listed(map(table.name, lacking))} looks like an item, but {q.source} has no "
            f"row for it. Add the row, or leave it out (--ignore {table.name(lacking[0])})."
        )
    notes.append(
        f"{table.source}: left out column {cells.listed(map(table.name, binary))}, "
        f"which holds 0 and 1 but has no row in {q.source}."
    )


def _is_background(table: Table, place: int) -> bool:
    return bool(table.names) and table.keys[place] in _BACKGROUND


def _shape(key: str) -> str:
    """What the names of a series have in common: e7 and e28b are both e#."""
    return re.sub(r"\d+[a-z]?$|\d+", "#", key)


def _by_position(
    table: Table, q: QMatrix, free: list[int], missing: Collection[float | str], notes: list[str]
) -> list[int]:
    places = free
    if len(free) > len(q.values):
        places = [place for place in free if table.is_binary(place, missing)]
    if len(places) > len(q.values):
        places = [place for place in places if not _is_background(table, place)]
    if len(places) != len(q.values):
        _refuse_count(table, q, free, places)
    if len(places) < len(free):
        for place in set(free) - set(places):
            # Were it an item with a bad cell, every later item would get its neighbour's attributes.
            coded = cells.responses(table.column(place)[:1000], missing)
            binary = np.isin(coded, (0, 1)).sum()
            if not _is_background(table, place) and (places[0] < place < places[-1] or 4 * binary > (coded >= 0).sum()):
                _refuse_count(table, q, free, free)
        left_out = cells.listed(table.name(place) for place in free if place not in places)
        notes.append(f"{table.source}: column {left_out} was not taken for an item.")
    if table.names or q.items:
        notes.append(
            f"Items were matched by position, as there are no item names in {(q if table.names else table).source}."
        )
    return places


def _refuse_count(table: Table, q: QMatrix, free: list[int], binary: list[int]) -> None:
    of_which = f", {len(binary)} of them with only 0, 1 and missing cells" if len(binary) < len(free) else ""
    raise UserError(
        f"{table.source} has {cells.counted(len(free), 'column')}{of_which}, but {q.source} has "
        f"{cells.counted(len(q.values), 'row')}. Without names on both sides, items are matched by position: "
        "name the items on both sides, or give one column of responses for each row of the Q-matrix."
    )
