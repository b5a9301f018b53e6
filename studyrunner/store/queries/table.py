"""The rows that a query gives."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


class Table(NamedTuple):
    """Named columns, and rows of Python's own values, with None for a missing one."""

    columns: list[str]
    rows: list[tuple[Any, ...]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def to_frame(self) -> "pd.DataFrame":
        """As a data frame, in which `value` and `mcse` are floats even if all are missing."""
        import pandas as pd  # slow to import, and `list` and `status` do without it

        frame = pd.DataFrame(self.rows, columns=self.columns)
        return frame.astype({name: float for name in ("value", "mcse") if name in frame})
