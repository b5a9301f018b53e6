"""One face for arrays, data frames and files, so that the same code checks them all."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from studyrunner.cdm.data import cells
from studyrunner.errors import UserError


def _row(number: int) -> str:
    return f"row {number + 1}"


@dataclass(frozen=True)
class Table:
    source: str  # what a message calls it
    names: tuple[str, ...] | None  # of the columns; None if there is no header
    values: Any  # a (rows, columns) array, a data frame, or a list of columns
    index: np.ndarray | None = None  # a data frame's row labels, if they are more than row numbers
    row: Callable[[int], str] = _row  # where the user finds a row
    notes: tuple[str, ...] = ()
    labels: Mapping[int, Mapping[Any, str]] | None = None  # by column: the words that SPSS and Stata attach to codes
    numbers: np.ndarray | None = None  # of the rows, from 1, if some were skipped
    only_items: bool = False  # every column is known to be an item, and the index to hold tidy, distinct ids

    @classmethod
    def of(cls, values: Any, source: str) -> "Table":
        if isinstance(values, Table):
            return values
        if hasattr(values, "iloc") and values.ndim == 2:
            index, names = values.index, values.columns.tolist()
            labelled = index.name is not None or index.dtype.kind not in "iu"
            named = names != list(range(len(names)))
            return cls(
                source, tuple(map(cells.label, names)) if named else None, values, vector(index) if labelled else None
            )
        if hasattr(values, "columns"):  # the frames of polars and pyarrow
            names = getattr(values, "column_names", values.columns)
            return cls(source, tuple(map(cells.label, names)), [vector(values[name]) for name in names])
        try:
            array = vector(values)
        except ValueError:
            raise UserError(f"{source}: the rows differ in length. Give every row a cell for each column.") from None
        if array.ndim != 2:
            raise UserError(f"{source}: expected a table of rows and columns, as a 2-D array or a data frame.")
        return cls(source, None, array)

    @cached_property
    def shape(self) -> tuple[int, int]:
        if isinstance(self.values, list):
            return len(self.values[0]) if self.values else 0, len(self.values)
        return self.values.shape

    @cached_property
    def keys(self) -> list[str]:
        return [cells.key(name) for name in self.names or ()]

    def name(self, place: int) -> str:
        return self.names[place] if self.names and self.names[place] else str(place + 1)

    def column(self, place: int) -> np.ndarray:
        if isinstance(self.values, list):
            return self.values[place]
        return self.values[:, place] if isinstance(self.values, np.ndarray) else vector(self.values.iloc[:, place])

    def shown(self, place: int) -> np.ndarray:
        """A column with its codes replaced by their labels."""
        if not self.labels or not (labels := self.labels[place]):
            return self.column(place)
        return np.array([labels.get(value, value) for value in self.column(place).tolist()], dtype=object)

    def groups(self, place: int, missing: Collection[float | str]) -> np.ndarray:
        """A column as `shown`, with None for a code that is declared `missing`, whatever its label."""
        return cells.without(self.shown(place), missing, self.column(place))

    def first(self, keys: Sequence[str]) -> int | None:
        """The column that has the first of these names."""
        return next((self.keys.index(key) for key in keys if key in self.keys), None)

    def find(self, name: Any) -> int:
        """The column that the user means, by name or by number from 1."""
        key = cells.key(name)
        if self.keys.count(key) > 1:
            raise UserError(f"{self.source}: two columns are called {name}. Rename or remove one.")
        if key in self.keys:
            return self.keys.index(key)
        if key.isdecimal() and 1 <= int(key) <= self.shape[1]:
            return int(key) - 1
        cure = (
            f"Its columns are {cells.listed(self.names)}." if self.names else "It has no header: give a number from 1."
        )
        raise UserError(f"{self.source} has no column {name!r}. {cure}")

    def coded(self, places: Sequence[int], missing: Collection[float | str] = ()) -> np.ndarray:
        """Those columns as 0, 1, MISSING or INVALID: (rows, places), int8, C order."""
        whole = list(places) == list(range(self.shape[1]))
        if isinstance(self.values, np.ndarray):
            block = self.values if whole else self.values[:, places]
        elif isinstance(self.values, list):
            return np.array([cells.responses(self.values[place], missing) for place in places]).T.copy()
        else:
            block = vector(self.values if whole else self.values.iloc[:, list(places)])
        return np.ascontiguousarray(cells.responses(block, missing))

    def is_binary(self, place: int, missing: Collection[float | str] = ()) -> bool:
        """Whether a column could be an item's. Its first cells rule out a column of ids without parsing them all."""
        column = self.column(place)
        if cells.responses(column[:100], missing).max(initial=0) > 1:
            return False
        return 0 <= cells.responses(column, missing).max(initial=cells.MISSING) <= 1

    def fault(self, bad: np.ndarray, places: Sequence[int]) -> str:
        """The start of a message about the first marked cell of those columns."""
        row, column = divmod(int(bad.argmax()), len(places))
        value = cells.shortened(self.column(places[column])[row])
        others = int(bad.sum()) - 1
        return (
            f"{self.source}, {self.row(row)}, column {self.name(places[column])}: "
            + (repr(value) if value else "an empty cell")
            + (f" (and {cells.counted(others, 'more cell')})" if others else "")
        )


def vector(values: Any) -> np.ndarray:
    """Anything as a plain array, in which a missing value is NaN or None: pandas' own cannot be compared."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind in "biuf" else None, values.data)  # type: ignore[arg-type]
    array = values.to_numpy() if hasattr(values, "isna") else np.asarray(values)
    pandas = sys.modules.get("pandas")  # until it is imported, none of its values can exist
    if pandas and array.dtype.kind == "O" and type(pandas.NA) in set(map(type, array.flat)):
        array = array.copy()
        array[pandas.isna(array)] = None
    return array
