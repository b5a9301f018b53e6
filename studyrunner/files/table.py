"""The table that every kind of file becomes, and what its cells mean however they were typed."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from studyrunner.cdm.frames import INVALID, MISSING, Table, factorize, key, label, labels_of
from studyrunner.errors import UserError

BLANK = ("", "na", "n/a", "nan", ".")
NO_VALUE = ("#n/a", "#nv", "#n/d", "#n/b", "#i/t", "#null!")  # a spreadsheet's, in several languages
FORMULA_ERROR = re.compile(r"#[^\W\d][\w/¡¿]*[!?]|err:\d+")  # such as #REF! and #DIV/0!
TRUTH = {"true": 1, "false": 0}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")

Codes = Collection[float | str]  # the `meaning` of each code that the user declared missing, or wrong


class UserMissing(str):
    """A value that an SPSS or Stata file declares missing. It reads as NA, and remembers what it was."""

    code: str
    word: str  # its value label, or ""

    @classmethod
    def of(cls, code: Any, word: str) -> Self:
        cell = cls("NA")
        cell.code, cell.word = label(code), word
        return cell


def meaning(cell: Any) -> float | str:
    """What two spellings of a cell have in common: `1`, `1,0` and `TRUE` all mean 1."""
    text = key(cell)
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else TRUTH.get(text, text)


def is_among(cell: Any, codes: Codes) -> bool:
    """Whether a cell is one of the codes. A file's own missing value is known by its code and by its label."""
    spellings = (cell.code, cell.word or cell.code) if isinstance(cell, UserMissing) else (cell,)
    return bool(codes) and any(meaning(spelling) in codes for spelling in spellings)


def score(cell: Any, missing: Codes, wrong: Codes = ()) -> int:
    """A cell as 0, 1, MISSING or INVALID."""
    if wrong and is_among(cell, wrong):
        return 0
    found = meaning(cell)
    if found in BLANK or found in missing:
        return MISSING
    return int(found) if found in (0, 1) else INVALID


@dataclass(frozen=True)
class Column:
    """A column whose cell i is `values[codes[i]]`, so that each spelling is looked at once however often it occurs."""

    values: list[Any]
    codes: np.ndarray  # (rows,)
    labels: Mapping[Any, str] = field(default_factory=dict)  # the words that SPSS and Stata attach to values
    dtype: Any = None  # that of pandas, which holds a categorical's levels

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: slice | np.ndarray) -> Self:
        codes = self.codes[rows]
        if 2 * len(codes) > len(self.values):
            return replace(self, codes=codes)
        used, codes = np.unique(codes, return_inverse=True)  # a few ids out of many
        return replace(self, values=[self.values[code] for code in used], codes=codes)

    def each(self, function: Callable[[Any], Any], dtype: Any = object) -> np.ndarray:
        """The function's result for every cell."""
        return np.fromiter(map(function, self.values), dtype, len(self.values)).take(self.codes)

    def labelled(self) -> "Column":
        """The column in which a value that has a label is that label."""
        return Column([self.labels.get(cell, cell) for cell in self.values], self.codes) if self.labels else self

    def distinct(self, form: Callable[[Any], str]) -> tuple[np.ndarray, np.ndarray]:
        """The labels that differ in that form, in order of appearance, and each cell's place among them."""
        first_rows = np.full(len(self.values), len(self))
        np.minimum.at(first_rows, self.codes, np.arange(len(self)))
        used = first_rows.argsort()[: np.count_nonzero(first_rows < len(self))]
        places = np.zeros(len(self.values), np.intp)
        places[used] = factorize([form(self.values[code]) for code in used.tolist()])[1]
        firsts = used[np.unique(places[used], return_index=True)[1]]
        return np.array([label(self.values[code]) for code in firsts.tolist()], dtype=object), places.take(self.codes)


@dataclass(frozen=True)
class FileTable(Table):
    """A file's table, which the checks of `cdm.data` take as they take a data frame. Its cures name options."""

    values: list[Column]
    missing: Codes = ()
    wrong: Codes = ()
    may_be_garbled: bool = False  # its encoding was guessed, or named for both files at once

    def column(self, place: int, rows: slice = slice(None)) -> np.ndarray:
        return self.values[place].take(rows).each(label)

    def later_texts(self, place: int) -> Callable[[], np.ndarray]:
        return partial(self.values[place].labelled().each, label)

    def column_scores(self, place: int, rows: slice = slice(None)) -> np.ndarray:
        return self.values[place].take(rows).each(lambda cell: score(cell, self.missing, self.wrong), np.int8)

    def is_binary(self, place: int) -> bool:
        """A column with nothing but codes for a wrong answer, such as the grade 9, does not look like an item."""
        if not self.wrong:
            return super().is_binary(place)
        return replace(self, missing={*self.missing, *self.wrong}, wrong=()).is_binary(place)

    def dtype(self, place: int) -> Any:
        return self.values[place].dtype

    def column_numbers(self, place: int) -> np.ndarray:
        has_role = place in self.roles.values()  # then `with_role` has dealt with the codes
        codes, wrong = ((), ()) if has_role else (self.missing, self.wrong)

        def number(cell: Any) -> float:
            if is_among(cell, wrong):
                return 0
            found = meaning(cell)
            return np.nan if found in BLANK or found in codes else np.inf if isinstance(found, str) else found

        return self.values[place].each(number, float)

    def take(self, rows: np.ndarray) -> Self:
        """Those rows alone. Messages still give their places in the file."""
        index = None if self.index is None else self.index[rows]
        numbers = None if self.numbers is None else self.numbers[rows]
        columns = [column.take(rows) for column in self.values]
        return replace(self, values=columns, index=index, numbers=numbers, row=lambda row: self.row(rows[row]))

    def with_role(self, role: str, name: Any) -> Self:
        """The table in which that column tells something of each person, such as the group.

        In a group, a covariate or a weight, a missing code becomes an empty cell. School 9 and a count of 9 are no
        missing codes. In a group or a covariate, a value with a label becomes its label.
        """
        place, columns = self.find(name), list(self.values)
        is_category = role == "group" or role.startswith("covariate")
        old, codes = columns[place], {*NO_VALUE, *(self.missing if is_category or role == "weight" else ())}
        labels = old.labels if is_category else {}
        values = ["" if score(cell, codes) == MISSING else labels.get(cell, cell) for cell in old.values]
        columns[place] = Column(values, old.codes)
        errors = columns[place].each(
            lambda cell: type(cell) is str and bool(FORMULA_ERROR.fullmatch(cell.lower())), bool
        )
        if errors.any():
            raise UserError(
                f"{self.first_marked(errors, [place])} is the error of a formula. Correct it, or empty the cell."
            )
        return replace(super().with_role(role, name), values=columns)

    def how_to_leave_out(self, name: str) -> str:
        return f"leave it out (--ignore {shlex.quote(name)})"

    def how_to_declare(self, option: str, column: str = "") -> str:
        return f"say so (--{option.replace('_', '-')} {column and shlex.quote(column)}".strip() + ")"

    def how_to_mark_missing(self) -> str:
        return "declare it (--missing CODE)"

    def how_to_find_items(self) -> str:
        if self.only_items:
            return super().how_to_find_items()
        if self.shape[1] < 3:
            return "Give each item a column, or write a person's answers in one cell, with a character for each item."
        return f"{super().how_to_find_items()} For a file with a row for each answer, use --long."

    def how_to_score(self) -> str:
        return "Score it as 0 or 1 (--key FILE scores raw answers, and --wrong CODE counts a code as wrong)"

    def if_garbled(self) -> str:
        cure = " If the names look garbled, give --encoding, which holds for both files, or save both as UTF-8."
        return cure if self.may_be_garbled else ""

    @property
    def can_leave_out_items(self) -> bool:
        return True

    def rows(self) -> list[list[str]]:
        """All the cells of a small table as text, with its header, if it has one, as the first row."""
        columns = [self.column(place) for place in range(self.shape[1])]
        names = list(self.names or ())
        if self.index is not None:
            columns, names = [labels_of(self.index), *columns], names and [self.index_name, *names]
        return [*([names] if names else []), *map(list, zip(*columns, strict=True))]
