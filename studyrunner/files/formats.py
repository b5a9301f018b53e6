"""The table in a file of any format."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from studyrunner.errors import UserError
from studyrunner.files import binary, delimited
from studyrunner.files.layout import Hints, empty_rows
from studyrunner.files.table import FileTable
from studyrunner.phrases import counted


def read_table(path: Path, hints: Hints) -> FileTable:
    """The table in a file of any format, without its empty rows."""
    reader = binary.READERS.get(path.suffix.lower(), delimited.read)
    if hints.sheet is not None and reader is not binary.workbook:
        raise UserError(f"{path} is not a workbook, so it has no sheet {hints.sheet!r}. Leave the option out.")
    table = replace(reader(path, hints), missing={*hints.missing} - {0, 1}, wrong=hints.wrong)
    if table.index is not None or not table.values or not len(empty := empty_rows(table.values)):
        return table
    # In a file with no ids an empty row may be a person who gave no answers, so the others keep their numbers.
    kept = np.delete(np.arange(table.shape[0]), empty)
    note = f"{table.source}: skipped {counted(len(empty), 'empty row')} (first at {table.row(empty[0])})."
    numbers = kept + 1 if table.numbers is None else table.numbers[kept]
    return replace(table.take(kept), notes=(*table.notes, note), numbers=numbers)
