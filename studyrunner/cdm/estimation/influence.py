"""Each person's influence on the estimates, and the sandwich errors that follow from it (Binder, 1983).

The estimates ϑ solve Σᵢ wᵢ sᵢ(ϑ) = 0, where sᵢ is the gradient of log Lᵢ. To first order, a smooth function f of them
is therefore off by Σᵢ wᵢ uᵢ, with the influence

    uᵢ = ∇f' H⁻¹ sᵢ.

H is the observed information, minus the Hessian of the weighted log-likelihood. Unlike the outer product of the scores,
it is right whether or not the model is. `louis` computes its parts.

Empty classes and constraints that are met with equality are held where they are, as a small change of the weights does
not move them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain

import numpy as np
import scipy  # its submodules load on first use

from studyrunner.cdm._kernels.scores import answer_scores
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import invert, probability_derivatives, structure_scores
from studyrunner.cdm.estimation.louis import (
    LONG_SECTION,
    BlockInverse,
    ScoreColumns,
    SparsePosteriors,
    link_curvature,
    sections,
    sparse_posteriors,
    structure_curvature,
)
from studyrunner.cdm.estimation.patterns import TILE_FLOATS
from studyrunner.cdm.models.arrays import BOUND, FREE
from studyrunner.cdm.survey import Survey

NO_SLACK = 1e-6  # a constraint with less is met with equality
# Smaller posteriors are rounded: see `sparse_posteriors`. The floor rises where more would be kept than fit in 200 MB.
IMPROBABLE, MOST_POSTERIORS = 1e-6, 2**24

# A run of patterns, with matrices whose product is their influences. Totals by cluster are cheaper before it is taken.
_Tile = tuple[slice, list[np.ndarray]]


def is_at_bound(p: np.ndarray) -> np.ndarray:
    """Whether a probability is as near to 0 or 1 as EM allows, give or take its tolerance."""
    return np.minimum(p, 1 - p) < 2 * BOUND


@dataclass(frozen=True, repr=False)
class _Group:
    """One group's classes and posteriors."""

    solution: Solution
    number: int
    classes: np.ndarray  # those that hold anyone
    prior_scores: np.ndarray | None  # (those classes, parameters): ∂ log π / ∂λ; None under the free structure

    @classmethod
    def of(cls, solution: Solution, number: int) -> "_Group":
        persons = solution.expected.persons[number]
        if solution.design.prior_model:
            return cls(solution, number, np.arange(len(persons)), structure_scores(solution, number))
        return cls(solution, number, np.flatnonzero(persons > EMPTY * min(persons.max(), 1)), None)

    @cached_property
    def roots(self) -> np.ndarray:
        return np.sqrt(self.solution.prior[self.number, self.classes])

    @cached_property
    def latent_group(self) -> np.ndarray:
        """(classes, items)"""
        return self.solution.design.latent_group[self.number, self.classes].astype(np.intp)

    @cached_property
    def places(self) -> np.ndarray:
        """Where the roots of the free class probabilities stand among the parameters."""
        design, classes = self.solution.design, self.classes if self.prior_scores is None else self.classes[:0]
        return design.n_item_parameters + self.number * design.classes + classes

    @cached_property
    def runs(self) -> list[SparsePosteriors]:
        solution, weight = self.solution, self.solution.patterns.weight
        floor = weight.sum() / MOST_POSTERIORS if len(weight) * len(self.classes) > MOST_POSTERIORS else IMPROBABLE
        success = solution.probabilities[self.latent_group.T]
        width = len(self.classes) + min(solution.design.n_latent_groups, LONG_SECTION)
        return sparse_posteriors(solution, self.number, success, self.roots**2, floor, width)

    def posteriors(self, count: int) -> Iterator[tuple[slice, np.ndarray]]:
        """So many patterns at a time, each with its posteriors (patterns, classes)."""
        for run in self.runs:
            first, size = run.rows.start, run.rows.stop - run.rows.start
            matrix = scipy.sparse.csc_array((run.posterior, run.pattern, run.bounds), (size, len(self.classes)))
            by_row = matrix.tocsr() if size > count else None
            for low in range(0, size, count):
                tile = matrix if by_row is None else by_row[low : low + count]
                yield slice(first + low, first + min(low + count, size)), tile.toarray()

    def along_sphere(self, changes: np.ndarray) -> np.ndarray:
        """The part of `changes` (classes, any) in the roots of free probabilities that keeps their sum of squares."""
        return changes - np.outer(self.roots, self.roots @ changes) if len(changes) else changes


@dataclass(frozen=True, repr=False)
class _Scores:
    """One group's scores, in columns of its own: first its *cells* on some items, and then the parameters of its prior.

    A cell is one latent group in one column of the responses. So a response function may serve several columns.
    """

    group: _Group
    items: np.ndarray  # columns of the responses
    cell: np.ndarray  # (classes, those items)
    item: np.ndarray  # (cells,): among those items
    latent_group: np.ndarray  # (cells,)

    @classmethod
    def of(cls, group: _Group, latent_groups: slice) -> "_Scores":
        first, size = group.latent_group[0], latent_groups.stop
        items = np.flatnonzero((latent_groups.start <= first) & (first < size))
        keys = group.latent_group[:, items] + size * np.arange(len(items))
        distinct, cell = np.unique(keys, return_inverse=True)
        item, latent_group = np.divmod(distinct, size)
        return cls(group, items, cell.reshape(keys.shape), item, latent_group)

    def tiles(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of patterns, each with its unweighted scores, in bounded memory."""
        group, solution, cells = self.group, self.group.solution, len(self.item)
        p, members = solution.probabilities[self.latent_group], np.zeros((len(group.classes), cells))
        np.put_along_axis(members, self.cell, 1.0, axis=1)
        responses = solution.responses[:, self.items]
        for rows, posterior in group.posteriors(max(TILE_FLOATS // (cells + 2 * len(members)), 256)):
            of_prior = posterior * (2 / group.roots) if group.prior_scores is None else posterior @ group.prior_scores
            answers = responses[solution.patterns.person[rows]].take(self.item, axis=1)
            scores = np.empty((len(answers), cells + of_prior.shape[1]))
            answer_scores(posterior @ members, 1 / np.array([p - 1, p]), answers, np.ones(len(answers)), scores)
            scores[:, cells:] = of_prior
            yield rows, scores

    def information(self) -> np.ndarray:
        """(columns, columns): H, but for the second derivatives of the links and of the prior."""
        group, p = self.group, self.group.solution.probabilities[self.latent_group]
        if group.prior_scores is None:
            prior = np.arange(len(group.classes))[:, None], 2 / group.roots[:, None]
        else:
            prior = np.indices(group.prior_scores.shape)[1], group.prior_scores
        columns = ScoreColumns(self.items, self.cell, np.append(0, np.bincount(self.item).cumsum()), p, *prior)
        outer, cross, _ = columns.products(group.solution, group.runs, np.float64)
        return outer - cross


class _Section:
    """H⁻¹ for the parameters of some of the items' response functions and of the prior, with the others known.

    Its methods take the gradients of some values in two parts: `of_items` (the section's parameters, values), and
    `of_prior` (structure parameters, values).
    """

    def __init__(self, linear: "Linearisation", functions: slice) -> None:
        self.solution = solution = linear.solution
        model, ends = solution.design.arrays, [functions.start, functions.stop]
        self.latent_groups = slice(*model.latent_group_offsets[ends].tolist())
        self.parameters = slice(*model.parameter_offsets[ends].tolist())
        self.derivatives = scipy.sparse.csr_array(probability_derivatives(solution, items=functions))
        self.scores = [_Scores.of(group, self.latent_groups) for group in linear.groups]
        self._basis = scipy.sparse.csr_array(_free_directions(solution, functions))
        self._slopes = self.derivatives @ self._basis
        of_links, of_structure = linear.curvatures
        of_items = self._slopes.T @ (self._slopes * of_links[self.latent_groups, None])
        common = scipy.linalg.block_diag(of_items.toarray(), of_structure)
        self._inverse = BlockInverse(-common, map(self._information, self.scores), _invert, _invert)

    def _information(self, scores: _Scores) -> np.ndarray:
        """A group's part of H, on the free directions of the items' parameters and then on those of its prior."""
        matrix, group = scores.information(), scores.group
        slopes = self._slopes[scores.latent_group - self.latent_groups.start]
        cells = len(scores.item)
        if group.prior_scores is None:
            persons = self.solution.expected.persons[group.number]
            # This vanishes at the maximum, except for a class that is still emptying.
            matrix[cells:, cells:] += np.diag(2 * np.abs(persons.sum() - persons[group.classes] / group.roots**2))
        rows = np.vstack([slopes.T @ matrix[:cells], matrix[cells:]])
        return np.hstack([rows[:, :cells] @ slopes, rows[:, cells:]])

    def solve(self, of_items: np.ndarray, of_prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """H⁻¹ ∇f, in the same two parts."""
        design, free = self.solution.design, self._basis.shape[1]
        groups = [(scores.group, scores.group.places - design.n_item_parameters) for scores in self.scores]
        shared = np.vstack([self._basis.T @ of_items, of_prior if design.prior_model else of_prior[:0]])
        shared, own = self._inverse.solve(shared, [group.along_sphere(of_prior[at]) for group, at in groups])
        solved = shared[free:] if design.prior_model else np.zeros(of_prior.shape)
        for (group, at), rows in zip(groups, own, strict=True):
            solved[at] = group.along_sphere(rows)
        return self._basis @ shared[:free], solved

    def influences(self, of_items: np.ndarray, of_prior: np.ndarray) -> Iterator[_Tile]:
        """Those of each run of patterns, as its scores and their loadings, from what `solve` gave."""
        of_probabilities, size = self.derivatives @ of_items, self.solution.design.n_item_parameters
        for scores in self.scores:
            own = of_prior[scores.group.places - size] if scores.group.prior_scores is None else of_prior
            loadings = np.vstack([of_probabilities[scores.latent_group - self.latent_groups.start], own])
            for rows, tile in scores.tiles():
                yield rows, [tile, loadings]


class Linearisation:
    """The first-order effect of each person on a `Solution`, with any groups, weights, item models and structure.

    Parameters
    ----------
    solution : Solution
        At a maximum of the likelihood.

    Notes
    -----
    A `gradient` (values, parameters) is that of some functions of `solution.parameters`. The free class probabilities
    of different groups share no person, so H is inverted by blocks, in memory linear in the groups.

    A long test is taken in `sections`. Each adds what its own items add to the influence with all items known.
    """

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self.groups = [_Group.of(solution, group) for group in range(solution.design.n_groups)]
        of_structure = structure_curvature(solution) if solution.design.prior_model else np.empty((0, 0))
        self.curvatures = link_curvature(solution, solution.probabilities), of_structure
        self._functions = sections(solution, chain.from_iterable(group.runs for group in self.groups))

    @cached_property
    def _first(self) -> _Section:
        return _Section(self, self._functions[0])

    @cached_property
    def _without_items(self) -> _Section:
        return _Section(self, slice(0, 0))

    def _sections(self) -> Iterator[_Section]:
        yield self._first
        yield from (_Section(self, functions) for functions in self._functions[1:])

    def _solved(self, gradient: np.ndarray) -> Iterator[tuple[_Section, tuple[np.ndarray, np.ndarray]]]:
        """Sections, each with its term of H⁻¹ ∇f."""
        of_prior = gradient[:, self.solution.design.n_item_parameters :].T
        for section in self._sections():
            yield section, section.solve(gradient[:, section.parameters].T, of_prior)
        if further := len(self._functions) - 1:
            yield self._without_items, self._without_items.solve(of_prior[:0], -further * of_prior)

    def gradient_of_means(self, features: np.ndarray) -> np.ndarray:
        """(groups, features, parameters): that of each group's mean of `features` (profiles, features)."""
        solution, design = self.solution, self.solution.design
        gradient = np.zeros((design.n_groups, features.shape[1], len(solution.parameters)))
        if design.prior_model:
            scores = design.prior_model.scores(solution.structure_parameters).reshape(len(gradient), len(features), -1)
            gradient[..., design.n_item_parameters :] = features.T * solution.profile_probabilities[:, None] @ scores
            return gradient
        for group, own, probabilities in zip(self.groups, gradient, solution.profile_probabilities, strict=True):
            own[:, group.places] = 2 * design.class_totals(features.T * probabilities)[:, group.classes] / group.roots
        return gradient

    def _by_pattern(self, gradient: np.ndarray) -> np.ndarray:
        result = np.zeros((len(self.solution.patterns.weight), len(gradient)))
        for section, solved in self._solved(gradient):
            for rows, (scores, loadings) in section.influences(*solved):
                result[rows] += scores @ loadings
        return result

    def influence(self, gradient: np.ndarray) -> np.ndarray:
        """(persons, values): each person's unweighted influence u, in the order of `solution.responses`."""
        return self._by_pattern(gradient)[self.solution.patterns.pattern]

    def sandwich(self, gradient: np.ndarray, survey: Survey, offsets: np.ndarray | None = None) -> np.ndarray:
        """(values, values): `survey.covariance` of the influences.

        The `survey` is in the order of `solution.responses`. `offsets` (groups, values) are added to the influence of
        each person of a group, for values that depend on the groups' shares of the population too.
        """
        patterns = self.solution.patterns
        if len(self._functions) > 1:
            tiles: Iterable[_Tile] = [(slice(0, len(patterns.weight)), [self._by_pattern(gradient)])]
        else:
            tiles = self._first.influences(*next(self._solved(gradient))[1])
        if offsets is not None:
            group_of = np.arange(len(offsets)).repeat(np.diff(patterns.bounds))
            tiles = ((rows, [reduce(np.matmul, factors) + offsets[group_of[rows]]]) for rows, factors in tiles)
        return _covariance(tiles, patterns.pattern, survey, len(gradient))

    def of_probabilities(self, survey: Survey) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of latent groups, each with the `sandwich` of their success, and the variances that H⁻¹ alone gives."""
        for section in self._sections():
            slopes = section.derivatives.toarray()
            solved = section.solve(slopes.T, np.zeros((len(self.solution.structure_parameters), len(slopes))))
            matrix = _covariance(section.influences(*solved), self.solution.patterns.pattern, survey, len(slopes))
            yield section.latent_groups, matrix, np.sum(slopes * solved[0].T, axis=1)


def _covariance(tiles: Iterable[_Tile], pattern: np.ndarray, survey: Survey, size: int) -> np.ndarray:
    """(size, size): `survey.covariance` of the patterns' influences, without keeping one for each person."""
    if survey.n_replicates:
        return survey.covariance(np.vstack([reduce(np.matmul, factors) for _, factors in tiles])[pattern])
    if survey.cluster is None:
        roots, result = np.sqrt(np.bincount(pattern, survey.weight**2)), np.zeros((size, size))
        for rows, factors in tiles:
            weighted = reduce(np.matmul, factors) * roots[rows, None]
            result += weighted.T @ weighted
        return result * len(survey.weight) / survey.df
    weights = scipy.sparse.csc_array((survey.weight, (np.unique(survey.cluster, return_inverse=True)[1], pattern)))
    totals = np.zeros((weights.shape[0], size))
    for rows, (first, *others) in tiles:
        present = np.unique((own := weights[:, rows]).indices)
        totals[present] += reduce(np.matmul, others, own[present] @ first)
    return Survey(np.ones(len(totals))).covariance(totals)


def _invert(matrix: np.ndarray) -> np.ndarray:
    """Along a flat ridge, the observed information can come out just below 0."""
    np.fill_diagonal(matrix := matrix.copy(), np.abs(matrix.diagonal()))
    return invert(matrix)


def _free_directions(solution: Solution, functions: slice) -> np.ndarray:
    """(parameters, directions): a basis of the changes in these functions' parameters that keep to every bound."""
    model = solution.design.arrays
    first, end = model.parameter_offsets[[functions.start, functions.stop]]
    parameters, basis, is_free = solution.parameters[first:end], np.eye(end - first), np.ones(end - first, bool)
    is_inside = ~is_at_bound(parameters)
    for function in range(functions.start, functions.stop):
        own = slice(*model.parameter_offsets[function : function + 2] - first)
        if model.link[function] == FREE:
            is_free[own] = is_inside[own]
            continue
        rows = slice(*model.constraint_offsets[function : function + 2])
        constraints = model.constraints[rows, : own.stop - own.start]
        if len(active := constraints[constraints @ parameters[own] - model.floor[rows] < NO_SLACK]):
            basis[own, own] = np.linalg.svd(active)[2].T
            is_free[own.start : own.start + np.linalg.matrix_rank(active)] = False
    return basis[:, is_free]
