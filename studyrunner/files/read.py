"""Response files and Q-matrices, as people save them, into checked data.

Every file takes one path. `formats.read_table` has the reader of its format make a `FileTable`. `q_layouts` and
`responses` turn it into the usual layout, and `cdm.data.check` then treats the table as it treats a data frame.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from studyrunner.cdm import frames
from studyrunner.cdm.data import Data, check, check_new
from studyrunner.cdm.frames import MISSING
from studyrunner.cdm.persons import Declared
from studyrunner.cdm.scales import Steps
from studyrunner.errors import UserError
from studyrunner.files import q_layouts
from studyrunner.files.formats import read_table
from studyrunner.files.layout import Hints
from studyrunner.files.responses import Options, ResponseFile, open_responses
from studyrunner.files.table import FileTable
from studyrunner.phrases import counted

__all__ = ["describe", "read", "read_new", "read_table"]


def read(
    responses: str | PathLike[str],
    q: str | PathLike[str],
    *,
    group: str | None = None,
    reference: Any = None,
    missing: Collection[Any] = (),
    wrong: Collection[Any] = (),
    key: str | PathLike[str] | None = None,
    id: str | None = None,
    ignore: Collection[str] = (),
    long: Sequence[str] = (),
    attempt: str | None = None,
    sheet: str | None = None,
    q_sheet: str | None = None,
    key_sheet: str | None = None,
    encoding: str | None = None,
    **declared: Unpack[Declared],
) -> Data:
    """Read a file of responses and its Q-matrix as data that every function of `cdm` takes.

    Parameters
    ----------
    responses : str or path
        A text file, a workbook, or a file of SPSS, Stata or Parquet, with a row for each person or for each answer.
    q : str or path
        The Q-matrix, in any of those formats, with a row for each item and a column for each attribute. It may also
        be transposed, have no separator, or list each item's skills.
    group : str, optional
        The column that holds each person's group.
    reference : optional
        The reference group. By default it is the group called `reference`, or else the first in sorted order or among
        a categorical's levels.
    missing : collection, optional
        Codes for no answer, group, covariate or weight, besides an empty cell, `NA`, `N/A`, `NaN` and `.`.
    wrong : collection, optional
        Codes that count as a wrong answer, such as that of an omitted item. In SPSS and Stata files, also their labels.
    key : str or path, optional
        A table with the columns `item` and `key`, which scores raw answers. Several right answers are written `A|C`.
    id : str, optional
        The column of persons' ids. By default it is a column with a name such as `id`, or a first column that never
        repeats.
    ignore : collection of str, optional
        Columns and items to leave out.
    long : sequence of three str, optional
        The columns of the person, the item and the response, in a file with a row for each answer. The usual names,
        such as `person`, `item` and `response`, are recognised without it.
    attempt : {"first", "last"}, optional
        Which row of such a file counts if a person answers an item more than once. By default that is refused.
    sheet, q_sheet, key_sheet : str, optional
        The sheets of the responses, the Q-matrix and the key. They are needed if several of a workbook hold data.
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
    matched by name if both files name them, and otherwise by position. They come out in the Q-matrix's order,
    without those that nobody took.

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
    options = Options(missing, id, ignore, long, sheet, encoding, wrong, key, key_sheet, attempt)
    levels, ignored = declared.get("levels", False), frozenset(map(frames.key, options.ignore))
    hints = Hints(sheet=q_sheet, encoding=encoding, ignore=ignored, sheet_option="--q-sheet")
    q_table = q_layouts.as_matrix(read_table(Path(q), hints), levels)
    readings = [q_table, turned] if (turned := q_layouts.transposed(q_table)) else [q_table]
    names = [name for reading in readings for name in q_layouts.item_labels(reading) or ()]
    file = open_responses(Path(responses), options, names, [each.shape[0] for each in readings], group, declared)
    if turned and _is_transposed(q_table, turned, file):
        q_table = turned
    matrix, ignored_in_q, numbered = q_layouts.q_matrix(q_table, options.ignore, file.table.names or (), levels)
    has_steps = declared.get("partial_credit", False) or matrix.by_step is not None
    items = list(dict.fromkeys(q_layouts.item_labels(q_table) or ())) if matrix.items else []
    if file.long and not items:
        raise UserError(f"{matrix.source} has no item names, which a long file needs. Add them as its first column.")
    table = file.by_person(items or len(matrix.values), has_steps, ignored_in_q)
    if numbered and not file.long and table.names and not set(matrix.items or ()) <= set(table.keys):
        matrix = replace(matrix, items=None)
    return check(table, matrix, reference=reference, fay=declared.get("fay"), partial_credit=has_steps)


def _is_transposed(q_table: FileTable, turned: FileTable, file: ResponseFile) -> bool:
    """Whether the responses have the Q-matrix's columns for items: by their names, or else by their number."""
    as_given, as_turned = (
        len(file.names.intersection(map(frames.key, q_layouts.item_labels(reading) or ())))
        for reading in (q_table, turned)
    )
    return as_turned > as_given if as_given or as_turned else not file.has_items(q_table.shape[0])


def read_new(
    responses: str | PathLike[str],
    q: np.ndarray,
    items: Sequence[str],
    attributes: Sequence[str],
    steps: Steps | None = None,
    **options: Any,
) -> Data:
    """Read a file of new persons' responses to the items of a fit. It takes the `Options` that `read` does."""
    names = steps.items if steps else items
    file = open_responses(Path(responses), Options(**options), names, [len(names)])
    table = replace(file, table=replace(file.table, has_fit=True)).by_person(names, bool(steps))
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
