"""Answers with no separator, such as 010110, as optical scanners and older programs write them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from studyrunner.cdm.frames import ID_COLUMNS, factorize, key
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


def separated(table: FileTable, items: Sequence[str], hints: Hints) -> FileTable:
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
    columns = []
    for characters in zip(*(run or "." * len(items) for run in runs), strict=True):
        values, codes = factorize(list(characters))
        columns.append(Column(values, codes.astype(np.int32).take(rows)))
    own, names = list(table.values), list(table.names or [""] * table.shape[1])
    own[place], names[place] = Column([""], np.zeros(len(rows), np.int32)), ""
    note = f"{table.source}: column {table.name(place)} was read as a character for each item, in the items' order."
    return replace(table, names=(*names, *items), values=own + columns, ignored=[place], notes=(*table.notes, note))
