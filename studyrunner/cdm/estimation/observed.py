"""The default standard errors: a sandwich around the observed information, steadied for small samples.

With H the observed information and B the outer product of the scores (see `louis`), the covariance of the estimates is
H⁻¹ B H⁻¹ whether or not the model is true (White, 1982). In a small sample that fails as it stands. The maximum fits
the noise, so that posteriors are too sharp there; many estimates lie on a bound; and H can be nearly singular. Four
adjustments mend this, and each fades as the sample grows. docs/findings/recovery.md has the evidence for them.

1. H and B are taken at smoothed estimates: an item gains one right and one wrong answer for each of its parameters, and
   each class that holds anyone gains a quarter of a person.
2. Both gain the information of one answer for each item parameter, and of two persons of known class.
3. The covariance is (H B⁻¹ H + ε B)⁻¹ with ε = 1 / (4 N), which exists even where H has no inverse. It is computed as
   −Im (H + i √ε B)⁻¹ / √ε, because that matrix, unlike the product, has no entries between two groups' classes.
4. A latent group's information rests on its rarer answer, so with few of those it is scaled to its expectation.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import scipy  # its submodules load on first use

from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import probability_derivatives, structure_scores
from studyrunner.cdm.estimation.louis import (
    LONG_SECTION,
    BlockInverse,
    ScoreColumns,
    SparsePosteriors,
    item_blocks,
    link_curvature,
    sections,
    sparse_posteriors,
    structure_curvature,
)
from studyrunner.cdm.parallel import one_blas_thread

ADDED_TO_CLASS, KNOWN_PERSONS = 0.25, 2  # the persons of the first and second adjustments
FEW_ANSWERS = 10  # with up to so many of the rarer answer, the information is scaled all the way to its expectation
# Smaller posteriors are rounded: see `sparse_posteriors`. A class of fewer persons has a floor in proportion.
# That moves an error by under 1% as a rule, and by some percent where the items barely tell the classes apart.
FLOOR, SMALL_CLASS = 0.005, 10
MOST_CLASSES = 1024  # with a parameter each; smaller classes than these share the last one
RIDGE = 2e-6  # of the diagonal: just enough for a singular matrix to have an inverse in single precision


@dataclass(frozen=True, repr=False)
class _Prior:
    """One group's smoothed prior. Under the free structure, its parameters are the logarithms of its probabilities."""

    classes: np.ndarray  # those that hold anyone, the largest first
    probabilities: np.ndarray  # (those classes,)
    columns: np.ndarray  # as in `ScoreColumns`
    scores: np.ndarray
    known_information: np.ndarray  # (parameters, parameters): that of one person whose class is known

    @classmethod
    def of(cls, solution: Solution, group: int) -> "_Prior":
        persons = solution.expected.persons[group]
        classes = np.argsort(-persons, kind="stable")[: np.count_nonzero(persons > EMPTY * min(persons.max(), 1))]
        if solution.design.prior_model:
            prior, scores = solution.prior[group, classes], structure_scores(solution, group)[classes]
            return cls(classes, prior, np.indices(scores.shape)[1], scores, scores.T * prior @ scores)
        prior = (persons[classes] + ADDED_TO_CLASS) / (persons[classes] + ADDED_TO_CLASS).sum()
        columns = np.arange(len(classes)).clip(max=MOST_CLASSES - 1)
        return cls(classes, prior, columns[:, None], np.ones((len(prior), 1)), np.diag(np.bincount(columns, prior)))


class ObservedSandwich:
    """The covariance of a solution's estimates, for a simple random sample whose groups share all the items."""

    def __init__(self, solution: Solution) -> None:
        design, self.solution = solution.design, solution
        self._answers = solution.expected.answers[: design.n_latent_groups].sum(axis=1)
        self._added = np.empty(design.n_latent_groups)
        for function, latent_groups, _ in design.item_blocks:
            self._added[latent_groups] = 2 * len(function.start) / len(function.mastered)
        self.success = (solution.probabilities * self._answers + self._added / 2) / (self._answers + self._added)
        for function, latent_groups, _ in design.fixed_blocks:
            self.success[latent_groups] = function.success
        self._priors = [_Prior.of(solution, group) for group in range(design.n_groups)]
        self._bounds = design.arrays.latent_group_offsets[: design.function_of.max() + 2].astype(np.intp)
        self._root_of_epsilon = 0.5 / len(solution.responses) ** 0.5

    @cached_property
    def _sections(self) -> list[slice]:
        return sections(self.solution, chain(*self._kept_posteriors))

    def _posteriors(self, group: int) -> list[SparsePosteriors]:
        solution, prior = self.solution, self._priors[group]
        success = self.success[solution.design.latent_group[group, prior.classes].T]
        sizes = prior.probabilities * solution.expected.persons[group].sum()
        floor = FLOOR * np.minimum(sizes / SMALL_CLASS, 1)
        width = len(prior.known_information) + min(self._bounds[-1], LONG_SECTION)
        return sparse_posteriors(solution, group, success, prior.probabilities, floor, width)

    def _invert(self, items: slice) -> tuple[BlockInverse, np.ndarray]:
        with one_blas_thread():  # NumPy and SciPy each have a pool of threads, and the two would fight
            return self._inverse_of(items)

    def _products(self, group: int, items: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`ScoreColumns.products`, by latent group. Those of an item that is given on several occasions are summed."""
        design, prior = self.solution.design, self._priors[group]
        item = design.function_of[group].astype(np.intp)  # of each column of the responses
        is_tied = not np.array_equal(item, np.arange(len(self._bounds) - 1))
        columns = np.flatnonzero((items.start <= item) & (item < items.stop)) if is_tied else items
        sizes = np.diff(self._bounds)[item[columns]]
        bounds = np.append(0, sizes.cumsum())
        shifts = self._bounds[item[columns]] - bounds[:-1]
        cell = design.latent_group[group][:, columns][prior.classes] - shifts
        latent_group = np.arange(bounds[-1]) + shifts.repeat(sizes)  # of each cell
        scores = ScoreColumns(columns, cell, bounds, self.success[latent_group], prior.columns, prior.scores)
        outer, cross, expected = scores.products(self.solution, self._kept_posteriors[group], np.float32)
        if not is_tied:
            return outer, cross, expected
        first, end = self._bounds[[items.start, items.stop]]
        rows = np.append(latent_group, end + np.arange(len(prior.known_information))) - first
        sums = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))))
        return sums @ outer @ sums.T, sums @ cross @ sums.T, np.bincount(latent_group - first, expected, end - first)

    def _inverse_of(self, items: slice) -> tuple[BlockInverse, np.ndarray]:
        """(H + i √ε B)⁻¹ for the parameters of these items and of the prior, and the items' covariance of success."""
        solution, design, lift = self.solution, self.solution.design, 1 + 1j * self._root_of_epsilon
        bounds = self._bounds[items.start : items.stop + 1]
        cells, size = slice(bounds[0], bounds[-1]), bounds[-1] - bounds[0]
        p, matrices, (squares, expected) = self.success[cells], [], np.zeros((2, size))
        for group, prior in enumerate(self._priors):
            outer, cross, own_expected = self._products(group, items)
            squares, expected = squares + outer.diagonal()[:size], expected + own_expected
            outer[size:, size:] += KNOWN_PERSONS * prior.known_information
            if design.prior_model:
                cross[size:, size:] = self._structure_curvature / design.n_groups
            matrices.append(np.empty(outer.shape, np.complex64))
            matrices[-1].real, matrices[-1].imag = outer - cross, self._root_of_epsilon * outer

        added = self._added[cells] / (2 * p * (1 - p))
        share = FEW_ANSWERS / np.maximum(self._answers[cells] * np.minimum(p, 1 - p), FEW_ANSWERS)
        scale = np.sqrt(1 + share * (expected - squares) / (squares + added))
        common = (added * scale**2 * lift - link_curvature(solution, self.success)[cells]).astype(np.complex64)
        if design.has_free_probabilities:
            derivatives, common = None, np.diag(common)
            for matrix in matrices:
                matrix[:size] *= (factors := scale.astype(np.float32))[:, None]
                matrix[:, :size] *= factors
        else:
            derivatives = probability_derivatives(solution, self.success, items).astype(np.float32)
            derivatives = derivatives[:, derivatives.any(axis=0)]  # a fixed item has none
            common, scaled = derivatives.T * common @ derivatives, derivatives * scale.astype(np.float32)[:, None]
            for group, matrix in enumerate(matrices):
                rows = np.vstack([scaled.T @ matrix[:size], matrix[size:]])
                matrices[group] = np.hstack([rows[:, :size] @ scaled, rows[:, size:]])
        own = len(common)
        common = np.pad(common, (0, self._n_shared)) if self._n_shared else common
        # Among free classes H = B, so their block is a real matrix times one complex number.
        inverse = BlockInverse(common, matrices, _invert, lambda block: _invert(block.real) / lift)
        covariance = inverse.shared[:own, :own].imag / -self._root_of_epsilon
        return inverse, covariance if derivatives is None else derivatives @ covariance @ derivatives.T

    @property
    def _n_shared(self) -> int:
        """The parameters of the prior that all groups share."""
        return len(self.solution.structure_parameters) if self.solution.design.prior_model else 0

    @cached_property
    def _structure_curvature(self) -> np.ndarray:
        return structure_curvature(self.solution)

    @cached_property
    def _whole(self) -> tuple[BlockInverse, np.ndarray]:
        return self._invert(self._sections[0])

    @cached_property
    def _without_items(self) -> BlockInverse:
        return self._invert(slice(0, 0))[0]

    @cached_property
    def _kept_posteriors(self) -> list[list[SparsePosteriors]]:
        return [self._posteriors(group) for group in range(len(self._priors))]

    def _by_section(self) -> Iterable[tuple[BlockInverse, np.ndarray]]:
        if len(self._sections) == 1:
            return [self._whole]
        return (self._invert(items) for items in self._sections)

    def of_items(self) -> list[np.ndarray]:
        """For each of the design's `item_blocks`, the covariances of success: (items, latent groups, latent groups)."""
        runs = (slice(*self._bounds[[items.start, items.stop]]) for items in self._sections)
        return item_blocks(self.solution.design, zip(runs, (own for _, own in self._by_section()), strict=True))

    def effective_answers(self, variances: np.ndarray) -> np.ndarray:
        """(latent groups,): so many answers by persons of known class would give success these `variances`.

        A latent group that nobody is in has none, whatever the second adjustment added.
        """
        with np.errstate(divide="ignore"):  # a fixed item is known exactly
            counts = self.success * (1 - self.success) / variances
        for function, latent_groups, _ in self.solution.design.item_blocks:
            if function.is_saturated:
                counts[latent_groups] *= (self._answers[latent_groups] + 1e-6).clip(max=1)
        return counts

    def of_means(self, features: np.ndarray, *, items_known: bool = False) -> np.ndarray:
        """(groups, features, groups, features): the covariance of the groups' means of `features` (profiles, features).

        In a long test, each section adds what its items' errors add to the covariance with all items known.
        """
        solution, design, size = self.solution, self.solution.design, features.shape[1]
        gradients, pooled = [], np.zeros((design.n_groups, size) * 2)
        for group, prior in enumerate(self._priors):
            gradient = np.zeros((len(prior.known_information), design.n_groups, size))
            if design.prior_model:
                scores = design.prior_model.scores(solution.structure_parameters)
                scores = scores.reshape(design.n_groups, len(features), -1)[group]
                gradient[:, group] = scores.T * solution.profile_probabilities[group] @ features
            else:
                means = design.class_totals(features.T * solution.within_class[group]).T[prior.classes]
                means -= prior.probabilities @ means
                np.add.at(gradient[:, group], prior.columns[:, 0], prior.probabilities[:, None] * means)
                # The classes that share the last parameter also vary among themselves, as a multinomial sample does.
                rest, shares = means[MOST_CLASSES - 1 :], prior.probabilities[MOST_CLASSES - 1 :]
                if len(rest):
                    rest = rest - shares @ rest / shares.sum()
                    pooled[group, :, group] = rest.T * shares @ rest / solution.expected.persons[group].sum()
            gradients.append(gradient.reshape(len(gradient), -1))

        def covariance(inverse: BlockInverse) -> np.ndarray:
            shared = np.zeros((len(inverse.shared), design.n_groups * size))
            shared[len(shared) - self._n_shared :] = sum(gradient[: self._n_shared] for gradient in gradients)
            own = [gradient[self._n_shared :] for gradient in gradients]
            solved, own_solved = inverse.solve(shared, own)
            total = shared.T @ solved.imag + sum(a.T @ b.imag for a, b in zip(own, own_solved, strict=True))
            return total.reshape(pooled.shape) / -self._root_of_epsilon

        if items_known:
            return pooled + covariance(self._without_items)
        total = pooled + sum(covariance(inverse) for inverse, _ in self._by_section())
        if further := len(self._sections) - 1:
            total -= further * covariance(self._without_items)
        return total


def _invert(matrix: np.ndarray) -> np.ndarray:
    """That of a symmetric matrix. SciPy, unlike NumPy, keeps its single precision and uses its symmetry."""
    scale = 1 / np.sqrt(np.abs(matrix.diagonal()) + np.float32(1e-12))
    scale = np.outer(scale, scale)
    matrix = (matrix + matrix.T) * (scale / 2)
    matrix.flat[:: len(matrix) + 1] += RIDGE
    # SciPy warns of a matrix that only the ridge makes regular. Its flat directions rightly get huge variances.
    with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
        return scipy.linalg.inv(matrix, overwrite_a=True, check_finite=False) * scale
