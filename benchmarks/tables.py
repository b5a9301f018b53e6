"""Rows as Markdown. A ratio under its target is bold."""

from collections.abc import Iterable, Iterator

from benchmarks.harness import Row


def table(rows: list[Row]) -> Iterator[str]:
    shapes = list(dict.fromkeys(row.shape for row in rows if row.shape))
    if shapes:
        yield from _grid(rows, shapes)
        return
    yield from ("| Work | Ours, s | Peer | Theirs, s | Ratio | Target |", "|---|--:|---|--:|--:|--:|")
    for row in rows:
        target = "" if row.target is None else _number(row.target)
        yield _line([row.work, _number(row.ours), row.peer, _number(row.theirs), _ratio(row), target])


def _grid(rows: list[Row], shapes: list[str]) -> Iterator[str]:
    """Each cell is the ratio, with our milliseconds after it."""
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for row in sorted(rows, key=lambda row: row.work):
        cells.setdefault((row.work, row.peer), {})[row.shape] = f"{_ratio(row)} ({_number(1000 * row.ours, 2)})"
    yield from (_line(["Work", "Peer", *shapes]), "|---|---|" + "--:|" * len(shapes))
    for names, found in cells.items():
        yield _line([*names, *(found.get(shape, "") for shape in shapes)])


def _ratio(row: Row) -> str:
    return f"**{_number(row.ratio)}**" if row.is_missed else _number(row.ratio)


def _number(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10f}".rstrip("0").rstrip(".")


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"
