"""Files with a row for each answer, turned into a row for each person."""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from studyrunner.cdm.answers import check_scores, check_size
from studyrunner.cdm.frames import ID_COLUMNS, ITEM_COLUMNS, MISSING, key, label
from studyrunner.cdm.q_table import MAX_ITEMS
from studyrunner.errors import UserError
from studyrunner.files.layout import SAMPLE
from studyrunner.files.table import Column, FileTable
from studyrunner.phrases import counted, listed

RESPONSE_COLUMNS = ("response", "resp", "score", "correct", "answer", "value", "is_correct", "iscorrect", "outcome")
USUAL_NAMES = (ID_COLUMNS, (*ITEM_COLUMNS, "variable", "problem", "exercise", "task"), RESPONSE_COLUMNS)
IDENTITY_COLUMN = re.compile(r"((first|last|full|pupil|student)[ _]?)?name|surname|class|school")


def long_columns(table: FileTable, named: Sequence[str], id: str | None) -> list[int] | None:
    """The places of the person, the item and the response, or None if the file is not long."""
    if named:
        return [table.find(name) for name in named]
    person, item, response = (table.first(names) for names in USUAL_NAMES)
    if item is not None and id is not None:
        person = table.find(id)
    if person is None or item is None or response is None:
        return None
    if len(rivals := [name for name in RESPONSE_COLUMNS if name in table.keys]) > 1:
        choices = (",".join(map(table.name, (person, item, table.find(name)))) for name in rivals)
        raise UserError(
            f"{table.source}: {' or '.join(rivals)} could hold the responses, and --key goes with raw answers. "
            f"Choose one, as in {', or '.join(f'--long {shlex.quote(choice)}' for choice in choices)}."
        )
    return [person, item, response]


def without_decimal_points(table: FileTable, place: int, names: Collection[str]) -> FileTable:
    """Items' numbers that were saved as 1.0, 2.0 and so on, as the whole numbers that the Q-matrix has."""
    column, columns = table.values[place], list(table.values)
    whole = [re.sub(r"^(\d+)[.,]0+$", r"\1", cell) if isinstance(cell, str) else cell for cell in column.values]
    values = [
        new if key(new) in names and key(old) not in names else old
        for old, new in zip(column.values, whole, strict=True)
    ]
    columns[place] = replace(column, values=values)
    return replace(table, values=columns)


def widen(
    table: FileTable, places: list[int], ignore: Collection[str], has_steps: bool, attempt: str | None
) -> FileTable:
    """A table with the ids as its index, a column for each item, and then the columns that have a role.

    An absent row is a missing answer. The items whose keys are in `ignore` may hold any value. Of a person's
    rows for one item, `attempt` keeps the first or the last in the file.
    """
    ids, person = _labels(table, places[0], label)
    if "occasion" in table.roles:  # a pupil gets a row for each occasion
        occasions, occasion = table.values[table.roles["occasion"]].distinct(key)
        pairs, person = np.unique(person * len(occasions) + occasion, return_inverse=True)
        ids = ids[pairs // len(occasions)]
    items, item = _labels(table, places[1], key)
    if len(items) > MAX_ITEMS:
        raise UserError(f"{table.source} names {len(items):,} items, and the limit is {MAX_ITEMS:,}. Check --long.")
    check_size(len(ids), len(items), table.source)
    cell, answered = item * len(ids) + person, table
    if ignore:
        rows = np.flatnonzero(np.array([key(name) not in ignore for name in items], dtype=bool)[item])
        cell, answered = cell[rows], table.take(rows)
    used = {*places, *table.roles.values(), *(at for at, name in enumerate(table.keys) if name in ignore)}
    kept, notes = _about_persons(table, used, ids, person, has_attempts=bool(attempt))
    if attempt:
        order = np.arange(len(cell))[:: 1 if attempt == "first" else -1]
        rows = np.sort(order[np.unique(cell[order], return_index=True)[1]])
        if others := len(cell) - len(rows):
            notes += (f"{table.source}: kept each {attempt} attempt, and left out {counted(others, 'other row')}.",)
        cell, answered = cell[rows], answered.take(rows)
    # The codes from 1 stand for MISSING, 0, 1 and so on, which leaves 0 for a cell that no row fills.
    wide = np.zeros((len(items), len(ids)), dtype=np.int8)
    wide.ravel()[cell] = check_scores(answered, places[2:], has_steps)[:, 0] - MISSING + 1
    if np.count_nonzero(wide) < len(cell):
        twice = np.bincount(cell).argmax()
        first, second = np.flatnonzero(cell == twice)[:2]
        raise UserError(
            f"{table.source}, {answered.row(first)} and {answered.row(second)}: person {ids[twice % len(ids)]} answers "
            f"item {items[twice // len(ids)]} twice. Choose which row counts (--attempt first, or --attempt last), "
            "or give different persons different ids."
        )
    scores = ["", "", *range(wide.max() - 1)]
    columns = [Column(scores, codes) for codes in wide]
    columns += [_one_for_each_person(table, role, ids, person) for role in table.roles]
    roles = [*table.roles, *(f"column {place}" for place in kept)]
    return replace(
        table,
        names=(*items, *map(table.name, [*table.roles.values(), *kept])),
        values=[*columns, *kept.values()],
        index=ids,
        notes=notes,
        index_name=table.id_name(places[0]),
        numbers=None,
        wrong=(),
        row=lambda row: f"id {ids[row]}",
        roles={role: place for place, role in enumerate(roles, len(items))},
        only_items=True,
    )


def _labels(table: FileTable, place: int, form: Callable[[Any], str]) -> tuple[np.ndarray, np.ndarray]:
    labels, places = table.values[place].distinct(form)
    if (empty := labels == "").any():
        row = table.row(int(empty[places].argmax()))
        raise UserError(
            f"{table.source}, {row}: column {table.name(place)} is empty. Every row needs a person and an item."
        )
    return labels, places


def _about_persons(
    table: FileTable, used: Collection[int], ids: np.ndarray, person: np.ndarray, has_attempts: bool
) -> tuple[dict[int, Column], tuple[str, ...]]:
    """By place, the other columns that tell about the person and not about the answer; and the table's notes.

    Such a column is the same in all of a person's rows. A name or a class need be so only for most persons, who may
    have moved or been respelt. But rows that differ in it are not taken for attempts by one person.
    """
    found, notes = {}, table.notes
    for place, column in enumerate(table.values):
        is_identity = IDENTITY_COLUMN.fullmatch(table.keys[place])
        if place in used or not table.keys[place] or (len(column.values) > len(ids) + SAMPLE and not is_identity):
            continue
        values, chosen = column.distinct(key)[1] if is_identity else column.codes, np.zeros(len(ids), np.intp)
        chosen[person] = np.arange(len(person))  # each person's last row
        if len(rows := np.flatnonzero(values != values[chosen].take(person))):
            who, name = person[rows[0]], table.name(place)
            where = f"{table.source}, {table.row(rows[0])} and {table.row(chosen[who])}"
            conflict = f"{where}: person {ids[who]} differs in {name}."
            if is_identity and has_attempts:
                raise UserError(
                    f"{conflict} If these are two persons, give them different ids. If not, leave the column out "
                    f"(--ignore {shlex.quote(name)})."
                )
            if not is_identity or 2 * len(np.unique(person[rows])) > len(ids):
                continue
            notes += (f"{conflict} Wherever rows differ in it, the last counts.",)
        found[place] = replace(column, codes=column.codes[chosen])
    return found, notes


def _one_for_each_person(table: FileTable, role: str, ids: np.ndarray, person: np.ndarray) -> Column:
    """A column about persons, such as their group. Any of a person's rows may give the value, but they must agree."""
    labels, places = table.values[table.roles[role]].distinct(key)
    given = (labels != "").take(places)
    chosen = np.full(len(ids), len(labels))  # the empty cell that follows the labels
    chosen[person[given]] = places[given]
    if (differs := given & (places != chosen.take(person))).any():
        row = int(differs.argmax())
        raise UserError(
            f"{table.source}, {table.row(row)}: person {ids[person[row]]} is in two {role}s, "
            f"{listed(labels[[places[row], chosen[person[row]]]])}. Give each person one {role}."
        )
    return Column([*labels, ""], chosen)
