"""Rows that are no person's: a key, a second header or the items' statistics.

Any text can be a wrong answer, so among raw answers such a row would be scored like the others.
"""

import re
from collections.abc import Collection

import numpy as np

from studyrunner.cdm.frames import key
from studyrunner.errors import UserError
from studyrunner.files.answer_key import AnswerKey
from studyrunner.files.table import NUMBER, FileTable, meaning
from studyrunner.phrases import listed

KEY_LABEL = re.compile(r"((answer|scoring)[ _]?)?key|((correct|right)[ _])?answers?|correct|solutions?")
SUMMARY_LABEL = re.compile(r"(class )?(total|sum|mean|average)|(%|percent|number) ?(right|correct)|facility")
EDGE = 3  # rows at the top and at the bottom, where a file that is scored already may hold a key


def refuse_stray_rows(table: FileTable, answer_key: AnswerKey | None, items: Collection[str]) -> None:
    """`items` are the keys of the Q-matrix's items."""
    if answer_key is None:
        rows = np.arange(table.shape[0])
        edges = table.take(np.union1d(rows[:EDGE], rows[-EDGE:]))
        _refuse_labelled(edges, [at for at, name in enumerate(table.keys) if name not in items], [KEY_LABEL])
        return
    places = [at for at, name in enumerate(table.keys) if name in answer_key.right]
    _refuse_headers(table, places, {*items, *answer_key.right}, answer_key)
    _refuse_labelled(table, [at for at in range(table.shape[1]) if at not in places], [KEY_LABEL, SUMMARY_LABEL])
    if all(isinstance(answer, str) and answer.isalpha() for answer in answer_key.answers):
        _refuse_statistics(table, places)


def _is_number(cell: object) -> bool:
    return bool(NUMBER.fullmatch(key(cell).rstrip("% ")))


def _cells(table: FileTable, row: int, places: list[int]) -> list[str]:
    return [cell for at in places if (cell := table.column(at, slice(row, row + 1))[0])]


def _refuse_headers(table: FileTable, places: list[int], items: set[str], answer_key: AnswerKey) -> None:
    """Items may be called 1, 2 or a, b, as answers are. But a header repeats no name, and its numbers rise."""
    counts = sum(table.values[at].each(lambda cell: key(cell) in items, np.int32) for at in places)
    answers = answer_key.answers
    for row in np.flatnonzero(2 * counts > len(places)).tolist():
        cells = _cells(table, row, places)
        names = [meaning(cell) for cell in cells if key(cell) in items]
        numbers = [name for name in names if not isinstance(name, str)]
        if len(set(names)) == len(names) and len(set(names) - answers) > 1 and numbers == sorted(numbers):
            raise UserError(
                f"{table.source}, {table.row(row)} holds names of items ({listed(cells)}), as a second header does. "
                "Keep one header, with a column for each item of any booklet. Put each answer under its own item, "
                "and leave the other cells empty."
            )


def _refuse_labelled(table: FileTable, places: list[int], labels: list[re.Pattern[str]]) -> None:
    """The label must be the row's only word about a person, and must not recur as a category such as `average` does."""

    def is_label(cell: object) -> bool:
        return any(label.fullmatch(key(cell).rstrip(": ")) for label in labels)

    for place in places:
        rows = np.flatnonzero(table.values[place].each(is_label, bool)).tolist()
        for row in rows if len(rows) <= EDGE else ():
            cells = [cell for cell in _cells(table, row, places) if not _is_number(cell)]
            if all(map(is_label, cells)):
                raise UserError(
                    f"{table.source}, {table.row(row)} is labelled {cells[0]!r}, so it does not seem to be a person's. "
                    "Remove it, and any other row of keys or totals. If it is a person's, change that label."
                )


def _refuse_statistics(table: FileTable, places: list[int]) -> None:
    """Among letters, a row of codes for no answer has one or two different numbers, and a row of statistics more."""
    counts = sum(table.values[at].each(_is_number, np.int32) for at in places)
    rows = np.flatnonzero(2 * counts > len(places)).tolist()
    for row in rows if 2 * len(rows) < table.shape[0] else ():
        cells = _cells(table, row, places)
        if len({meaning(cell) for cell in cells if _is_number(cell)} - {*table.missing, *table.wrong}) > 2:
            raise UserError(
                f"{table.source}, {table.row(row)} holds numbers ({listed(cells)}) where the answers are letters. "
                f"Remove the row if it is not a person's. If a number stands for no answer, "
                f"{table.how_to_mark_missing()}."
            )
