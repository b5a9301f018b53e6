"""The one kind of table that every format is written from: a list of columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pyarrow as pa

# A data frame, a dict of columns, or, where two names may be the same, a list of `Column`s. A long table may be an
# iterator of at least one of these, each with its next rows.
Table: TypeAlias = Any


@dataclass(frozen=True)
class Column:
    name: str
    values: Any  # a list, or an array of NumPy, pandas or Arrow
    is_level: bool = False  # its values name the rows, as a factor's levels do, and so are never rounded

    def rows(self, start: int, stop: int | None) -> "Column":
        return replace(self, values=self.values[start:stop])

    def to_list(self) -> list[Any]:
        """The values as `plain` gives them."""
        values = self.values.tolist() if hasattr(self.values, "tolist") else self.values
        if set(map(type, values)) <= {str, int, float, bool, type(None)}:  # spares a call for each value
            return [value if value == value else None for value in values]
        return list(map(plain, values))

    def to_arrow(self) -> "pa.Array":
        """Numbers, booleans or text. A column of anything else, or of several kinds, becomes text."""
        import pyarrow as pa

        if isinstance(self.values, pa.Array):
            return self.values
        if hasattr(self.values, "dtype") and self.values.dtype.kind in "biuf":
            return pa.array(self.values, from_pandas=True)  # which takes NaN for missing
        values = self.to_list()
        try:
            if not pa.types.is_nested((array := pa.array(values)).type):
                return array
        except (pa.ArrowException, OverflowError):
            pass
        return pa.array([None if value is None else str(value) for value in values])


def chunks(table: Table) -> Iterator[list[Column]]:
    """The columns of each chunk of a table. A data frame names those that hold levels in `attrs["levels"]`."""
    for part in table if isinstance(table, Iterator) else [table]:
        levels = getattr(part, "attrs", {}).get("levels", ())
        yield part if isinstance(part, list) else [Column(str(name), own, name in levels) for name, own in part.items()]


def columns(table: Table, limit: int | None = None) -> tuple[list[Column], int]:
    """The first `limit` rows of a table, or all, as columns that hold lists; and the number of rows that it has."""
    found: list[Column] = []
    length = 0
    for chunk in chunks(table):
        found = found or [replace(column, values=[]) for column in chunk]
        room = None if limit is None else max(0, limit - length)
        for whole, part in zip(found, chunk, strict=True):
            whole.values.extend(part.rows(0, room).to_list())
        length += len(chunk[0].values) if chunk else 0
    return found, length


def records(table: Table) -> list[dict[str, Any]]:
    """The rows of a table of one chunk, each as a dict of plain values."""
    (found,) = chunks(table)
    names = [column.name for column in found]
    if any(type(column.values).__module__.startswith("pyarrow") for column in found):
        import pyarrow as pa

        return pa.StructArray.from_arrays([column.to_arrow() for column in found], names).tolist()  # thrice as fast
    return [dict(zip(names, row, strict=True)) for row in zip(*(column.to_list() for column in found), strict=True)]


def is_empty(values: Any) -> bool:
    return all(plain(value) in (None, "") for value in values)


def plain(value: Any) -> Any:
    """A value as one of Python's own types, with None for whatever is missing."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else float(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
