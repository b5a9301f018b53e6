"""A file of responses in any layout, as a table with a row for each person and a column of scores for each item."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.cdm.frames import key
from studyrunner.cdm.persons import Declared, given_columns, with_roles
from studyrunner.errors import UserError
from studyrunner.files.answer_key import AnswerKey, account_for_unscored, answer_key, scored
from studyrunner.files.formats import read_table
from studyrunner.files.layout import Hints
from studyrunner.files.long import USUAL_NAMES, long_columns, widen, without_decimal_points
from studyrunner.files.stray_rows import refuse_stray_rows
from studyrunner.files.table import FileTable, meaning
from studyrunner.files.unseparated import rival_order, run_columns, separated
from studyrunner.files.user_missing import user_missing_notes
from studyrunner.phrases import listed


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
    key: str | PathLike[str] | None = None
    key_sheet: str | None = None
    attempt: str | None = None

    def __post_init__(self) -> None:
        # One code or name may be given alone, and as text it would be taken letter by letter.
        self.missing = [self.missing] if np.isscalar(self.missing) else self.missing
        self.wrong = [self.wrong] if np.isscalar(self.wrong) else self.wrong
        self.ignore = [self.ignore] if isinstance(self.ignore, str) else self.ignore
        if {meaning(code) for code in self.missing} & {0, 1} and self.key is None:
            raise UserError("0 and 1 are responses, and cannot stand for a missing one. Recode the missing cells.")
        if 1 in map(meaning, self.wrong):
            raise UserError("1 is a right answer, and cannot stand for a wrong one. Leave out --wrong 1.")
        if self.key_sheet is not None and self.key is None:
            raise UserError("--key-sheet names a sheet of the key's workbook. Give that workbook too (--key FILE).")
        if self.attempt not in (None, "first", "last"):
            raise UserError(f"--attempt takes first or last, but got {self.attempt!r}.")
        if both := [code for code in self.wrong if meaning(code) in map(meaning, self.missing)]:
            raise UserError(f"The code {both[0]} is given to both --missing and --wrong. Choose one.")
        if self.long and len({key(name) for name in self.long}) != 3:
            raise UserError("--long takes three different columns, in this order: PERSON,ITEM,RESPONSE.")


@dataclass(frozen=True)
class ResponseFile:
    """A file as it was read, before it is settled which items it should hold."""

    table: FileTable  # in which the columns about persons have their roles
    options: Options
    hints: Hints
    answer_key: AnswerKey | None
    long: list[int] | None  # the places of the person, the item and the response

    @property
    def names(self) -> set[str]:
        """The keys that could be the names of its items."""
        return set(map(key, self.table.values[self.long[1]].values) if self.long else self.table.keys) - {""}

    def has_items(self, count: int) -> bool:
        """Whether it seems to hold the answers to just so many items."""
        table = self.table
        binary = sum(table.is_binary(place) for place in range(table.shape[1]) if place not in table.roles.values())
        return binary == count or bool(run_columns(table, count, self.hints))

    def by_person(self, items: Sequence[str] | int, has_steps: bool, ignored_in_q: Collection[str] = ()) -> FileTable:
        """The table that `cdm.data` checks. `items` are their names, with those to be ignored, or else their number."""
        table, options = self.table, self.options
        wanted = set() if isinstance(items, int) else set(map(key, items))
        places = [
            at for at, name in enumerate(table.keys) if name in wanted or not (wanted or at in table.roles.values())
        ]
        table = replace(table, notes=(*table.notes, *user_missing_notes(table, self.long[2:] if self.long else places)))
        if not self.long:
            table = self._with_ignored(self._with_item_columns(table, items), wanted, ignored_in_q)
            refuse_stray_rows(table, self.answer_key, wanted)
        if self.answer_key:
            raw, table = table, scored(table, self.answer_key, self.long, self.hints.missing, self.hints.ignore)
            if not self.long:
                account_for_unscored(raw, self.answer_key, sorted(wanted - self.hints.ignore), has_steps)
        if self.long:
            table = widen(table, self.long, self.hints.ignore, has_steps, options.attempt)
            table = self._with_ignored(table, wanted, ignored_in_q)
        return table

    def _with_item_columns(self, table: FileTable, items: Sequence[str] | int) -> FileTable:
        """Answers with no separator get a column each. With no header, items get names if an option needs them."""
        names = [f"item{number + 1}" for number in range(items)] if isinstance(items, int) else items
        if self.answer_key and isinstance(items, int) and len(self.answer_key.items) == items:
            names = self.answer_key.items
        in_key = self.answer_key.items if self.answer_key else ()
        table = separated(table, names, self.hints, in_key)
        if table.names or not (self.answer_key or self.hints.ignore & set(map(key, names))):
            return table
        free = [place for place in range(table.shape[1]) if place not in table.roles.values()]
        if len(free) > len(names):
            free = [place for place in free if str(place + 1) not in self.hints.ignore]
        if len(free) == len(names) + 1 and free[0] == 0 and len(set(table.column(0))) == table.shape[0]:
            free = free[1:]  # the ids
        if len(free) != len(names):
            return table
        if self.answer_key and (rival := rival_order(names, in_key)):
            raise UserError(
                f"{table.source} does not name its items, and their order is not known. They are listed as "
                f"{listed(names)}, and another order is {rival[0]}, {listed(rival[1])}. Add a header that names them."
            )
        name_of = dict(zip(free, names, strict=True))
        note = f"Items were matched by position, as there are no item names in {table.source}."
        return replace(
            table, names=tuple(name_of.get(at, "") for at in range(table.shape[1])), notes=(*table.notes, note)
        )

    def _with_ignored(self, table: FileTable, items: Collection[str], ignored_in_q: Collection[str]) -> FileTable:
        ignored, notes = list(table.ignored), list(table.notes)
        for name in self.options.ignore:
            item, _, step = name.rpartition(":")
            if key(name) in ignored_in_q and key(name) not in items and name not in (table.names or ()):
                continue  # an attribute
            if key(name) in table.keys:
                ignored.append(table.find(name))
            elif step.isdecimal() and key(item) in {*items, *table.keys} - {""}:
                raise UserError(
                    f"{name} is only a step. Keep the whole item {item}, or {table.how_to_leave_out(item)}."
                )
            elif not self.table.names and not self.long and (key(name).isdecimal() or key(name) not in ignored_in_q):
                ignored.append(self.table.find(name))
            elif key(name) not in ignored_in_q:
                notes.append(f"--ignore {name} left nothing out. Check the name.")
        return replace(table, ignored=ignored, notes=tuple(notes))


def open_responses(
    path: Path,
    options: Options,
    items: Sequence[str],
    item_counts: Collection[int],
    group: str | None = None,
    declared: Declared | None = None,
) -> ResponseFile:
    """Read the file and its key. The possible names and counts of the items help to find the header."""
    missing, wrong, found = set(map(meaning, options.missing)), set(map(meaning, options.wrong)), None
    if options.key is not None:
        hints = Hints(headed=False, sheet=options.key_sheet, encoding=options.encoding, sheet_option="--key-sheet")
        found = answer_key(read_table(Path(options.key), replace(hints, answers={"a"})), items, missing | wrong)
    by_number = bool(options.long) and all(name.isdecimal() for name in options.long)
    names = {key(name) for name in (*items, *options.long, *(found.items if found else ()))}.union(*USUAL_NAMES)
    hints = Hints(
        names=() if by_number else names,
        missing=missing,
        headed=not by_number,
        sheet=options.sheet,
        encoding=options.encoding,
        wrong=wrong,
        ignore=frozenset(map(key, options.ignore)),
        answers=found.answers if found else (),
        item_counts=item_counts,
    )
    table = read_table(path, hints)
    table = with_roles(table, given_columns(table, group, declared or {}))
    long = long_columns(table, options.long, options.id)
    if not table.shape[0]:
        raise UserError(f"{table.source} has no rows of responses. It needs a row for each person or answer.")
    if long:
        table = without_decimal_points(table, long[1], names)
    if not long and options.attempt:
        raise UserError(f"--attempt is for a file with a row for each answer. Leave it out, or give --long for {path}.")
    if not long and options.id is not None:
        table = replace(table, roles={**table.roles, "id": table.find(options.id)})
    return ResponseFile(table, options, hints, found, long)
