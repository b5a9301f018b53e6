"""The distinct values among millions of byte strings, by a hash table, which is quicker than sorting them."""

from functools import reduce
from math import gcd

import numpy as np

_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: a product's top bits depend on every bit


def factorize_bytes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows at which a value first appears, and each row's place among those."""
    words = np.ascontiguousarray(values).view(f"u{gcd(values.itemsize, 8)}").reshape(len(values), -1).T
    changes = np.concatenate(([True], reduce(np.logical_or, (word[1:] != word[:-1] for word in words))))
    if 4 * np.count_nonzero(changes) < len(values):  # as in a sorted column: each run is looked up once
        heads = np.flatnonzero(changes)
        firsts, places = factorize_bytes(values[heads])
        return heads[firsts], places.repeat(np.diff(heads, append=len(values)))
    earliest = _earliest(words)
    firsts = np.flatnonzero(earliest == np.arange(len(values), dtype=earliest.dtype))
    place_of = np.empty(firsts[-1] + 1, np.intp)
    place_of[firsts] = np.arange(len(firsts))
    return firsts, place_of.take(earliest)


def _earliest(words: np.ndarray, salt: int = 0) -> np.ndarray:
    """For each value of (words, values), the first that equals it. Those that lose their slot go round again."""
    count = words.shape[1]
    bits = count.bit_length()
    slots = np.full(count, salt, np.uint64)
    for word in words:
        slots ^= word
        slots *= _SCATTER
    slots >>= np.uint64(64 - bits)
    owners = np.full(1 << bits, count, np.int32)
    np.minimum.at(owners, slots.view(np.int64), np.arange(count, dtype=np.int32))
    earliest = owners.take(slots.view(np.int64))
    lost = np.flatnonzero(reduce(np.logical_or, (word.take(earliest) != word for word in words)))
    if len(lost):
        earliest[lost] = lost[_earliest(words[:, lost], salt + 1)]
    return earliest
