"""The E-step beside NumPy, and beside the least time that this processor needs for its arithmetic and its memory."""

from collections.abc import Iterator

import numba
import numpy as np

from benchmarks.harness import Row, seconds
from studyrunner.cdm._kernels.estep import e_step
from studyrunner.cdm._kernels.vectors import LANES, aligned, broadcast, load, store, total
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import workspace_at


@numba.njit
def arithmetic(operations: int) -> float:
    """So many vector products and sums, in chains that never wait for each other or for memory."""
    one, a, b, c, d = broadcast(1 + 1e-15), broadcast(1.0), broadcast(2.0), broadcast(3.0), broadcast(4.0)
    e, f, g, h = broadcast(5.0), broadcast(6.0), broadcast(7.0), broadcast(8.0)
    for _ in range(operations // 8):
        a, b, c, d, e, f, g, h = a * one, b * one, c * one, d * one, e + one, f + one, g + one, h + one
    return total(a + b + c + d + e + f + g + h)


@numba.njit
def traffic(table: np.ndarray, tally: np.ndarray, visits: int) -> float:
    """So many reads of a table's vectors, and then updates of as large a one, in order and with no look-up."""
    a, b, one = broadcast(0.0), broadcast(0.0), broadcast(1.0)
    for _ in range(visits * LANES // len(table)):
        for place in range(0, len(table) - LANES, 2 * LANES):
            a, b = a + load(table, place), b + load(table, place + LANES)
    for _ in range(visits * LANES // len(table)):
        for place in range(0, len(tally), LANES):
            store(tally, place, load(tally, place) + one)
    return total(a + b)


def in_numpy(right: np.ndarray, success: np.ndarray, prior: np.ndarray) -> np.ndarray:
    joint = right @ np.log(success / (1 - success)) + np.log1p(-success).sum(axis=0) + np.log(prior)
    posterior = np.exp(joint - joint.max(axis=1, keepdims=True))
    return right.T @ (posterior / posterior.sum(axis=1, keepdims=True))


def rows(persons: int, items: int, classes: int) -> Iterator[Row]:
    rng = np.random.default_rng(1)
    responses = rng.integers(2, size=(persons, items), dtype=np.int8)
    success, prior, right = rng.uniform(0.1, 0.9, (items, classes)), np.full(classes, 1 / classes), responses * 1.0
    patterns = pack(responses, classes)
    work, nodes = workspace_at(patterns, success, prior), len(patterns.parent)
    ours, label = seconds(lambda: e_step(patterns, work, 0), 31), f"{persons:,} × {items} × {classes:,}"
    # A visit is a chunk of a person, or a node: one product on the way down and one sum on the way back.
    visits = (patterns.nodes.size + nodes * -(-persons // len(work.scale))) * len(work.prior) // LANES
    table, tally = aligned(nodes * LANES), aligned(nodes * LANES)
    yield Row(label, ours, "NumPy", seconds(lambda: in_numpy(right, success, prior)))
    yield Row(label, ours, "its arithmetic alone", seconds(lambda: arithmetic(2 * visits), 31))
    yield Row(label, ours, "its table's reads and writes alone", seconds(lambda: traffic(table, tally, visits), 31))


def measure() -> Iterator[Row]:
    for shape in [(1000, 30, 32), (20_000, 100, 128), (1000, 48, 4096)]:
        yield from rows(*shape)
