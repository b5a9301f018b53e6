"""Response patterns, encoded for the E-step.

The test is cut into chunks of a few items. The answers seen in a chunk form a tree: a node is its parent's answers
and one more. A person is then one node in each chunk, and a missing cell is simply a node not added. Chunks that a
person skipped whole are left out, so a booklet costs what its own items do.
"""

import math
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place, in_place_kernel, inner
from studyrunner.cdm._kernels.vectors import LANES, load_word

WIDEST = 8  # items in a chunk: the bytes of a word
RESCALE_ITEMS = 64  # 1e-4 to this power, times the least class probability, is still a normal float
TILE = 1024  # persons at a time: enough to pay for tabulating the nodes, and the most that `log_and_invert` takes
TILE_FLOATS = 2**21  # or fewer, to keep their posteriors under this


class Patterns(NamedTuple):
    nodes: np.ndarray  # (patterns, chunks), uint32: the nodes of the chunks answered, times LANES, then the root
    weight: np.ndarray  # (patterns,): the total weight of the persons who answered so
    bounds: np.ndarray  # (groups + 1,): each group's run of patterns
    parent: np.ndarray  # (nodes,): node 0 is the root, with no answers
    answer: np.ndarray  # (nodes,): the node's last answer, as 2 × item + response
    stretch: int  # chunks that can be multiplied with no risk of underflow
    pattern: np.ndarray  # (persons,): each person's pattern
    person: np.ndarray  # (patterns,): each pattern's first person


@in_place
def _ternary(word: np.uint64, size: int) -> np.intp:
    """The first `size` bytes of a word as the digits of one number in base 3: pairs, then fours, then all eight."""
    word &= np.uint64(2**64 - 1) >> np.uint64(64 - 8 * size)
    bytes_, pairs = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0000FFFF0000FFFF)
    word = (word & bytes_) + np.uint64(3) * (word >> np.uint64(8) & bytes_)
    word = (word & pairs) + np.uint64(9) * (word >> np.uint64(16) & pairs)
    return np.intp((word & np.uint64(0xFFFFFFFF)) + np.uint64(81) * (word >> np.uint64(32)))


@inner
def encode(responses: np.ndarray, width: int, sizes: np.ndarray, merge: bool) -> Patterns:
    """Build the trees for chunks of `width` items, and if `merge`, keep one of each group's equal patterns."""
    persons, items = responses.shape
    chunks = (items + width - 1) // width
    most_nodes = chunks * min(3**width, persons * width) + 1
    room = Patterns(
        np.empty((persons, chunks), np.uint32),
        np.zeros(persons),
        np.zeros(len(sizes) + 1, np.intp),
        np.zeros(most_nodes, np.intp),
        np.zeros(most_nodes, np.intp),
        RESCALE_ITEMS // width,
        np.empty(persons, np.intp),
        np.empty(persons, np.intp),
    )
    digits, known = np.zeros(responses.size + 8, np.int8), np.zeros(chunks * 3**width, np.uint32)
    seen = np.zeros(2 ** int(math.log2(persons + 1) + 2) * merge, np.uint32)
    made, found, longest = _fill_patterns(responses, width, sizes, digits, known, seen, room)
    nodes, weight, bounds, parent, answer, stretch, pattern, person = room
    nodes = np.ascontiguousarray(nodes[:found, :longest])
    return Patterns(nodes, weight[:found], bounds, parent[:made], answer[:made], stretch, pattern, person[:found])


@in_place_kernel
def _fill_patterns(
    responses: np.ndarray,
    width: int,
    sizes: np.ndarray,
    digits: np.ndarray,
    known: np.ndarray,
    seen: np.ndarray,
    room: Patterns,
) -> tuple[int, int, int]:
    """Fill the `room`. It returns the numbers of nodes and of patterns, and the most chunks that anyone answered.

    `known` holds the node of a chunk's answers, read as a number in base 3. `seen` is a hash table of the patterns,
    counted from 1. Its size is a power of two, or 0 if equal patterns are to stay apart.
    """
    nodes, weight, bounds, parent, answer, _, pattern, person = room
    items, chunks, slots = responses.shape[1], nodes.shape[1], len(seen)
    codes = len(known) // chunks
    for place in range(responses.size):
        digits[place] = responses.flat[place] + 1
    made, found, n, longest = 1, 0, 0, 1
    for group in range(len(sizes)):
        for _person in range(sizes[group]):
            key, used = np.uint64(group), 0
            for chunk in range(chunks):
                first, size = chunk * width, min(width, items - chunk * width)
                base = chunk * codes
                node = np.intp(known[np.uintp(base + _ternary(load_word(digits, n * items + first), size))])
                if node == 0:
                    for item in range(first, first + size):
                        if responses[n, item] >= 0:
                            code = base + _ternary(load_word(digits, n * items + first), item - first + 1)
                            if known[code] == 0:
                                parent[made], answer[made] = node, 2 * item + responses[n, item]
                                known[code] = made
                                made += 1
                            node = np.intp(known[code])
                nodes[found, chunk] = 0  # a merged person may have stood here
                nodes[found, np.uintp(used)] = node * LANES
                used += int(node > 0)
                key = (key + np.uint64(node)) * np.uint64(0x9E3779B97F4A7C15)
            match, longest = found, max(longest, used)
            if slots:
                slot = np.intp(key >> np.uint64(32)) & (slots - 1)
                while seen[slot] and match == found:
                    other = int(seen[slot]) - 1
                    same = other >= bounds[group]
                    for chunk in range(chunks):
                        same &= nodes[other, chunk] == nodes[found, chunk]
                    if same:
                        match = other
                    else:
                        slot = (slot + 1) & (slots - 1)
                seen[slot] = match + 1
            if match == found:
                person[found] = n
                found += 1
            pattern[n] = match
            weight[match] += 1
            n += 1
        bounds[group + 1] = found
    return made, found, longest
