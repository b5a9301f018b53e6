"""Q-matrices as they are published, turned into a row for each item and a column for each attribute."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from studyrunner.cdm.frames import ITEM_COLUMNS, MISSING, QMatrix, counts_rows, factorize, key, q_columns
from studyrunner.cdm.matching import series
from studyrunner.cdm.q_table import MAX_ATTRIBUTES, MAX_ITEMS, check_q
from studyrunner.errors import UserError
from studyrunner.files.table import Column, FileTable, score
from studyrunner.files.unseparated import LOST_ZEROS
from studyrunner.phrases import counted, listed

SKILL_COLUMN = re.compile(r"(skill|attribute|kc|concept|knowledge|tag)s?([ _]?(id|code|name|list)s?)?")
ENTRY_COLUMNS = ("value", "q", "entry", "required")


def as_matrix(table: FileTable, levels: bool) -> FileTable:
    """A table with no separator, or of pairs or lists of skills, as a matrix. Any other is left as it is."""
    if not all(table.shape) or table.shape[0] > MAX_ITEMS * MAX_ATTRIBUTES or table.shape[1] > MAX_ATTRIBUTES:
        return table
    filled = [column for column in zip(*table.rows(), strict=True) if any(column)]
    rows = [list(row) for row in zip(*filled, strict=True)]
    return (rows and (_from_runs(table, rows) or _from_skills(table, rows, levels))) or table


def _rebuilt(table: FileTable, names: Sequence[str] | None, rows: Sequence[Sequence[Any]], how: str) -> FileTable:
    columns = [Column(*factorize(list(column))) for column in zip(*rows, strict=True)]
    notes = (*table.notes, f"{table.source} was read {how}.")
    return FileTable(table.source, tuple(names) if names else None, columns, notes=notes)


def _from_runs(table: FileTable, rows: list[list[str]]) -> FileTable | None:
    """Rows such as 0110, perhaps each after its item's name."""
    has_header = not re.fullmatch("[01]+", rows[0][-1])
    body = rows[has_header:]
    runs = [row[-1] for row in body]
    if len(rows[0]) > 2 or not all(re.fullmatch("[01]+", run) for run in runs) or max(map(len, runs), default=0) < 2:
        return None
    if len(set(map(len, runs))) > 1:
        raise UserError(
            f"{table.source}: the rows {min(runs, key=len)} and {max(runs, key=len)} differ in length. "
            f"Give each a digit for every attribute. {LOST_ZEROS}"
        )
    return _rebuilt(table, None, [[*row[:-1], *row[-1]] for row in body], "as a digit for each entry")


def _from_skills(table: FileTable, rows: list[list[str]], levels: bool) -> FileTable | None:
    """A row for each pair of an item and a skill, or a row for each item with a list of its skills."""
    heads = [key(cell) for cell in rows[0]]
    item = next((place for place, head in enumerate(heads) if head in ITEM_COLUMNS), None)
    skill = next((at for at, head in enumerate(heads) if at != (item or 0) and SKILL_COLUMN.fullmatch(head)), None)
    is_named = skill is not None
    if len(rows) < 2 or (len(heads) != 2 and (levels or not is_named)):
        return None
    has_header = is_named or item is not None or series(heads[0]) not in {series(key(row[0])) for row in rows[1:]}
    item, skill, body = item or 0, 1 if skill is None else skill, rows[has_header:]
    binary = [place for place in range(len(heads)) if all(score(row[place], ()) <= 1 for row in body)]
    # Mostly zeros and ones make a column an attribute's, whatever levels or slips it also holds.
    attributes = {at for at in range(len(heads)) if 2 * sum(score(row[at], ()) <= 1 for row in body) >= len(body)}
    entry = next((place for place in binary if heads[place] in ENTRY_COLUMNS), None)
    is_pairs = len({key(row[item]) for row in body}) < len(body)
    is_number = all(row[skill].isdecimal() for row in body)
    if (
        item == skill
        or attributes - {skill, entry, item if is_named else None}
        or item in binary
        or "step" in heads
        or (skill in binary and not (is_pairs and is_named))
    ):
        return None
    if is_number and not is_pairs and (levels or (has_header and not is_named)):
        return None  # one attribute, whose entries are levels or a slip
    needs: dict[str, set[str]] = {}
    items: dict[str, str] = {}
    skills: dict[str, str] = {}
    alone = {key(name) for row in body for name in _skills(row[skill], is_pairs)}
    for row in body:
        items.setdefault(key(row[item]), row[item])
        names = _skills(row[skill], is_pairs) if entry is None or score(row[entry], ()) == 1 else []
        names = [part for name in names for part in _parts(name, alone)]
        skills |= {key(name): name for name in names if key(name) not in skills}
        needs.setdefault(key(row[item]), set()).update(map(key, names))
    order = sorted(skills, key=int) if all(map(str.isdecimal, skills)) else list(skills)
    if len(order) > MAX_ATTRIBUTES:
        raise UserError(
            f"{table.source} lists {len(order):,} skills, and the limit is {MAX_ATTRIBUTES}. "
            "Merge skills, or analyse parts of the test apart."
        )
    matrix = [[name, *(int(each in needs[at]) for each in order)] for at, name in items.items()]
    names = [skills[each] for each in order]
    how = f"as each item's skills, which are {listed(names, MAX_ATTRIBUTES)}"
    first_rows = {key(row[item]): number for number, row in reversed(list(enumerate(body)))}
    lines = [max(0, first_rows[at] + table.shape[0] - len(body)) for at in items]
    return replace(_rebuilt(table, ["item", *names], matrix, how), row=lambda row: table.row(lines[row]))


def _skills(cell: str, is_pair: bool) -> list[str]:
    """The skills in a cell such as `[4, 6, 7]` or `add;carry`. In a pair, a skill's name may hold a comma."""
    inner = re.fullmatch(r"[\[{(](.*)[\]})]", cell)
    text = inner[1] if inner else cell
    separator = r"[,;|\s]" if re.fullmatch(r"[\d,;|\s]*", text) else r"[;|]" if is_pair and not inner else "[,;|]"
    return [name for part in re.split(separator, text) if (name := part.strip(" '\"").rstrip("."))]


def _parts(name: str, alone: Collection[str]) -> list[str]:
    """The skills in `add/carry`, `add + carry` or `add carry`, if other rows show that it joins several.

    A sign may stand in one skill's name, and a space often does. So some part, or for spaces every part, must also
    stand `alone`.
    """
    parts = [part for part in re.split(r"\s*[/+&]\s*", name) if part]
    if len(parts) > 1 and any(key(part) in alone for part in parts):
        return parts
    return name.split() if all(key(word) in alone for word in name.split()) else [name]


def item_labels(table: FileTable) -> list[str] | None:
    """The names of the rows, if they have any."""
    if not all(table.shape) or table.shape[0] > MAX_ITEMS:
        return None
    place = q_columns(table)[0]
    labels = table.index if place is None else table.column(place)
    return None if labels is None else [str(name) for name in labels.tolist()]


def transposed(table: FileTable) -> FileTable | None:
    """The table turned over, if it has more attributes than items, as a Q-matrix with items in its columns has."""
    if not 0 < table.shape[0] < min(table.shape[1], MAX_ATTRIBUTES + 1):
        return None
    attributes, (name, _, descriptions) = item_labels(table), q_columns(table)
    # A few rows of levels may all differ, as names do, so only columns of words are taken for descriptions.
    words = [at for at in descriptions if not any(cell.isdecimal() for cell in table.column(at))]
    scores = table.scores(range(table.shape[1]))
    places = [at for at in range(table.shape[1]) if at not in (name, *words) and (scores[:, at] != MISSING).any()]
    if len(places) <= table.shape[0]:
        return None
    rows = [[*([table.name(at)] if table.names else []), *table.column(at)] for at in places]
    names = attributes or [f"A{number + 1}" for number in range(table.shape[0])]
    names = ["" if counts_rows(table.names[places[0] :]) else "item", *names] if table.names else names
    turned = _rebuilt(table, names, rows, f"with its {counted(len(rows), 'item')} in the columns")
    return replace(turned, source=f"{table.source} (transposed)")


def q_matrix(
    table: FileTable, ignore: Collection[str], columns: Collection[str], levels: bool
) -> tuple[QMatrix, set[str], bool]:
    """The Q-matrix, the keys of the names in `ignore` that it had, and whether its item names may be mere row numbers.

    A name stands for an attribute only if it is not that of an item, nor of one of the responses' `columns`. If it
    differs from such a column only in case, the exact spelling decides.
    """
    if not all(table.shape) or table.shape[0] > MAX_ITEMS:
        return check_q(table), set(), False
    elsewhere = {key(name) for name in (*columns, *(item_labels(table) or ()))}
    own = {
        key(name)
        for name in ignore
        if key(name) not in elsewhere or (name in (table.names or ()) and name not in columns)
    }
    unused = (table.scores(range(table.shape[1])) == MISSING).all(axis=0)
    ignored = [place for place, name in enumerate(table.keys) if name in own or (not name and unused[place])]
    table = replace(table, ignored=ignored)
    place, attributes, descriptions = q_columns(table)
    labels = table.index if place is None else table.column(place)
    items = [] if labels is None else [key(name) for name in labels.tolist()]
    numbered = place is not None and not table.keys[place] and counts_rows(items)  # as R and pandas write them
    found = own.intersection(table.keys)
    if left_out := {key(name) for name in ignore}.intersection(items):
        # With a row gone, a column that counted the rows would no longer be known as one.
        scores, is_kept = table.scores(range(table.shape[1])), ~np.isin(items, list(left_out))
        unneeded = [at for at in attributes if scores[is_kept, at].max(initial=0) < 1]
        notes = [
            f"Left out the attribute {table.name(at)}, which none of the remaining items needs." for at in unneeded
        ]
        ignored = [at for at in range(table.shape[1]) if at not in attributes + descriptions or at in unneeded]
        table = replace(table, index=labels, ignored=ignored, notes=(*table.notes, *notes)).take(
            np.flatnonzero(is_kept)
        )
    return check_q(table, levels=levels), found | left_out, numbered
