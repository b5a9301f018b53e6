"""An E-step in parts that threads can take.

How the persons are cut into parts depends only on the size of the fit, and the parts are summed in order. So the result
is the same on any number of cores.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.em import Expectations, fill_expectations
from studyrunner.cdm._kernels.estep import workspace
from studyrunner.cdm._kernels.patterns import TILE
from studyrunner.cdm._kernels.vectors import whole_vectors
from studyrunner.cdm.estimation.patterns import Patterns
from studyrunner.cdm.parallel import Team

# Work is counted in products of one person's likelihood in one class with one chunk of items. Each takes about 0.1 ns.
PART_WORK = 4e6  # the least in a part: handing it to a thread then costs a tenth of its time
MOST_PARTS = 64
MOST_BYTES = 2**27  # of the parts' counts together. The threads' scratch may take eight times that

Kernel = Callable[[Expectations, Any], float]  # it fills one group's expectations with the help of some scratch


class Parts:
    """Calling it fills `expected` at the probabilities that this then holds, and returns the log-likelihood.

    Parameters
    ----------
    sizes : (groups,)
        The rows of each group. What a row is, the kernel knows.
    wanted : float
        About how many parts there should be. Each group has at least one.
    kernel_of : callable
        From a group and a slice of its rows, to the kernel for that part.
    scratch_of : callable
        It makes the scratch of one thread, a tuple of arrays.
    """

    def __init__(
        self,
        expected: Expectations,
        sizes: Sequence[int],
        wanted: float,
        kernel_of: Callable[[int, slice], Kernel],
        scratch_of: Callable[[], Any],
        team: Team,
    ) -> None:
        parts = 2 ** int(math.log2(min(max(wanted, 1), MOST_PARTS)))  # a power of two keeps most machines' cores even
        each = [max(1, min(size, round(parts * size / sum(sizes)))) for size in sizes]
        self._team = team
        self._kernels: list[Callable[[Any], float]] = []
        self._sums: list[tuple[np.ndarray, np.ndarray]] = []  # (parts, ...), and where their sum goes
        answers = iter(self._in_parts(expected.answers, sum(each)))
        for group, (size, count) in enumerate(zip(sizes, each, strict=True)):
            prior, *totals = (field[group : group + 1] for field in expected[1:5])
            by_class = [self._in_parts(total, count) for total in totals]
            for part, (counts, persons, squares) in enumerate(zip(*by_class, strict=True)):
                own = Expectations(expected.probabilities, prior, counts, persons, squares, next(answers))
                rows = slice(size * part // count, size * (part + 1) // count)
                self._kernels.append(partial(kernel_of(group, rows), own))
        self._scratches = [scratch_of()]
        needed = sum(np.size(field) * 8 for field in self._scratches[0])
        threads = min(team.size, len(self._kernels), max(2, 8 * MOST_BYTES // needed))
        self._scratches += [scratch_of() for _ in range(threads - 1)]

    def _in_parts(self, total: np.ndarray, count: int) -> np.ndarray:
        """(count, ...): an array like `total` for each part to fill. A single part fills `total` itself."""
        if count == 1:
            return total[None]
        self._sums.append((np.zeros((count, *total.shape)), total))
        return self._sums[-1][0]

    def __call__(self) -> float:
        loglik = sum(self._team.share(self._kernels, self._scratches))
        for parts, total in self._sums:
            np.add.reduce(parts, out=total)
        return loglik


def work_of(patterns: Patterns, classes: int) -> float:
    """That of one E-step by chunks."""
    return patterns.nodes.size * whole_vectors(classes)


def parts_by_chunks(patterns: Patterns, classes: int) -> float:
    """How many parts are worth making. Each tabulates the nodes anew, which takes about half a tile's time."""
    return min(work_of(patterns, classes) / PART_WORK, 2 * len(patterns.weight) / TILE)


def by_chunks(patterns: Patterns, latent_group: np.ndarray, expected: Expectations, team: Team) -> Parts:
    """The E-step of `_kernels.estep`, in which persons share the products of chunks of items."""
    _, classes, items = latent_group.shape

    def kernel_of(group: int, rows: slice) -> Kernel:
        own = patterns._replace(bounds=patterns.bounds[group] + np.array([rows.start, rows.stop]))
        return partial(fill_expectations, own, latent_group[group : group + 1])

    wanted = min(parts_by_chunks(patterns, classes), MOST_BYTES / expected.counts[0].nbytes)
    scratch_of = partial(workspace, len(patterns.parent), len(patterns.weight), items, classes)
    return Parts(expected, np.diff(patterns.bounds).tolist(), wanted, kernel_of, scratch_of, team)
