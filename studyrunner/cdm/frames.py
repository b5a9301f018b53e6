"""Tables with labelled columns, and which columns of a Q-matrix hold its names and its attributes."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np

from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed, shortened

MISSING = -1
INVALID = 2  # the score of a cell that is not 0, 1 or missing

ID_COLUMNS: tuple[str, ...] = ("id", "person", "person_id", "student", "student_id", "idstud", "examinee", "subject")
ID_COLUMNS += ("respondent", "user", "user_id", "userid", "user id", "studentid", "student id", "pupil", "pupil_id")
ITEM_COLUMNS: tuple[str, ...] = ("item", "items", "item_id", "itemid", "item id", "item_name", "item name", "question")
ITEM_COLUMNS += ("question_id", "questionid", "problem_id", "problemid", "exercise_id", "exer_id", "task_id")
BACKGROUND_COLUMNS = ("group", "sex", "gender", "female", "male")  # often 0 and 1, and never an item
MARKS = ("x", "y", "n", "yes", "no", "t", "f")  # in a Q-matrix, an attribute that was not written as 0 and 1


@dataclass(frozen=True)
class Table:
    """An array or a data frame, with what messages need to point at one of its cells.

    A column is known by its place, which counts from 0. The readers of files make a subclass, which has its own way
    to score a cell and its own cures.
    """

    source: str  # what a message calls the table
    names: tuple[str, ...] | None  # of the columns; None if they have none
    values: Any  # a (rows, columns) array, a data frame, or a list of columns
    index: np.ndarray | None = None  # the rows' labels, if they are more than row numbers
    numbers: np.ndarray | None = None  # of the rows, if they are not simply counted: the last resort for ids
    row: Callable[[int], str] = lambda row: f"row {row + 1}"  # where the user finds a row
    notes: tuple[str, ...] = ()
    roles: Mapping[str, int] = field(default_factory=dict)  # the places of the columns about persons, by role
    ignored: Collection[int] = ()  # the places of the columns to leave out
    orders: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # by role: the order that its values were given
    index_name: str = ""
    has_fit: bool = False  # it is to be scored with a fit, so that no cure can change the Q-matrix
    only_items: bool = False  # every column without a role is known to be an item

    @staticmethod
    def of(values: Any, source: str) -> "Table":
        if isinstance(values, Table):
            return values
        if hasattr(values, "iloc") and values.ndim == 2:
            columns = values.columns.tolist()
            names = None if columns == list(range(len(columns))) else tuple(map(label, columns))
            labelled = values.index.name is not None or values.index.dtype.kind not in "iu"
            if labelled or is_counted(values.index):
                index = as_array(values.index) if labelled else None
                return Table(source, names, values, index, index_name=label(values.index.name))
            return Table(source, names, values, numbers=as_array(values.index))
        if hasattr(values, "columns"):  # the frames of polars and pyarrow
            columns = getattr(values, "column_names", values.columns)
            return Table(source, tuple(map(label, columns)), [as_array(values[name]) for name in columns])
        try:
            array = as_array(values)
        except ValueError:
            raise UserError(f"{source}: the rows differ in length. Give every row a cell for each column.") from None
        if array.ndim != 2:
            raise UserError(f"{source}: expected a table of rows and columns, as a 2-D array or a data frame.")
        return Table(source, None, array)

    @cached_property
    def shape(self) -> tuple[int, int]:
        if isinstance(self.values, list):
            return len(self.values[0]) if self.values else 0, len(self.values)
        return self.values.shape

    @cached_property
    def keys(self) -> list[str]:
        return [key(name) for name in self.names] if self.names else [""] * self.shape[1]

    def name(self, place: int) -> str:
        return self.names[place] if self.names and self.names[place] else str(place + 1)

    def id_name(self, place: int | None) -> str:
        """The heading of the ids, which are in that column or else in the index."""
        return self.index_name if place is None else self.names[place] if self.names else ""

    def first(self, keys: Sequence[str]) -> int | None:
        """The place of the column that has the first of these names."""
        return next((self.keys.index(name) for name in keys if name in self.keys), None)

    def find(self, name: Any) -> int:
        """The place of the column that the user means, by its name or by its number from 1."""
        wanted = key(name)
        if self.names and wanted in self.keys:
            if self.keys.count(wanted) > 1:
                raise UserError(f"{self.source}: two columns are called {name}. Rename or remove one.")
            return self.keys.index(wanted)
        if wanted.isdecimal() and 1 <= int(wanted) <= self.shape[1]:
            return int(wanted) - 1
        cure = f"Its columns are {listed(self.names)}." if self.names else "It has no header: give a number from 1."
        raise UserError(f"{self.source} has no column {name!r}. {cure}")

    def column(self, place: int, rows: slice = slice(None)) -> np.ndarray:
        if isinstance(self.values, list):
            return self.values[place][rows]
        if isinstance(self.values, np.ndarray):
            return self.values[rows, place]
        return as_array(self.values.iloc[rows, place])

    def later_texts(self, place: int) -> Callable[[], np.ndarray]:
        """A function that gives a column as text, as it is now. Most analyses never call it."""
        is_frame = hasattr(self.values, "iloc")
        return partial(labels_of, (self.values.iloc[:, place] if is_frame else self.column(place)).copy())

    def column_scores(self, place: int, rows: slice = slice(None)) -> np.ndarray:
        """A column as 0, 1, MISSING or INVALID."""
        # Only a plain int8 array, such as the responses of `Data`, has a number that stands for no answer.
        return _scores(self.column(place, rows), isinstance(self.values, np.ndarray))

    def column_numbers(self, place: int) -> np.ndarray:
        """A column as floats: NaN where it is missing, and infinity where it is no number."""
        values = self.column(place)
        if values.dtype.kind not in "biuf":
            distinct, places = factorize(values.tolist())
            return np.array([_number(value, np.inf) for value in distinct], float)[places]
        return np.where(values == MISSING, np.nan, values) if values.dtype == np.int8 else values.astype(float)

    def whole_numbers(self, places: list[int], most: Any, kind: str, cure: str = "") -> np.ndarray:
        """(rows, places), int8: numbers from 0 to `most`, which may be given for each place; or MISSING."""
        numbers = np.empty((self.shape[0], len(places)), np.int8)
        for column, (place, limit) in enumerate(zip(places, np.broadcast_to(most, len(places)), strict=True)):
            values = self.column_numbers(place)
            if (faulty := ~np.isin(values, range(limit + 1)) & ~np.isnan(values)).any():
                raise UserError(f"{self.first_marked(faulty, [place])} is not {kind} from 0 to {limit}.{cure}")
            numbers[:, column] = np.nan_to_num(values, nan=MISSING)
        return numbers

    def with_role(self, role: str, name: Any) -> Self:
        """The table in which that column tells something of each person, such as the group."""
        place = self.find(name)
        orders = {**self.orders, role: category_order(self.dtype(place), role)}
        return replace(self, roles={**self.roles, role: place}, orders=orders)

    def dtype(self, place: int) -> Any:
        """The type that pandas gave a column, if any."""
        return self.values.dtypes.iloc[place] if hasattr(self.values, "iloc") else None

    def scores(self, places: Sequence[int]) -> np.ndarray:
        """Several columns as 0, 1, MISSING or INVALID: (rows, places), int8, C order."""
        if isinstance(self.values, list):
            return np.array([self.column_scores(place) for place in places]).T.copy()
        block, plain = self.values, isinstance(self.values, np.ndarray)
        if list(places) != list(range(self.shape[1])):
            block = block[:, places] if plain else block.iloc[:, list(places)]
        return np.ascontiguousarray(_scores(block if plain else as_array(block), plain))

    def is_binary(self, place: int) -> bool:
        """Whether a column could be an item's. Its first cells are enough to rule out a long column of ids."""
        return INVALID not in self.column_scores(place, slice(100)) and self.column_scores(place).max() in (0, 1)

    def first_marked(self, marked: np.ndarray, places: Sequence[int]) -> str:
        """The start of a message about the first cell of those columns that `marked` (rows, places) marks."""
        row, column = divmod(int(marked.argmax()), len(places))
        value, others = shortened(label(self.column(places[column])[row])), int(marked.sum()) - 1
        return (
            f"{self.source}, {self.row(row)}, column {self.name(places[column])}: "
            + (repr(value) if value else "an empty cell")
            + (f" (and {counted(others, 'more cell')})" if others else "")
        )

    def how_to_leave_out(self, name: str) -> str:
        return "drop its column"

    def how_to_declare(self, option: str, column: str = "") -> str:
        return f"pass {option}={column!r}" if column else f"pass {option}=True"

    def how_to_mark_missing(self) -> str:
        return "make it NaN"

    def how_to_find_items(self) -> str:
        return "Give each item the same name on both sides."

    def how_to_score(self) -> str:
        return "Score it as 0 or 1"

    def if_garbled(self) -> str:
        return ""

    @property
    def can_leave_out_items(self) -> bool:
        """The columns of an array are known only by their places, which leaving one out would shift."""
        return self.names is not None


@dataclass(frozen=True)
class QMatrix:
    source: str
    values: np.ndarray  # (items, attributes): bool, or int8 if attributes have levels
    items: tuple[str, ...] | None  # None if the rows have no names
    attributes: tuple[str, ...]
    notes: tuple[str, ...] = ()
    by_step: np.ndarray | None = None  # (steps, attributes), if each step has its own row
    step_counts: np.ndarray | None = None  # (items,)

    def take(self, is_kept: np.ndarray) -> Self:
        """Those items alone, and the attributes that they need."""
        needed = self.values[is_kept].any(axis=0)
        q = replace(
            self,
            values=np.ascontiguousarray(self.values[is_kept][:, needed]),
            items=self.items and tuple(compress(self.items, is_kept)),
            attributes=tuple(compress(self.attributes, needed)),
        )
        if self.by_step is None or self.step_counts is None:
            return q
        by_step = np.ascontiguousarray(self.by_step[is_kept.repeat(self.step_counts)][:, needed])
        return replace(q, by_step=by_step, step_counts=self.step_counts[is_kept])


def is_counted(index: Any) -> bool:
    """Whether an index of pandas is the default one, which only counts the rows from 0."""
    return index.name is None and index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def category_order(dtype: Any, role: str) -> list[Any]:
    """A categorical's levels. pandas sorts those of an unordered one, which would put `post` before `pre`."""
    is_used = hasattr(dtype, "categories") and (role == "group" or (role == "occasion" and dtype.ordered))
    return dtype.categories.tolist() if is_used else []


def label(value: Any) -> str:
    """A name as text, without padding or invisible characters. A whole number has no point, and NaN is empty."""
    if isinstance(value, str):
        if value.isascii() and value.isalnum():
            return value
        return " ".join(re.sub(r"[\x00\u200b\ufeff]", "", unicodedata.normalize("NFC", value)).split())
    if isinstance(value, bytes):
        return label(value.decode(errors="replace"))
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else value)


def labels_of(values: Any) -> np.ndarray:
    return np.array([label(value) for value in as_array(values).tolist()], dtype=object)


def key(value: Any) -> str:
    """The form in which names are compared, so that case and padding do not matter."""
    text = label(value)
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def repeats(names: Sequence[str]) -> list[str]:
    keys = [key(name) for name in names]
    return [names[keys.index(name)] for name, count in Counter(keys).items() if count > 1]


def factorize(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct values in order of appearance, and each value's place among them."""
    place_of = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(place_of), np.fromiter(map(place_of.__getitem__, values), np.intp, len(values))


def as_array(values: Any) -> np.ndarray:
    """Anything as a plain array, in which a missing value is NaN or None, since `pd.NA` cannot be compared."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind in "biuf" else None, values.data)  # type: ignore[arg-type]
    array = values.to_numpy() if hasattr(values, "isna") else np.asarray(values)
    pandas = sys.modules.get("pandas")  # until it is imported, none of its values can exist
    if pandas and array.dtype.kind == "O" and type(pandas.NA) in set(map(type, array.flat)):
        array = np.where(pandas.isna(array), None, array)  # type: ignore[arg-type]
    return array


def _scores(values: np.ndarray, plain: bool) -> np.ndarray:
    coded = plain and values.dtype == np.int8
    if values.dtype.kind == "b" or (coded and values.min() >= MISSING and values.max() <= 1):
        return values.astype(np.int8)
    if values.dtype.kind not in "iuf":
        distinct, places = factorize(values.ravel().tolist())
        values = np.array([_number(value, INVALID) for value in distinct])[places].reshape(values.shape)
    right, missing = values == 1, values == MISSING if coded else values != values
    scores = right.view(np.int8) - missing.view(np.int8)
    if not (valid := right | missing | (values == 0)).all():
        scores[~valid] = INVALID
    return scores


def _number(value: Any, otherwise: Any = None) -> Any:
    try:
        return float(value if label(value) else "nan")
    except (TypeError, ValueError):
        return otherwise


def q_columns(table: Table) -> tuple[int | None, list[int], list[int]]:
    """The places of a Q-matrix's column of item names, of its attributes, and of other columns that describe items."""
    places = [place for place in range(table.shape[1]) if place not in table.ignored]
    scores = table.scores(range(table.shape[1]))
    invalid, binary = (scores == INVALID).sum(axis=0), (scores.view(np.uint8) <= 1).sum(axis=0)
    texts = [place for place in places if invalid[place] > binary[place] and _describes_items(table, place)]
    words = [place for place in texts if not counts_rows(table.column(place).tolist())]
    names = table.first(ITEM_COLUMNS)
    if names is None and table.index is None:
        names = next(iter(words + texts), None)
    attributes = [place for place in places if place != names and place not in texts]
    return names, attributes, [place for place in words if place != names]


def _describes_items(table: Table, place: int) -> bool:
    """Names differ in every row, and descriptions are words. Any other column is a miscoded attribute."""
    keys = [key(value) for value in table.column(place)[table.column_scores(place) != MISSING].tolist()]
    return len(set(keys)) == table.shape[0] or all(_number(text) is None and text not in MARKS for text in keys)


def counts_rows(values: Sequence[Any]) -> bool:
    """Whether the values count up from 0 or from 1."""
    numbers = [_number(value) for value in values]
    return any(numbers == list(range(start, start + len(numbers))) for start in (0, 1))
