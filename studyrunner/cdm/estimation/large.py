"""The E-step of a large fit, by whichever kernel is cheapest and does not underflow."""

import itertools
import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.em import Expectations
from studyrunner.cdm._kernels.products import Products, Room, fill_expectations_by_products, link_products
from studyrunner.cdm._kernels.vectors import WIDE, whole_vectors
from studyrunner.cdm.estimation.parts import PART_WORK, Kernel, Parts, by_chunks, parts_by_chunks, work_of
from studyrunner.cdm.estimation.patterns import Patterns
from studyrunner.cdm.frames import MISSING
from studyrunner.cdm.models.arrays import ModelArrays
from studyrunner.cdm.parallel import Team

SHARING_CLASSES = 100  # from seven attributes on, it can pay to share products between classes
PRODUCT_WORK = {np.float32: 0.9, np.float64: 1.8}  # for one person and one product, in the units of `work_of`
COUNTS_AT_ONCE = 2  # the last E-step is by chunks, and so gives counts, if that is at most this many times the work


def is_large(patterns: Patterns, classes: int) -> bool:
    """Whether the fit can gain from sharing products between classes, or from threads."""
    return classes >= SHARING_CLASSES or parts_by_chunks(patterns, classes) >= 2


class Tiles:
    """The responses as the kernel for products takes them, and the order in which it joins the items."""

    def __init__(self, patterns: Patterns, responses: np.ndarray, q: np.ndarray) -> None:
        self.patterns, self._responses, self._q = patterns, responses, q
        self.work = 0.0  # of all the E-steps that were taken on them

    @cached_property
    def by_group(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each group's answers (tiles, items, WIDE) and weights (tiles, WIDE). Persons of no weight fill the last."""
        found, items = [], self._responses.shape[1]
        for first, last in itertools.pairwise(self.patterns.bounds.tolist()):
            answers = np.full((whole_vectors(last - first, WIDE), items), MISSING, np.int8)
            answers[: last - first] = self._responses[self.patterns.person[first:last]]
            weight = np.append(self.patterns.weight[first:last], np.zeros(len(answers) - last + first))
            found.append((answers.reshape(-1, WIDE, items).transpose(0, 2, 1).copy(), weight.reshape(-1, WIDE)))
        return found

    @cached_property
    def _joins(self) -> np.ndarray:
        """(items − 1, 2): the pairs of sets to join, each set named by its first item.

        Rows of Q are read as binary numbers, with the attribute of the fewest items as the highest digit, and sorted.
        Neighbours that first differ in a low digit are joined first. The last join so brings together the items with
        and without that attribute, and each half has been built in the same way.
        """
        q = self._q.reshape(-1, *self._q.shape[-2:]).max(axis=0)
        numbers = q[:, np.argsort(-q.sum(axis=0), kind="stable")] @ (1 << np.arange(q.shape[1]))
        order = np.argsort(numbers, kind="stable")
        other_end, pairs = list(range(len(q))), []  # of the run of sorted items that ends at each place
        for gap in np.argsort(numbers[order[1:]] ^ numbers[order[:-1]], kind="stable").tolist():
            first, last = other_end[gap], other_end[gap + 1]
            other_end[first], other_end[last] = last, first
            pairs.append((first, gap + 1))
        return order[np.array(pairs)]

    def products(self, latent_group: np.ndarray) -> Products:
        """Those for the classes of a table (classes, items)."""
        values = latent_group.T.copy()
        lowest = values.min(axis=1)
        sizes = values.max(axis=1) - lowest + 1
        # An item's latent groups are consecutive, and so are its leaves.
        item, shift = np.arange(len(values)).repeat(sizes), sizes.cumsum(dtype=np.intp) - sizes - lowest
        spare = Products(item, np.arange(len(item)) - shift[item], *np.empty((2, values.size), np.uint32))
        seen = np.zeros(2 << len(latent_group).bit_length(), np.uint32)
        made = link_products(values + shift[:, None], self._joins, seen, spare)
        return spare._replace(left=spare.left[:made].copy(), right=spare.right[:made].copy())


class EStep:
    """Calling it fills `expected` at the probabilities that this then holds, and returns the log-likelihood.

    Products are shared in single precision if that is cheapest, and `precision` then says so. Where a likelihood
    underflows, double precision takes over, and then the kernel for chunks, which rescales its products. Only that
    one gives `counts` by class.
    """

    def __init__(self, tiles: Tiles, model: ModelArrays, team: Team) -> None:
        self.tiles, self.model, self.team = tiles, model, team
        self.expected = Expectations.empty(model)
        _, classes, items = model.latent_group.shape
        self._precisions = []  # those in which shared products are the cheaper
        if classes >= SHARING_CLASSES and items > 1:
            self._products = [tiles.products(own) for own in model.latent_group]
            self._values = max(len(own.item) + len(own.left) for own in self._products)
            self._precisions = [own for own in PRODUCT_WORK if self._work(own) < self._work(None)]
        self._parts: dict[Any, Parts] = {}

    @property
    def precision(self) -> Any:
        """That of the shared products, or None if the kernel for chunks is in use."""
        return self._precisions[0] if self._precisions else None

    def __call__(self) -> float:
        while math.isnan(loglik := self._in(self.precision)) and self._precisions:
            del self._precisions[0]
        return loglik

    def exactly(self, loglik: float) -> tuple[float, Expectations]:
        """The last call's `loglik` and a copy of its expectations, in double precision. Their `counts` may be empty."""
        precision = self.precision
        if precision is np.float32:  # what did not underflow in single precision does not in double
            precision = np.float64 if COUNTS_AT_ONCE * self._work(np.float64) < self._work(None) else None
            loglik = self._in(precision)
        found = self.expected._replace(counts=self.expected.counts[:, :0]) if precision else self.expected
        return loglik, Expectations(*map(np.copy, found))

    def _in(self, precision: Any) -> float:
        if precision not in self._parts:
            self._parts[precision] = (
                self._by_products(precision)
                if precision
                else by_chunks(self.tiles.patterns, self.model.latent_group, self.expected, self.team)
            )
        self.tiles.work += self._work(precision)
        return self._parts[precision]()

    def _work(self, precision: Any) -> float:
        if not precision:
            return work_of(self.tiles.patterns, self.expected.prior.shape[1])
        return PRODUCT_WORK[precision] * self._values * sum(weight.size for _, weight in self.tiles.by_group)

    def _by_products(self, precision: Any) -> Parts:
        def kernel_of(group: int, rows: slice) -> Kernel:
            answers, weight = self.tiles.by_group[group]
            return partial(fill_expectations_by_products, answers[rows], weight[rows], self._products[group])

        expected = self.expected._replace(counts=np.empty((len(self._products), 0, 0, 0)))
        sizes = [len(weight) for _, weight in self.tiles.by_group]
        (_, classes, items), leaves = self.model.latent_group.shape, max(len(own.item) for own in self._products)
        room_of = partial(Room.of, self._values, items, leaves, classes, precision)
        return Parts(expected, sizes, self._work(precision) / PART_WORK, kernel_of, room_of, self.team)
