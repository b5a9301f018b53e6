"""Scoring raw answers, such as the letters of multiple-choice items, with a key."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from studyrunner.cdm.frames import BACKGROUND_COLUMNS, ID_COLUMNS, ITEM_COLUMNS, MISSING, key, label
from studyrunner.cdm.matching import series
from studyrunner.errors import UserError
from studyrunner.files.table import BLANK, Codes, Column, FileTable, is_among, meaning, score
from studyrunner.phrases import counted, listed

KEY_COLUMNS = ("key", "keys", "answer", "answers", "correct", "correct_answer", "correct answer", "solution")
SEVERAL_LETTERS = re.compile(r"[a-z]((\s*[,;/]\s*| or | )?[a-z])+|\d((\s*;\s*| or )\d)+")
FURTHER_ANSWERS = re.compile(r"\b(also|accept|alt|allow)")  # in the heading of a key's column
ABOUT_ITEMS = re.compile(r"point|mark|score|weight|max|topic|skill|level|difficulty|section|option|number|position")
ABOUT_PERSONS = (*ID_COLUMNS, *BACKGROUND_COLUMNS, "class", "form", "set", "grade", "year", "booklet", "version")
MANY_ANSWERS = 20  # if each of five options is guessed alike, all of so many persons miss one of them 1% of the time


@dataclass(frozen=True)
class AnswerKey:
    source: str
    right: Mapping[
        str, frozenset[float | str]
    ]  # by each item's `key`, in the file's order: each `meaning` that is right
    items: tuple[str, ...]
    unused: tuple[str, ...] = ()  # the headings of the file's other columns

    @property
    def answers(self) -> frozenset[float | str]:
        return frozenset().union(*self.right.values())

    @property
    def options(self) -> frozenset[float | str]:
        """The right answers and, if they are letters, the letters that may be the wrong ones."""
        letters = [each for each in self.answers if isinstance(each, str) and re.fullmatch("[a-h]", each)]
        return self.answers.union(map(chr, range(ord("a"), ord(max("e", *letters)) + 1)) if letters else ())


def answer_key(table: FileTable, items: Sequence[str], codes: Codes) -> AnswerKey:
    """The key in a table of items and their right answers, which were read with no header.

    Several right answers are parted by a bar, or have a row each, or stand in columns such as `key1` and `key2`.
    """
    rows, known = table.rows(), {key(item) for item in items}
    if (
        len(rows) == 2
        and (len(rows[0]) > 2 or known.issuperset(map(key, rows[0])))
        and key(rows[0][1]) not in KEY_COLUMNS
    ):
        rows = [list(pair) for pair in zip(*rows, strict=True)]  # the items are in the columns
    heads = [key(cell) for cell in rows[0]] if rows else []
    item = next((place for place, head in enumerate(heads) if head in ITEM_COLUMNS), 0)
    places = [place for place, head in enumerate(heads) if head.rstrip("0123456789 _") in KEY_COLUMNS]
    has_header = bool(places) or not set(heads).isdisjoint(ITEM_COLUMNS)
    if not places and sum(map(any, zip(*rows, strict=True))) == 2:
        places = [1 - item]
    if not any(row[place] for row in rows[has_header:] for place in places):
        raise UserError(f"{table.source} is no key. It needs the columns item and key, and a row for each item.")
    right: dict[str, frozenset[float | str]] = {}
    for row in rows[has_header:]:
        answers = {meaning(answer) for place in places for answer in row[place].split("|")} - {*BLANK}
        if clash := [answer for answer in answers if answer in codes]:
            raise UserError(
                f"{table.source}: {label(clash[0])} is the key of item {row[item]}, and is also given to --missing or "
                "--wrong. Leave that option out, or correct the key."
            )
        if answers:
            right[key(row[item])] = right.get(key(row[item]), frozenset()) | answers
    names = {key(row[item]): row[item] for row in rows[has_header:]}
    others = [at for at in range(len(heads)) if at not in (item, *places) and any(row[at] for row in rows[1:])]
    found = AnswerKey(table.source, right, tuple(names.values()), tuple(rows[0][at] or str(at + 1) for at in others))
    for place, heading in zip(others, found.unused, strict=True):
        cells = {meaning(part) for row in rows[1:] for part in re.split(r"[|,;/]", row[place])} - {*BLANK}
        holds_options = cells and cells <= found.options and not ABOUT_ITEMS.search(heads[place])
        if holds_options or FURTHER_ANSWERS.search(heads[place]):
            raise UserError(
                f"{table.source}: column {heading!r} seems to hold further right answers. If it does, head it "
                f"key{len(places) + 1}. If not, remove it."
            )
    return found


def account_for_unscored(table: FileTable, answer_key: AnswerKey, items: Collection[str], has_steps: bool) -> None:
    """Refuse a column of raw answers that is an item which the key lacks, or could be an item under a wrong name.

    `items` are the keys of the Q-matrix's items, if it names them.
    """
    names, options = {key(item): item for item in answer_key.items}, answer_key.options
    absent = [names.get(item, item) for item in items if item not in table.keys]
    numbered = set(map(series, answer_key.right))
    for place, name in enumerate(table.keys):
        if name in answer_key.right or place in {*table.roles.values(), *table.ignored}:
            continue
        is_item = name in items if items else series(name) in numbered
        if not is_item and (not absent or name in ABOUT_PERSONS):
            continue
        column = table.values[place]
        answers = column.each(meaning)[~column.each(lambda cell: score(cell, table.missing) == MISSING, bool)].tolist()
        raw = {each for each in set(answers) & options if isinstance(each, str) or not (has_steps or each in (0, 1))}
        if not raw or 2 * sum(answer in options for answer in answers) <= len(answers):
            continue
        column_name = table.name(place)
        leave_out = table.how_to_leave_out(column_name)
        if is_item:
            raise UserError(
                f"{answer_key.source} has no key for item {column_name}, which has raw answers in {table.source}. "
                f"Add its key, or {leave_out}."
            )
        raise UserError(
            f"{table.source} has no column for {listed(absent)}, but its column {column_name} holds answers. If "
            f"{column_name} is one of those items, give it the same name in every file. If not, {leave_out}."
        )


def scored(
    table: FileTable, answer_key: AnswerKey, long: Sequence[int] | None, missing: Codes, ignore: Collection[str]
) -> FileTable:
    """The table with 1 for a right answer and 0 for any other. Items that the key lacks must be scored already."""
    columns, tally = list(table.values), _Tally(answer_key, missing, table.wrong)
    if long:
        items, answers = columns[long[1]], columns[long[2]]
        pairs, codes = np.unique(
            items.codes.astype(np.int64) * len(answers.values) + answers.codes, return_inverse=True
        )
        item, answer = np.divmod(pairs, len(answers.values))
        names, cells = [items.values[code] for code in item], [answers.values[code] for code in answer]
        for name, cell in zip(names, cells, strict=True):
            is_letter = isinstance(meaning(cell), str) and meaning(cell) in answer_key.options
            if is_letter and key(name) not in answer_key.right and key(name) not in ignore:
                raise UserError(
                    f"{answer_key.source} has no key for item {label(name)}, which has raw answers in {table.source}. "
                    f"Add its key, or {table.how_to_leave_out(label(name))}."
                )
        columns[long[2]] = tally.score(names, replace(answers, values=cells, codes=codes))
    else:
        for place, name in enumerate(table.keys):
            if name in answer_key.right and place not in {*table.roles.values(), *table.ignored}:
                columns[place] = tally.score([name] * len(columns[place].values), columns[place])
    return replace(table, values=columns, notes=(*table.notes, tally.checked(table, ignore)))


class _Tally:
    """Scores columns, and keeps the answers that were given to each item, to tell whether the key suits them."""

    def __init__(self, answer_key: AnswerKey, missing: Codes, wrong: Codes) -> None:
        self.key, self.missing, self.wrong = answer_key, missing, wrong
        self.given: dict[str, Counter[float | str]] = {}

    def score(self, items: Sequence[Any], column: Column) -> Column:
        """`items` has the item of each of the column's values."""
        scores = list(column.values)
        for code, count in enumerate(np.bincount(column.codes).tolist()):
            cell, item = column.values[code], key(items[code])
            if not count or item not in self.key.right:
                continue
            given, right = self.given.setdefault(item, Counter()), self.key.right[item]
            if is_among(cell, self.wrong):
                scores[code] = 0
            elif score(cell, self.missing) == MISSING:
                scores[code] = "nan" if meaning(cell) in (0, 1) else cell
            else:
                word = meaning(column.labels.get(cell, cell))
                answer = word if word in self.key.answers else meaning(cell)
                scores[code] = int(word in right or meaning(cell) in right)
                given[answer] += count
        return Column(scores, column.codes)

    def checked(self, table: FileTable, ignore: Collection[str]) -> str:
        """A note on the scoring. A key that cannot be meant for these answers is refused."""
        source, names = self.key.source, {key(item): item for item in self.key.items}
        if not self.given:
            raise UserError(
                f"{table.source} has none of the items of {source} ({listed(self.key.items)}). "
                "Give each item the same name in both. For a file with a row for each answer, use --long."
            )
        every = sum(self.given.values(), Counter())
        used = {item: given for item, given in self.given.items() if given and item not in ignore}
        options = self.key.options.union(every)
        for item, given in used.items():
            for answer in map(str, self.key.right[item] - given.keys()):
                parts = re.findall(r"\w", answer.replace(" or ", " "))
                is_single = all(len(label(other)) == 1 for other in given)
                are_options = options.issuperset(map(meaning, parts)) and given.keys() & set(map(meaning, parts))
                if SEVERAL_LETTERS.fullmatch(answer) and is_single and are_options:
                    raise UserError(
                        f"{source}: the key of item {names[item]} is {answer.upper()}, but each answer is a single "
                        f"option. If any of them is right, part them with a bar: {'|'.join(parts).upper()}."
                    )
        if every.keys() == {0, 1} and self.key.answers - {0, 1}:
            raise UserError(f"{table.source} holds only 0 and 1, so it is scored already. Leave out --key.")
        if every and every.keys().isdisjoint(self.key.answers):
            raise UserError(
                f"No answer in {table.source} ({listed(map(label, every))}) is a key of {source} "
                f"({listed(sorted(map(label, self.key.answers)))}). Write the options the same way in both."
            )
        unmet = {item: given for item, given in used.items() if self.key.right[item].isdisjoint(given)}
        for item, given in unmet.items():
            right = self.key.right[item]
            is_word = all(len(label(each)) == 1 for each in given) and all(str(each)[1:].isalpha() for each in right)
            if right.isdisjoint(every) and (given.total() >= MANY_ANSWERS or is_word):
                raise UserError(
                    f"{source}: the key of item {names[item]} is {_written(right)}, which nobody in {table.source} "
                    f"gave to any item. Correct the key, or {table.how_to_leave_out(names[item])}. If every answer is "
                    f"right, list them all: {_written(given.keys())}."
                )
        note = f"Scored {counted(len(self.given), 'item')} with the key {source}."
        if others := [
            f"{label(answer)} ({n:,})" for answer, n in every.most_common() if answer not in self.key.answers
        ]:
            note += (
                f" These answers are no item's key, and count as wrong: {listed(others)}. "
                f"If one stands for no answer, {table.how_to_mark_missing()}."
            )
        if unmet:
            keys = listed(f"{names[item]} ({_written(self.key.right[item])})" for item in unmet)
            note += f" Nobody gave the right answer to {keys}, so check the key."
        if self.key.unused:
            note += f" The key's column {listed(self.key.unused)} was not used."
        return note


def _written(answers: Collection[float | str]) -> str:
    """Several answers as a key gives them."""
    return "|".join(sorted(map(label, answers))).upper()
