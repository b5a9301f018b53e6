"""Where the table is in a sheet or a text file: under a title, with a header or without."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from studyrunner.cdm.data import cells
from studyrunner.errors import UserError

SAMPLE = 200  # rows that the layout is read from


@dataclass(frozen=True)
class Hints:
    """What the caller knows of a file before it is read."""

    names: Collection[str] = ()  # keys that the header should hold
    missing: Collection[float | str] = ()
    headed: bool = True  # False if it is known to have no header
    sheet: str | None = None


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...] | None
    start: int  # the first row below the header
    width: int
    notes: tuple[str, ...]

    @property
    def least(self) -> int:
        """The cells that a row must have: last columns with no name may be left off."""
        return self.width if self.names is None else max(place for place, name in enumerate(self.names) if name) + 1


def locate(rows: Sequence[Sequence[Any]], source: str, hints: Hints) -> Layout:
    """`rows` are the first rows of the file, empty ones included."""
    key = lru_cache(maxsize=None, typed=True)(cells.key)
    keys = [list(map(key, row)) for row in rows]
    filled = [number for number, row in enumerate(keys) if any(row)]
    if not filled:
        raise UserError(f"{source} is empty. Save or export it again.")
    widest = max(sum(map(bool, row)) for row in keys)

    def is_data(number: int) -> bool:
        return _is_data(keys[number], hints.missing)

    def is_title(number: int) -> bool:
        """A title has few cells, and no responses unless it is too short to be a row of the table."""
        count = sum(map(bool, keys[number]))
        if len(keys[number]) == 1 < widest:
            return True
        return count <= 2 and count < widest - 1 and not is_data(number)

    names = set(hints.names)
    top = max(filled, key=lambda number: len(names.intersection(keys[number])))
    headed = len(names.intersection(keys[top])) >= 2 and not is_data(top)
    if not headed:
        top = next((number for number in filled if not is_title(number)), filled[0])
        headed = hints.headed and not is_data(top)
    notes = []
    if above := [number for number in filled if number < top]:
        text = cells.shortened(" ".join(map(cells.label, rows[above[0]])))
        notes.append(f"{source}: skipped {cells.counted(len(above), 'line')} above the table, from {text!r}.")
    if not headed:
        return Layout(None, top, len(rows[top]), tuple(notes))
    header = [cells.label(cell) for cell in rows[top]]
    if _has_row_names(len(header), [keys[number] for number in filled if number > top]):
        notes.append(f"{source}: the header is one name short, so the first column was read as the names of the rows.")
        header.insert(0, "")
    return Layout(tuple(header), top + 1, len(header), tuple(notes))


def _is_data(keys: list[str], missing: Collection[float | str]) -> bool:
    """Responses outnumber the different words in a row of data; a header is words, or numbers that count up."""
    counting = [key for key in keys if key.isdecimal()]
    if len(counting) > 2 and list(map(int, counting)) in (
        list(range(len(counting))),
        list(range(1, len(counting) + 1)),
    ):
        return False
    codes = [cells.response(key, missing) for key in keys if key]
    words = {key for key in keys if cells.response(key, missing) == cells.INVALID}
    answers = sum(code in (0, 1) for code in codes)
    return answers >= len(words) or len(codes) - codes.count(cells.INVALID) > len(words)


def _has_row_names(width: int, body: list[list[str]]) -> bool:
    """R's write.table leaves the first column without a heading."""
    if not body or any(len(row) != width + 1 for row in body) or not any(row[-1] for row in body):
        return False
    return len({row[0] for row in body}) == len(body)
