"""Answers with no separator, such as 010110, as optical scanners and older programs write them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from studyrunner.cdm.frames import ID_COLUMNS, factorize, key
from studyrunner.cdm.matching import series
from studyrunner.errors import UserError
from studyrunner.files.layout import SAMPLE, Hints
from studyrunner.files.table import Column, FileTable
from studyrunner.phrases import listed

LOST_ZEROS = "A spreadsheet drops leading zeros unless the column is formatted as text."


def run_columns(table: FileTable, count: int, hints: Hints) -> list[int]:
    """The places of the columns that could hold each person's answers to that many items."""
    hints, taken = replace(hints, item_counts=[count]), {*table.roles.values()}
    free = [at for at, name in enumerate(table.keys) if at not in taken and name not in (*ID_COLUMNS, *hints.ignore)]
    if len(free) >= count:
        return []
    return [at for at in free if any(hints.is_run_of_answers(key(cell)) for cell in table.column(at, slice(SAMPLE)))]


def rival_order(items: Sequence[str], in_key: Sequence[str]) -> tuple[str, list[str]] | None:
    """Another order that answers with no names could be in, and whose it is: the key's, or that of the numbers."""
    by_key = {key(item): item for item in items}
    keyed = [by_key[key(item)] for item in in_key if key(item) in by_key]
    if keyed != [item for item in items if item in keyed]:
        reordered = iter(keyed)
        return "the key's", [next(reordered) if item in keyed else item for item in items]
    if len(set(map(series, by_key))) == 1:
        numbered = sorted(items, key=lambda item: [int(number) for number in re.findall(r"\d+", item)])
        if numbered != list(items):
            return "that of their numbers", numbered
    return None


def _order(table: FileTable, place: int, items: Sequence[str], in_key: Sequence[str]) -> Sequence[str]:
    """The items in the order of that column's characters: as its heading lists them, or else as everything agrees."""
    by_key, parts = {key(item): item for item in items}, [part.strip() for part in table.keys[place].split("+")]
    if by_key.keys() & parts:
        if sorted(parts) != sorted(by_key):
            raise UserError(
                f"{table.source}: the heading of the answers must name each item once, in the order of the "
                f"characters, as in {'+'.join(items)}."
            )
        return [by_key[part] for part in parts]
    if rival := rival_order(items, in_key):
        raise UserError(
            f"{table.source}: column {table.name(place)} has a character for each item, but their order is not known. "
            f"The items are listed as {'+'.join(items)}, and another order is {rival[0]}, {'+'.join(rival[1])}. "
            f"{'Head that column' if table.names else 'Add a header, and head that column'} with the items in the "
            "order of its characters, joined by + as they are here."
        )
    return items


def separated(table: FileTable, items: Sequence[str], hints: Hints, in_key: Sequence[str] = ()) -> FileTable:
    """The table with a column for each item after its own, if one column holds the answers to them all."""
    if {key(item) for item in items} & set(table.keys) or not (places := run_columns(table, len(items), hints)):
        return table
    if len(places) > 1:
        raise UserError(
            f"{table.source}: columns {listed(map(table.name, places))} could each hold the answers to {len(items)} "
            "items. Name the column of ids (--id COLUMN), and leave out any other (--ignore COLUMN)."
        )
    runs, rows = factorize(table.column(place := places[0]).tolist())
    if (is_uneven := np.array([len(run) not in (0, len(items)) for run in runs])[rows]).any():
        raise UserError(
            f"{table.first_marked(is_uneven, places)} does not have a character for each of the {len(items)} items. "
            f"Write every answer, with a dot for a missing one. {LOST_ZEROS}"
        )
    items, columns = _order(table, place, items, in_key), []
    for characters in zip(*(run or "." * len(items) for run in runs), strict=True):
        values, codes = factorize(list(characters))
        columns.append(Column(values, codes.astype(np.int32).take(rows)))
    own, names = list(table.values), list(table.names or [""] * table.shape[1])
    own[place], names[place] = Column([""], np.zeros(len(rows), np.int32)), ""
    order = listed(items) + (f", ending with {items[-1]}" if listed(items) != ", ".join(items) else "")
    note = f"{table.source}: column {table.name(place)} was read as a character for each item, in the order {order}."
    return replace(table, names=(*names, *items), values=own + columns, ignored=[place], notes=(*table.notes, note))
