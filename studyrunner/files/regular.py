"""The quick way through a text file. It declines a file with a fault, which the csv module then finds and explains.

Cells are cut from the bytes by array operations, so few become Python objects. `numpy.loadtxt` takes up to twice as
long, and pandas, besides being slow to import, cannot tell a short row from one that ends in empty cells.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TextIO

import numpy as np

BLOCK = 1 << 18  # characters parsed at a time, few enough to stay in the processor's cache
LONGEST = 64  # bytes in a cell of an array, where every cell takes as much memory as the longest
MOST_LINES = 100  # by which a block is lengthened to close a quotation

NEWLINE, SPACE, QUOTE = b'\n "'


@dataclass
class Spans:
    """Where the cells of a block are in its bytes."""

    starts: np.ndarray  # (cells,)
    ends: np.ndarray  # (cells,)
    breaks: np.ndarray  # (lines,): the newline that ends each
    unquoted: dict[int, bytes] = field(default_factory=dict)  # by start: cells that are no slice of the bytes


def columns(stream: TextIO, separator: str, width: int, least: int) -> list[np.ndarray] | None:
    """The rest of the stream as arrays of UTF-8 bytes, without padding or empty lines.

    A row may stop after `least` cells, or run past `width` with empty ones. Any other row gives None.
    """
    blocks = []
    for text in _texts(stream):
        lines = (text.replace("\t", " ") if separator == " " else text).encode()
        # Every cell lies between two edges, and LONGEST bytes can be read from its start.
        raw = b"".join([b"\n", lines, b"" if text.endswith("\n") else b"\n", bytes(LONGEST)])
        spans = _words(raw) if separator == " " else _cells(raw, separator)
        if '"' in text and not _unquote(spans, raw, separator, width):
            return None
        if (grid := _grid(spans, width, least)) is None:
            return None
        blocks.append(_cut(raw, *grid, spans.unquoted))
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)] or None


def swallows_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a cell is rather the rows between two stray quotation marks than a remark of several lines."""
    return "\n" in cell and cell.count(separator) >= max(3, width - 1)


def _texts(stream: TextIO) -> Iterator[str]:
    while text := stream.read(BLOCK) + stream.readline():
        lines, quotes = [text], text.count('"') if '"' in text else 0
        while quotes % 2 and len(lines) < MOST_LINES:
            lines.append(stream.readline())
            quotes += lines[-1].count('"')
        yield "".join(lines)


def _cells(raw: bytes, separator: str) -> Spans:
    data = np.frombuffer(raw, np.uint8)
    is_break = data == NEWLINE
    is_edge = is_break | (data == ord(separator))
    breaks = np.flatnonzero(is_break)[1:]
    if SPACE in raw:
        is_space = data == SPACE
        if (is_space[1:] & is_edge[:-1]).any() or (is_space[:-1] & is_edge[1:]).any():
            solid = np.flatnonzero(~is_space)
            edges = np.flatnonzero(is_edge.take(solid))
            starts = solid.take(edges[:-1] + 1)
            return Spans(starts, np.maximum(starts, solid.take(edges[1:] - 1) + 1), breaks)
    edges = np.flatnonzero(is_edge)
    return Spans(edges[:-1] + 1, edges[1:], breaks)


def _words(raw: bytes) -> Spans:
    """A run of spaces is one separator."""
    data = np.frombuffer(raw, np.uint8)[:-LONGEST]
    is_break = data == NEWLINE
    is_gap = is_break | (data == SPACE)
    edges = np.flatnonzero(is_gap[1:] != is_gap[:-1]) + 1
    return Spans(edges[::2], edges[1::2], np.flatnonzero(is_break)[1:])


def _unquote(spans: Spans, raw: bytes, separator: str, width: int) -> bool:
    """Take the quotation marks off, and say whether each was closed. One in the middle of a cell is only a letter."""
    is_quote = np.frombuffer(raw, np.uint8) == QUOTE
    quoted = np.flatnonzero(is_quote.take(spans.starts))
    first, last = spans.starts[quoted], spans.ends[quoted] - 1
    simple = (last > first) & is_quote.take(last)
    if not simple.all() or np.count_nonzero(is_quote) != 2 * len(quoted):
        seen = is_quote.cumsum(dtype=np.int32)
        simple &= seen.take(last) - seen.take(first) == 1
    spans.starts[quoted], spans.ends[quoted] = first + simple, last + 1 - simple
    if simple.all():
        return True

    # The rest hold a separator, a line end or a quotation mark of their own, and were cut into pieces.
    whole = re.compile(rb'"((?:[^"]++|"")*+)"([^\n%b]*)' % separator.encode())
    bounds = [0]
    for start in first[~simple].tolist():
        if start < bounds[-1]:
            continue
        if not (found := whole.match(raw, start)):
            return False
        cell = spans.unquoted[start] = found[1].replace(b'""', b'"') + found[2]
        if NEWLINE in cell and swallows_rows(cell.decode(), separator, width):
            return False
        bounds += start + 1, found.end()
    is_inside = np.repeat(np.arange(len(bounds)) % 2 == 1, np.diff([*bounds, len(raw)]))
    kept = ~is_inside.take(spans.starts)
    spans.starts, spans.ends = spans.starts[kept], spans.ends[kept]
    spans.breaks = spans.breaks[~is_inside.take(spans.breaks)]
    return True


def _grid(spans: Spans, width: int, least: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Each cell's start and length: (columns, rows)."""
    starts, lengths, breaks = spans.starts, spans.ends - spans.starts, spans.breaks
    if len(starts) == width * len(breaks):
        rows = starts.reshape(-1, width).T.copy()
        if (rows[-1] <= breaks).all() and (rows[0, 1:] > breaks[:-1]).all():
            return rows, lengths.reshape(-1, width).T.copy()
    stops = starts.searchsorted(breaks, "right")
    counts = np.diff(stops, prepend=0)
    firsts = stops - counts
    letters = np.concatenate(([0], lengths.cumsum()))  # before each cell
    kept = (counts == width) | (letters[stops] > letters[firsts])
    firsts, stops, counts = firsts[kept], stops[kept], counts[kept]
    if (counts < least).any() or (letters[stops] > letters[np.minimum(firsts + width, stops)]).any():
        return None
    places = firsts + np.arange(width)[:, None]
    present = places < stops
    return starts.take(places, mode="clip") * present, lengths.take(places, mode="clip") * present


def _cut(raw: bytes, starts: np.ndarray, lengths: np.ndarray, unquoted: dict[int, bytes]) -> list[np.ndarray]:
    """The columns. Those of one size in bytes are cut together."""
    longest = lengths.max(axis=1, initial=0)
    sizes = np.where(longest > 4, -(-longest // 8) * 8, 4)
    if unquoted:
        is_unquoted = np.zeros(len(raw), bool)
        is_unquoted[list(unquoted)] = True
        sizes[is_unquoted.take(starts).any(axis=1)] = LONGEST + 1
    found: dict[int, np.ndarray] = {}
    for size in set(sizes.tolist()):
        places = np.flatnonzero(sizes == size)
        if size > LONGEST:
            cut = [_objects(raw, starts[place], lengths[place], unquoted) for place in places]
        else:
            cut = list(_fixed(raw, starts[places], lengths[places], size))
        found.update(zip(places.tolist(), cut, strict=True))
    return [found[place] for place in range(len(sizes))]


def _fixed(raw: bytes, starts: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    windows = np.ndarray(len(raw) - size + 1, f"V{size}", raw, strides=1)  # the bytes that follow each byte
    masks = 255 * np.tri(size + 1, size, -1, np.uint8)  # row n keeps the first n
    cut = windows[starts].view(np.uint8)
    cut &= masks.view(f"V{size}").take(lengths).view(np.uint8)
    return cut.view(f"S{size}")


def _objects(raw: bytes, starts: np.ndarray, lengths: np.ndarray, unquoted: dict[int, bytes]) -> np.ndarray:
    spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    return np.array([unquoted.get(start, raw[start:end]) for start, end in spans], dtype=object)
