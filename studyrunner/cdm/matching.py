"""Which columns of the responses hold the ids, and which hold each item of the Q-matrix."""

import re

import numpy as np

from studyrunner.cdm.frames import BACKGROUND_COLUMNS, ID_COLUMNS, MISSING, QMatrix, Table, key, repeats
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed


def id_column(table: Table, q: QMatrix) -> int | None:
    """The place of a column with a usual name for ids, or else of a first column that is no item and never repeats."""
    if "id" in table.roles:
        return table.roles["id"]
    if table.only_items or (table.shape[1] <= len(q.values) and not table.names):
        return None
    items = {key(item) for item in q.items or ()}
    if (place := table.first([name for name in ID_COLUMNS if name not in items])) is not None:
        return place
    if table.index is not None or 0 in table.roles.values() or table.keys[0] in items:
        return None
    start = table.column(0, slice(1000)).tolist()
    return 0 if len(set(start)) == len(start) > 3 and not table.is_binary(0) else None


def item_columns(
    table: Table, q: QMatrix, id_place: int | None, notes: list[str]
) -> tuple[list[int | None], tuple[str, ...]]:
    """Each item's place and name, in the Q-matrix's order: by name if both sides have names, else by position.

    An item with no column has the place None. One whose column is ignored has that column's place.
    """
    taken = {id_place, *table.roles.values(), *table.ignored}
    free = [place for place in range(table.shape[1]) if place not in taken]
    if table.names and q.items:
        found = _by_name(table, q, q.items, free)
        _account_for_other_columns(table, q, [place for place in found if place is not None], free, notes)
        return found, q.items
    places = _with_ignored_items(table, q, free, notes)
    places = places or (free if len(free) == len(q.values) else _by_position(table, q, free, notes))
    if table.names or q.items:
        unnamed = q.source if table.names else table.source
        notes.append(f"Items were matched by position, as there are no item names in {unnamed}.")
    if not table.names:
        return [*places], q.items or tuple(f"item{number}" for number in range(1, len(places) + 1))
    items = tuple(map(table.name, places))
    if repeated := repeats(items):
        raise UserError(f"{table.source}: two columns are called {listed(repeated)}. Rename or remove one.")
    return [*places], items


def series(name: str) -> str:
    """What names that are numbered alike have in common: e7 and e28b are both e#."""
    return re.sub(r"\d+[a-z]?$|\d+", "#", name)


def _by_name(table: Table, q: QMatrix, items: tuple[str, ...], free: list[int]) -> list[int | None]:
    """An item may lack a column, as in a short form, unless another column could be that item under a wrong name."""
    wanted = {key(item): item for item in items}
    found = {table.keys[place]: place for place in [*table.ignored, *free]}
    if len(found) < table.shape[1] and (twice := repeats([table.name(at) for at in free if table.keys[at] in wanted])):
        raise UserError(f"{table.source}: item {listed(twice)} has two columns. Rename or remove one.")
    places = [found.get(name) for name in wanted]
    if not (absent := [item for name, item in wanted.items() if name not in found]):
        return places
    if busy := [item for item in absent if key(item) in table.keys]:
        raise UserError(f"{table.source}: column {busy[0]} is an item of {q.source}, so it cannot be the group or id.")
    others = [place for place in free if table.keys[place] not in wanted]
    if present := [place for place in places if place is not None]:
        lacking, first, last = {series(key(item)) for item in absent}, min(present), max(present)
        suspects = [
            table.name(at)
            for at in others
            if table.keys[at] not in BACKGROUND_COLUMNS
            and (table.is_binary(at) or series(table.keys[at]) in lacking or (table.keys[at] and first < at < last))
        ]
        if not suspects:
            return places
        cure = (
            f"If {suspects[0]} is one of those items, give it the same name on both sides. "
            f"If not, {table.how_to_leave_out(suspects[0])}."
        )
    elif {key(name) for name in q.attributes} <= set(table.keys) and not table.has_fit:
        cure = "The Q-matrix has the items in its columns. Transpose it, so that each item has a row."
    else:
        cure = table.how_to_find_items()
    raise UserError(
        f"{table.source} has no column for {listed(absent)}, which {q.source} lists as an item. "
        + (f"Its other columns are {listed(map(table.name, others))}. " if others else "")
        + cure
        + table.if_garbled()
    )


def _account_for_other_columns(table: Table, q: QMatrix, places: list[int], free: list[int], notes: list[str]) -> None:
    """A column of 0 and 1 is taken for an item that the Q-matrix lacks if it is named like one or stands among them."""
    others = [place for place in sorted(set(free) - set(places)) if table.keys[place] not in BACKGROUND_COLUMNS]
    if not (binary := [place for place in others if table.is_binary(place)]):
        return
    if lacking := [place for place in binary if table.only_items or _is_like_items(table, place, places)]:
        cure = "To score the other items," if table.has_fit else "Add the row, or"
        raise UserError(
            f"{table.source}: {listed(map(table.name, lacking))} looks like an item, but {q.source} has no "
            f"row for it. {cure} {table.how_to_leave_out(table.name(lacking[0]))}."
        )
    notes.append(
        f"{table.source}: left out column {listed(map(table.name, binary))}, "
        f"which holds 0 and 1 but has no row in {q.source}."
    )


def _is_like_items(table: Table, place: int, items: list[int]) -> bool:
    """Whether a column stands among the items, or is named like them."""
    is_named_so = table.keys[place] and series(table.keys[place]) in {series(table.keys[at]) for at in items}
    return bool(is_named_so) or min(items) < place < max(items)


def _with_ignored_items(table: Table, q: QMatrix, free: list[int], notes: list[str]) -> list[int]:
    """The items' places, if the free columns are as many as the items only because another replaces an ignored item."""
    if len(free) != len(q.values) or not table.ignored:
        return []
    for name in {series(table.keys[at]) for at in table.ignored} - {""}:
        places = sorted(at for at in {*free, *table.ignored} if series(table.keys[at]) == name)
        if len(places) == len(q.values):
            others = listed(table.name(at) for at in free if at not in places)
            notes.append(f"{table.source}: column {others} was not taken for an item.")
            return places
    has_words = any(np.isinf(table.column_numbers(at)).all() for at in free)
    return _by_position(table, q, free, notes) if has_words else []


def _by_position(table: Table, q: QMatrix, free: list[int], notes: list[str]) -> list[int]:
    """The items' places, when there are not just as many free columns as items. An ignored item keeps its place."""
    places = [place for place in free if table.is_binary(place)]
    if len(places) > len(q.values):
        places = [place for place in places if table.keys[place] not in BACKGROUND_COLUMNS]

    def may_be_an_item(place: int) -> bool:
        """If an item with a bad cell were left out, every later item would get its neighbour's attributes."""
        scores = table.column_scores(place, slice(1000))
        return places[0] < place < places[-1] or 4 * np.isin(scores, (0, 1)).sum() > (scores != MISSING).sum()

    if places and len(places) < len(q.values):
        places = [place for place in places if table.keys[place] not in BACKGROUND_COLUMNS] or places
        ignored = [at for at in set(table.ignored) if table.keys[at] not in BACKGROUND_COLUMNS]
        ignored = [at for at in ignored if may_be_an_item(at) or _is_like_items(table, at, places)]
        empty = [at for at in free if table.column_scores(at).max() == MISSING]
        scored = [at for at in free if table.keys[at] and _is_like_items(table, at, places)]  # such as partial credit
        places = sorted({*places, *ignored, *scored, *(at for at in empty if _is_like_items(table, at, places))})
    others = [place for place in free if place not in places]
    if len(places) != len(q.values) or any(
        may_be_an_item(at) for at in others if table.keys[at] not in BACKGROUND_COLUMNS
    ):
        binary = sum(map(table.is_binary, free))
        of_which = f", {binary} of them with only 0, 1 and missing cells" if binary < len(free) else ""
        raise UserError(
            f"{table.source} has {counted(len(free), 'column')}{of_which}, but {q.source} has "
            f"{counted(len(q.values), 'row')}. Without names on both sides, items are matched by position: "
            f"name the items on both sides, or give one column of responses for each row of {q.source}."
        )
    if others:
        notes.append(f"{table.source}: column {listed(map(table.name, others))} was not taken for an item.")
    return places
