"""The parts of the observed information, by Louis's (1982) identity, and its inverse by blocks.

A *cell* is one latent group in one column of the responses. With r_ic the score that person i would have if their class
were known to be c, and wᵢ(c) the posterior, their score is sᵢ = Σ_c wᵢ(c) r_ic. Minus the Hessian is then

    H = B − X,    B = Σᵢ sᵢ sᵢ',    X = Σᵢ Σ_c wᵢ(c) r_ic r_ic'.

A class's likelihood is linear in each cell's probability and in its own, so X has only the products of two different
items, and those of an item with the prior. Under a true model they have the mean 0.

A person's posterior sits on few classes, and the work is in proportion to the number that are kept.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from studyrunner.cdm._kernels.scores import add_class_products, add_expected_squares
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.models.arrays import LOG, LOGIT
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.parallel import cores, one_blas_thread

STEP = 1e-5  # of a central difference: near the cube root of the precision of a float
MOST_SCORES = 2**26  # of one run: 256 MiB in single precision
MOST_THREADS = 4  # since each holds the scores of a run
# A run has so many patterns that its scores stay in the cache, or more to pay for a visit to each class's products.
RUN, RUN_PER_CLASS = 2**13, 8
BATCH = (
    240  # patterns of one class; not a power of two, at which the items' rows would compete for the same cache lines
)
# A test is taken in sections of about `LONG_SECTION` latent groups at most. `SHORT_SECTION` serves where two draws from
# a person's posterior differ with a probability under `LITTLE_DOUBT` on average.
SHORT_SECTION, LONG_SECTION, LITTLE_DOUBT = 256, 2048, 0.005

Invert = Callable[[np.ndarray], np.ndarray]
Run = TypeVar("Run")
Result = TypeVar("Result")


def jacobian(function: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray) -> np.ndarray:
    """(values, parameters): the derivatives of a smooth `function`, by central differences."""
    changes = [np.ravel(function(parameters + h) - function(parameters - h)) for h in STEP * np.eye(len(parameters))]
    return np.transpose(changes) / (2 * STEP)


@dataclass(frozen=True, repr=False)
class SparsePosteriors:
    """The posteriors of a run of patterns, class by class, with most of the small ones rounded to 0."""

    rows: slice  # among all patterns
    pattern: np.ndarray  # (entries,): counted from the first of the run
    posterior: np.ndarray  # (entries,)
    bounds: np.ndarray  # (classes + 1,): each class's run of entries


def sparse_posteriors(
    solution: Solution, group: int, success: np.ndarray, prior: np.ndarray, floor: np.ndarray | float, width: int
) -> list[SparsePosteriors]:
    """Those at `success` (items, classes), in runs for scores of about that `width`.

    Where a pattern has w expected persons in a class, and w is under the class's `floor`, they are rounded up to the
    floor in a share w / floor of such cases, and otherwise down to 0. To drop them all would lose some of the missing
    information. The cases are picked by multiples of two irrational numbers, which spread evenly and need no seed.
    """
    patterns, classes = solution.patterns, len(prior)
    (first, end), floors = patterns.bounds[group : group + 2].tolist(), np.broadcast_to(floor, classes)

    def run(ends: tuple[int, int]) -> SparsePosteriors:
        places, values, limits = [], [], np.empty((0, 0))
        for rows, tile in posterior_tiles(patterns._replace(bounds=np.array(ends)), success, prior):
            if len(limits) < len(tile):
                limits = np.add.outer(np.arange(1, len(tile) + 1) * 5**0.5 / 2, np.arange(classes) * 2**0.5)
                limits = (limits - np.floor(limits)) * floors
            persons = tile * patterns.weight[rows, None]
            kept = np.flatnonzero(persons > limits[: len(tile)])
            places.append(kept + (rows.start - ends[0]) * classes)
            values.append(persons.take(kept))
        (pattern, class_), posterior = np.divmod(np.concatenate(places), classes), np.concatenate(values)
        posterior = np.maximum(posterior, floors[class_])
        posterior /= np.bincount(pattern, posterior)[pattern]
        order = np.argsort(class_.astype(np.min_scalar_type(classes)), kind="stable")
        bounds = np.append(0, np.bincount(class_, minlength=classes).cumsum())
        return SparsePosteriors(slice(*ends), pattern[order].astype(np.uint32), posterior[order], bounds)

    count = -(-(end - first) // min(max(RUN, RUN_PER_CLASS * classes), MOST_SCORES // width))
    return list(_in_threads(run, list(pairwise(first + (end - first) * k // count for k in range(count + 1)))))


def _in_threads(function: Callable[[Run], Result], runs: Sequence[Run]) -> Iterator[Result]:
    """The results in the order of the `runs`, so that no sum of them depends on the number of threads."""
    if (threads := min(cores(), len(runs), MOST_THREADS)) == 1:
        yield from map(function, runs)
        return
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, runs)


def sections(solution: Solution, runs: Iterable[SparsePosteriors]) -> list[slice]:
    """Runs of the items' response functions. Each section's errors take the other items as known.

    Time and memory are then linear in the items. Items bear on one another only through the doubt about persons'
    classes, which a long test leaves only if the model is wrong. docs/standard-errors.md says what is then lost.
    """
    design, weight, size = solution.design, solution.patterns.weight, LONG_SECTION
    cells, functions = design.n_latent_groups, int(design.function_of.max()) + 1
    if cells > SHORT_SECTION:
        agreement = sum(weight[run.rows][run.pattern] @ run.posterior**2 for run in runs) / weight.sum()
        size = SHORT_SECTION if 1 - agreement < LITTLE_DOUBT else LONG_SECTION
    if cells <= size:
        return [slice(0, functions)]
    section = design.arrays.latent_group_offsets[:functions] * -(-cells // size) // cells
    return [slice(*ends) for ends in pairwise([*np.unique(section, return_index=True)[1].tolist(), functions])]


def item_blocks(design: Design, matrices: Iterable[tuple[slice, np.ndarray]]) -> list[np.ndarray]:
    """Each item's own block, as in `design.item_blocks`, from the sections' latent groups and their matrices."""
    result = [np.empty((*own.shape, own.shape[1])) for _, own, _ in design.item_blocks]
    for section, matrix in matrices:
        for (_, latent_groups, _), out in zip(design.item_blocks, result, strict=True):
            places = latent_groups - section.start
            is_here = (places[:, 0] >= 0) & (places[:, 0] < len(matrix))
            out[is_here] = matrix[places[is_here, :, None], places[is_here, None]]
    return result


@dataclass(frozen=True, repr=False)
class ScoreColumns:
    """The columns of one group's scores: first the cells of some items, in the items' order, and then the prior's."""

    items: slice | np.ndarray
    cell: np.ndarray  # (classes, those items)
    item_bounds: np.ndarray  # (those items + 1,): each one's run of cells
    success: np.ndarray  # (cells,)
    prior_columns: np.ndarray  # (classes, any): the parameters of the prior on which a class's probability depends
    prior_scores: np.ndarray  # the same: ∂ log π(c) / ∂λ for those

    def products(
        self, solution: Solution, runs: Sequence[SparsePosteriors], precision: type[np.floating]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """B and X, and for the cells what the diagonal of B is expected to be. They are summed in that `precision`."""
        p, cells, patterns = self.success, len(self.success), solution.patterns
        columns = np.hstack([self.cell, cells + self.prior_columns]).astype(np.uint32, order="C")
        by_answer, bounds = np.column_stack([0 * p, 1 / (p - 1), 1 / p]).astype(precision), self.item_bounds
        width = cells + int(self.prior_columns.max(initial=-1)) + 1
        responses, of_prior = solution.responses[:, self.items], np.ascontiguousarray(self.prior_scores)

        def of_run(run: SparsePosteriors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            answers = np.add(responses[patterns.person[run.rows]].T, 1, order="C").view(np.uint8)
            roots = np.sqrt(patterns.weight[run.rows], dtype=precision)
            scores, entries = np.zeros((width, len(roots)), precision), (run.pattern, run.posterior, run.bounds)
            cross, batch = np.zeros((width, width), precision), np.empty((len(bounds) + 1, BATCH), precision)
            add_class_products(*entries, answers, roots, columns, by_answer, of_prior, scores, cross, batch)
            add_expected_squares(scores, roots, bounds, np.empty_like(roots), expected := np.zeros(cells))
            return scores @ scores.T, cross, expected

        outer, cross, expected = next(results := _in_threads(of_run, runs))
        for result in results:
            for total, part in zip((outer, cross, expected), result, strict=True):
                total += part
        return outer, cross + cross.T, expected


def link_curvature(solution: Solution, p: np.ndarray) -> np.ndarray:
    """(latent groups,): what the second derivative of a link adds to the diagonal of X, at the probabilities `p`."""
    curvature = np.zeros(len(p))
    for function, latent_groups, _ in solution.design.item_blocks:
        if function.link in (LOG, LOGIT):
            own, answers = p[latent_groups], solution.expected.answers[latent_groups]
            residuals = answers[..., 1] - solution.probabilities[latent_groups] * answers.sum(axis=2)
            bend = (1 - 2 * own) / (1 - own) if function.link == LOGIT else 1
            curvature[latent_groups] = residuals * bend / (own**2 * (1 - own))
    return curvature


def structure_curvature(solution: Solution) -> np.ndarray:
    """(parameters, parameters): the block of X for a structure that is not free, Σ n(α) ∂²π(α) / ∂λ∂λ' / π(α)."""
    design, structure = solution.design, solution.design.prior_model
    assert structure
    persons = (solution.expected.persons[:, design.class_of] * solution.within_class).ravel()
    scores = structure.scores(solution.structure_parameters).reshape(len(persons), -1)
    slopes = jacobian(lambda at: persons @ structure.scores(at).reshape(scores.shape), solution.structure_parameters)
    return scores.T * persons @ scores + (slopes + slopes.T) / 2


class BlockInverse:
    """The inverse of a symmetric matrix in which groups share some parameters, and have others to themselves.

    Each of the `matrices` is one group's [[A, C'], [C, D]], where A is on the shared parameters. The inverse's block
    for those is that of `common` + Σ (A − C' D⁻¹ C), so memory is linear in the groups. `invert_own` inverts each D.
    """

    def __init__(self, common: np.ndarray, matrices: Iterable[np.ndarray], invert: Invert, invert_own: Invert) -> None:
        size, self._own = len(common), []
        for matrix in matrices:
            inverse = invert_own(matrix[size:, size:])
            regression = inverse @ matrix[size:, :size]
            common = common + matrix[:size, :size] - matrix[:size, size:] @ regression
            self._own.append((inverse, regression))
        self.shared = invert(common)

    def solve(self, shared: np.ndarray, own: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The inverse times columns, which come and go as their `shared` rows and each group's `own`."""
        pairs = list(zip(self._own, own, strict=True))
        solved = self.shared @ (shared - sum(regression.T @ rows for (_, regression), rows in pairs))
        return solved, [inverse @ rows - regression @ solved for (inverse, regression), rows in pairs]
