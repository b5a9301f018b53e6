"""Response files and Q-matrices, as people save them, into checked data."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data, cells, check, check_new
from studyrunner.cdm.data.qmatrix import check_q
from studyrunner.cdm.data.table import Table
from studyrunner.errors import UserError
from studyrunner.files import binary, delimited
from studyrunner.files import long as long_form
from studyrunner.files.layout import Hints


def read(
    responses: str | PathLike[str],
    q: str | PathLike[str],
    *,
    group: str | None = None,
    reference: Any = None,
    missing: Collection[Any] = (),
    id: str | None = None,
    ignore: Collection[str] = (),
    long: Sequence[str] = (),
    sheet: str | None = None,
    q_sheet: str | None = None,
) -> Data:
    """Two files as data that every function of `cdm` takes.

    `group` and `id` name columns, and `long` those of the person, the item and the response. `missing` holds further
    codes for no answer, and `ignore` columns or items to leave out. The sheets are those of Excel workbooks.
    """
    missing, ignore = _several(missing), _several(ignore)
    matrix = check_q(table(Path(q), Hints(sheet=q_sheet)), {cells.key(name) for name in ignore})
    found, groups = _responses(Path(responses), matrix.items or (), group, missing, id, ignore, long, sheet)
    id = None if found.only_items else id
    return check(found, matrix, groups, reference=reference, missing=missing, id=id, ignore=ignore)


def read_new(
    responses: str | PathLike[str],
    q: np.ndarray,
    items: Sequence[str],
    attributes: Sequence[str],
    *,
    missing: Collection[Any] = (),
    id: str | None = None,
    ignore: Collection[str] = (),
    long: Sequence[str] = (),
    sheet: str | None = None,
) -> Data:
    """A file of new persons' responses to the items of a fit."""
    found, _ = _responses(Path(responses), items, None, missing, id, ignore, long, sheet)
    return check_new(found, q, items, attributes, missing=missing, id=None if found.only_items else id, ignore=ignore)


def describe(data: Data) -> str:
    """What was read, in a sentence or two."""
    persons, items = data.responses.shape
    sizes = [
        cells.counted(*pair) for pair in ((persons, "person"), (items, "item"), (len(data.attributes), "attribute"))
    ]
    blank = int(np.count_nonzero(data.responses < 0))
    text = ", ".join(sizes) + (f"; {blank:,} of {persons * items:,} responses are missing." if blank else ".")
    if data.group is not None:
        counts = np.bincount(data.group[data.group >= 0])
        groups = [f"{name} ({count:,})" for name, count in zip(data.groups, counts, strict=True)]
        text += f" Groups: {', '.join(groups)}; the first is the reference."
    return text


def table(path: Path, hints: Hints) -> Table:
    reader = binary.READERS.get(path.suffix.lower(), delimited.read)
    if hints.sheet is not None and reader is not binary.excel:
        raise UserError(f"{path} is not an Excel workbook, so it has no sheet {hints.sheet!r}. Leave the option out.")
    return _without_empty_rows(reader(path, hints))


def _several(given: Any) -> Collection[Any]:
    """One code or name given alone, which as text would be taken letter by letter."""
    return [given] if np.isscalar(given) else given


def _empty_rows(found: Table) -> np.ndarray:
    """Each column rules out the rows that it fills, so the first leaves few to look at."""
    rows, width = found.shape
    empty = np.arange(rows if found.index is None else 0)
    for place in range(width):
        column = found.column(place) if len(empty) == rows else found.column(place)[empty]
        if column.dtype.kind == "S":
            may_be_blank = column.view(np.uint8)[:: column.itemsize] <= ord(" ")  # by the first byte
            empty, column = empty[may_be_blank], column[may_be_blank]
        distinct, places = cells.factorize(column)
        empty = empty[np.array([not cells.label(value) for value in distinct], dtype=bool)[places]]
    return empty


def _without_empty_rows(found: Table) -> Table:
    """Spreadsheets save such rows. With no ids one may be a silent person, so the rest keep their numbers."""
    (rows, width), empty = found.shape, _empty_rows(found)
    if not len(empty):
        return found
    kept = np.delete(np.arange(rows), empty)
    note = f"{found.source}: skipped {cells.counted(len(empty), 'empty row')} (first at {found.row(empty[0])})."
    return replace(
        found,
        values=[found.column(place)[kept] for place in range(width)],
        row=lambda row: found.row(kept[row]),
        notes=(*found.notes, note),
        numbers=kept + 1,
    )


def _responses(
    path: Path,
    items: Sequence[str],
    group: str | None,
    missing: Collection[Any],
    id: str | None,
    ignore: Collection[str],
    long: Sequence[str],
    sheet: str | None,
) -> tuple[Table, Any]:
    """A table with a row for each person, and the groups: a column's name, or a value for each person."""
    if long and len({cells.key(name) for name in long}) != 3:
        raise UserError("--long takes three different columns, in this order: PERSON,ITEM,RESPONSE.")
    codes = {cells.meaning(code) for code in missing}
    names = {cells.key(name) for name in (*items, *long)}.union(*long_form.USUAL)
    numbered = bool(long) and all(name.isdecimal() for name in long)
    found = table(path, Hints(() if numbered else names, codes, not numbered, sheet))
    if places := long_form.roles(found, long, id):
        return long_form.widen(found, places, group, codes, {cells.key(name) for name in ignore})
    return found, group
