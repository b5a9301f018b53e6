"""Response files and Q-matrices, as people save them, into checked data.

Every file takes one path. `read_table` has the reader of its format make a `FileTable`. `_responses` marks the columns
that the options name, and widens a long file. `cdm.data.check` then treats the table as it treats a data frame.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from studyrunner.cdm.data import Data, check, check_new
from studyrunner.cdm.frames import MISSING, QMatrix, counts_rows, key, q_columns
from studyrunner.cdm.persons import Declared, given_columns, with_roles
from studyrunner.cdm.q_table import MAX_ITEMS, check_q
from studyrunner.cdm.scales import Steps
from studyrunner.errors import UserError
from studyrunner.files import binary, delimited
from studyrunner.files.layout import Hints, empty_rows
from studyrunner.files.long import USUAL_NAMES, long_columns, widen
from studyrunner.files.table import FileTable, meaning
from studyrunner.files.user_missing import user_missing_notes
from studyrunner.phrases import counted


@dataclass
class Options:
    """How to read a file of responses. `read` explains each."""

    missing: Collection[Any] = ()
    id: str | None = None
    ignore: Collection[str] = ()
    long: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    wrong: Collection[Any] = ()

    def __post_init__(self) -> None:
        # One code or name may be given alone, and as text it would be taken letter by letter.
        self.missing = [self.missing] if np.isscalar(self.missing) else self.missing
        self.wrong = [self.wrong] if np.isscalar(self.wrong) else self.wrong
        self.ignore = [self.ignore] if isinstance(self.ignore, str) else self.ignore
        if {meaning(code) for code in self.missing} & {0, 1}:
            raise UserError("0 and 1 are responses, and cannot stand for a missing one. Recode the missing cells.")
        if both := [code for code in self.wrong if meaning(code) in map(meaning, self.missing)]:
            raise UserError(f"The code {both[0]} is given to both --missing and --wrong. Choose one.")
        if self.long and len({key(name) for name in self.long}) != 3:
            raise UserError("--long takes three different columns, in this order: PERSON,ITEM,RESPONSE.")


def read(
    responses: str | PathLike[str],
    q: str | PathLike[str],
    *,
    group: str | None = None,
    reference: Any = None,
    missing: Collection[Any] = (),
    wrong: Collection[Any] = (),
    id: str | None = None,
    ignore: Collection[str] = (),
    long: Sequence[str] = (),
    sheet: str | None = None,
    q_sheet: str | None = None,
    encoding: str | None = None,
    **declared: Unpack[Declared],
) -> Data:
    """Read a file of responses and its Q-matrix as data that every function of `cdm` takes.

    Parameters
    ----------
    responses : str or path
        A text file, a workbook, or a file of SPSS, Stata or Parquet, with a row for each person or for each answer.
    q : str or path
        The Q-matrix, in any of those formats, with a row for each item and a column for each attribute.
    group : str, optional
        The column that holds each person's group.
    reference : optional
        The reference group. By default it is the group called `reference`, or else the first in sorted order.
    missing : collection, optional
        Codes for no answer, group, covariate or weight, besides an empty cell, `NA`, `N/A`, `NaN` and `.`.
    wrong : collection, optional
        Codes that count as a wrong answer, such as that of an omitted item. In SPSS and Stata files, also their labels.
    id : str, optional
        The column of persons' ids. By default it is a column with a name such as `id`, or a first column that never
        repeats.
    ignore : collection of str, optional
        Columns and items to leave out.
    long : sequence of three str, optional
        The columns of the person, the item and the response, in a file with a row for each answer. The usual names,
        such as `person`, `item` and `response`, are recognised without it.
    sheet, q_sheet : str, optional
        The sheets of the responses and of the Q-matrix. They are needed if several sheets of a workbook hold data.
    encoding : str, optional
        The encoding of both text files, such as `cp1252`. By default it is detected. A byte-order mark overrules it.
    **declared
        `weight`, `count`, `cluster`, `jackknife`, `replicate_weights`, `fay`, `covariate`, `occasion`, `partial_credit`
        and `levels`, as for `cdm.fit`, with columns given by name.

    Returns
    -------
    Data
        `responses` is (persons, items), with -1 for a missing answer, and `q` is (items, attributes). `items`,
        `attributes`, `ids` and `groups` hold the names, and `notes` says what was skipped or assumed.

    Raises
    ------
    UserError
        If a file cannot be used. The message names the line or cell, the cause and the cure.

    Notes
    -----
    A column is given by its name, whatever the case or padding, or by its number from 1, such as `"2"`. Items are
    matched by name if both files name them, and otherwise by position. They come out in the Q-matrix's order.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     responses, q = Path(folder, "responses.csv"), Path(folder, "q.csv")
    ...     _ = responses.write_text("id;sum;product\\n007;1;9\\n008;0;1\\n009;1;0\\n")
    ...     _ = q.write_text("item,add,multiply\\nsum,1,0\\nproduct,0,1\\n")
    ...     data = read(responses, q, missing=[9])
    >>> data.ids.tolist(), data.responses.tolist()
    (['007', '008', '009'], [[1, -1], [0, 1], [1, 0]])
    """
    options = Options(missing, id, ignore, long, sheet, encoding, wrong)
    q_table = read_table(
        Path(q), Hints(sheet=q_sheet, encoding=encoding, ignore=set(map(key, options.ignore)), sheet_option="--q-sheet")
    )
    matrix, ignored_in_q, numbered = _q_matrix(
        q_table, {key(name) for name in options.ignore}, declared.get("levels", False)
    )
    has_steps = declared.get("partial_credit", False) or matrix.by_step is not None
    table = _responses(Path(responses), matrix.items or (), options, has_steps, ignored_in_q, group, declared)
    if numbered and table.names and not set(matrix.items or ()) <= set(table.keys):
        matrix = replace(matrix, items=None)
    if table.only_items and not matrix.items:
        raise UserError(f"{matrix.source} has no item names, which a long file needs. Add them as its first column.")
    return check(table, matrix, reference=reference, fay=declared.get("fay"), partial_credit=has_steps)


def read_new(
    responses: str | PathLike[str],
    q: np.ndarray,
    items: Sequence[str],
    attributes: Sequence[str],
    steps: Steps | None = None,
    **options: Any,
) -> Data:
    """Read a file of new persons' responses to the items of a fit. It takes the `Options` that `read` does."""
    table = _responses(Path(responses), steps.items if steps else items, Options(**options), bool(steps))
    return check_new(table, q, items, attributes, steps)


def describe(data: Data) -> str:
    """What was read, in a sentence or two."""
    scores = data.steps.scores(data.responses) if data.steps else data.responses
    (persons, items), attributes = scores.shape, data.levels.attributes if data.levels else data.attributes
    text = f"{counted(persons, 'person')}, {counted(items, 'item')}, {counted(len(attributes), 'attribute')}"
    blank = int(np.count_nonzero(scores == MISSING))
    text += f"; {blank:,} of {persons * items:,} responses are missing." if blank else "."
    if data.survey:
        text += f" The design has {data.survey.describe()}."
    if data.group is not None:
        counts = np.bincount(data.group[data.group != MISSING])
        groups = [f"{name} ({count:,})" for name, count in zip(data.groups, counts, strict=True)]
        text += f" Groups: {', '.join(groups)}; the first is the reference."
    return text


def read_table(path: Path, hints: Hints) -> FileTable:
    """The table in a file of any format, without its empty rows."""
    reader = binary.READERS.get(path.suffix.lower(), delimited.read)
    if hints.sheet is not None and reader is not binary.workbook:
        raise UserError(f"{path} is not a workbook, so it has no sheet {hints.sheet!r}. Leave the option out.")
    table = replace(reader(path, hints), missing=hints.missing, wrong=hints.wrong)
    if table.index is not None or not table.values or not len(empty := empty_rows(table.values)):
        return table
    # In a file with no ids an empty row may be a person who gave no answers, so the others keep their numbers.
    kept = np.delete(np.arange(table.shape[0]), empty)
    note = f"{table.source}: skipped {counted(len(empty), 'empty row')} (first at {table.row(empty[0])})."
    numbers = kept + 1 if table.numbers is None else table.numbers[kept]
    return replace(table.take(kept), notes=(*table.notes, note), numbers=numbers)


def _q_matrix(table: FileTable, ignore: set[str], levels: bool) -> tuple[QMatrix, set[str], bool]:
    """The Q-matrix, the keys in `ignore` that it had, and whether its item names may be mere row numbers."""
    if not all(table.shape) or table.shape[0] > MAX_ITEMS:
        return check_q(table), set(), False
    unused = (table.scores(range(table.shape[1])) == MISSING).all(axis=0)
    ignored = [place for place, name in enumerate(table.keys) if name in ignore or (not name and unused[place])]
    table = replace(table, ignored=ignored)
    place, attributes, descriptions = q_columns(table)
    labels = table.index if place is None else table.column(place)
    items = [] if labels is None else [key(name) for name in labels.tolist()]
    numbered = place is not None and not table.keys[place] and counts_rows(items)  # as R and pandas write them
    if ignore.intersection(items):
        # With a row gone, a column that counted the rows would no longer be known as one.
        ignored = [place for place in range(table.shape[1]) if place not in attributes + descriptions]
        table = replace(table, index=labels, ignored=ignored).take(np.flatnonzero(~np.isin(items, list(ignore))))
    return check_q(table, levels=levels), ignore.intersection([*table.keys, *items]), numbered


def _responses(
    path: Path,
    items: Sequence[str],
    options: Options,
    has_steps: bool,
    ignored_in_q: Collection[str] = (),
    group: str | None = None,
    declared: Declared | None = None,
) -> FileTable:
    """A table with a row for each person. The columns about persons have their roles."""
    by_number = bool(options.long) and all(name.isdecimal() for name in options.long)
    names = () if by_number else {key(name) for name in (*items, *options.long)}.union(*USUAL_NAMES)
    codes = {meaning(code) for code in options.missing}
    table = read_table(
        path,
        Hints(
            names,
            codes,
            not by_number,
            options.sheet,
            options.encoding,
            set(map(meaning, options.wrong)),
            set(map(key, options.ignore)),
        ),
    )
    table = with_roles(table, given_columns(table, group, declared or {}))
    places, wanted = long_columns(table, options.long, options.id), set(map(key, items))
    answers = [at for at, name in enumerate(table.keys) if name in wanted or not (wanted or at in table.roles.values())]
    table = replace(table, notes=(*table.notes, *user_missing_notes(table, places[2:] if places else answers)))
    if places:
        table = widen(table, places, {key(name) for name in options.ignore}, has_steps)
    elif options.id is not None:
        table = replace(table, roles={**table.roles, "id": table.find(options.id)})

    ignored, notes = [], list(table.notes)
    for name in options.ignore:
        if key(name) in table.keys or (not table.names and (key(name).isdecimal() or key(name) not in ignored_in_q)):
            ignored.append(table.find(name))
        elif key(name) not in ignored_in_q:
            notes.append(f"--ignore {name} left nothing out. Check the name.")
    return replace(table, ignored=ignored, notes=tuple(notes))
