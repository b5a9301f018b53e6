"""The quick way through a text file whose rows all have the same number of cells, none of them awkward.

Cells are cut from the bytes a machine word at a time, so none becomes a Python object and pandas is not imported.
"""

import re
from typing import TextIO

import numpy as np

BLOCK = 1 << 17  # characters parsed at a time, few enough to stay in the processor's cache
LONGEST = 64  # bytes in a cell: every cell of a column takes as much memory as its longest

_KEEP = np.array([256**length - 1 for length in range(9)], dtype="<u8")  # masks for a word's first bytes
_KEEP_SHORT = _KEEP[:5].astype("<u4")


def columns(stream: TextIO, separator: str, width: int) -> list[np.ndarray] | None:
    """The rest of the stream as arrays of UTF-8 bytes, or None if it needs a full CSV parser."""
    blocks = []
    while text := stream.read(BLOCK) + stream.readline():
        block = _block(text if text[-1] == "\n" else text + "\n", separator, width)
        if block is None and (packed := re.sub(r"\n( *\n)+", "\n", f"\n{text}\n")[1:]) != text:
            block = _block(packed, separator, width) if packed else [np.zeros(0, "S4")] * width
        if block is None:
            return None
        blocks.append(block)
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)] or None


def _block(text: str, separator: str, width: int) -> list[np.ndarray] | None:
    raw = text.encode() + bytes(LONGEST)
    data = np.frombuffer(raw, np.uint8)
    breaks = data == ord("\n")
    ends = np.flatnonzero(breaks | (data == ord(separator)))
    if len(ends) != width * np.count_nonzero(breaks) or not breaks[ends[width - 1 :: width]].all():
        return None
    starts = np.zeros_like(ends)
    np.add(ends[:-1], 1, out=starts[1:])
    if '"' in text:
        quoted = np.flatnonzero(data.take(starts) == ord('"'))
        starts[quoted] += 1
        ends[quoted] -= 1
        closed = (ends[quoted] >= starts[quoted]) & (data[ends[quoted]] == ord('"'))
        if not closed.all() or np.count_nonzero(data == ord('"')) != 2 * len(quoted):
            return None
    lengths = (ends - starts).reshape(-1, width)
    if lengths.max() > LONGEST or (separator == " " and not lengths.all()):  # a run of spaces is one separator
        return None
    words = np.ndarray(len(raw) - 7, "<u8", raw, strides=1)  # the eight bytes that start at each byte
    short = np.ndarray(len(raw) - 3, "<u4", raw, strides=1).take(starts).reshape(-1, width) & _KEEP_SHORT.take(
        lengths, mode="clip"
    )
    found = list(short.T.copy().view("S4"))
    for place in np.flatnonzero(np.bincount(np.flatnonzero(lengths > 4) % width)):
        start, length = starts[place::width], lengths[:, place]
        parts = [words[start + at] & _KEEP.take(length - at, mode="clip") for at in range(0, length.max(), 8)]
        found[place] = np.column_stack(parts).view(f"S{8 * len(parts)}")[:, 0]
    return found
