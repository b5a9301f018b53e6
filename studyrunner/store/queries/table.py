"""The rows that a query gives."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


class Table(NamedTuple):
    """Named columns, and rows of Python's own values, with None for a missing one."""

    columns: list[str]
    rows: list[tuple[Any, ...]]
    notes: tuple[str, ...] = ()  # of a summary: why a measure or a method has no rows, or what its rows do not show
    versus: str | None = None  # of a summary: the method or the level from which its values are differences

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def to_frame(self) -> "pd.DataFrame":
        """As a data frame. A summary's has `attrs["levels"]`, the columns that name its rows and are never rounded."""
        import pandas as pd  # slow to import, and `list` and `status` do without it

        frame = pd.DataFrame(self.rows, columns=self.columns)
        if "measure" in self.columns:
            frame.attrs["levels"] = levels = self.columns[: self.columns.index("method")]
            frame.attrs |= {key: value for key in ("notes", "versus") if (value := getattr(self, key))}
            for name, values in zip(levels, zip(*self.rows, strict=True), strict=False):
                if set(map(type, values)) == {int, type(None)}:  # a tag, which would turn into floats
                    frame[name] = pd.array(values, dtype="Int64")
            for name in ("value", "mcse"):
                frame[name] = frame[name].astype(float)
        return frame
