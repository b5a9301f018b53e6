"""Each person's influence on the estimates, and the sandwich errors that follow from it (Binder, 1983).

The estimates ϑ solve Σᵢ wᵢ sᵢ(ϑ) = 0, where sᵢ is the gradient of log Lᵢ. To first order, a smooth function f of them
is therefore off by Σᵢ wᵢ uᵢ, with the influence

    uᵢ = ∇f' H⁻¹ sᵢ.

H is the observed information, minus the Hessian of the weighted log-likelihood. Unlike the outer product of the scores,
it is right whether or not the model is. `louis` computes its parts.

Empty classes and constraints that are met with equality are held where they are, as a small change of the weights does
not move them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from studyrunner.cdm._kernels.scores import answer_scores
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import invert, probability_derivatives
from studyrunner.cdm.estimation.louis import (
    BlockInverse,
    ScoreColumns,
    link_curvature,
    sparse_posteriors,
    structure_curvature,
)
from studyrunner.cdm.estimation.patterns import TILE_FLOATS
from studyrunner.cdm.estimation.posteriors import SMALL_TILE
from studyrunner.cdm.models.arrays import BOUND, FREE
from studyrunner.cdm.survey import Survey

NO_SLACK = 1e-6  # a constraint with less is met with equality
IMPROBABLE = 1e-6  # smaller posteriors are rounded in the Hessian: see `sparse_posteriors`


def is_at_bound(p: np.ndarray) -> np.ndarray:
    """Whether a probability is as near to 0 or 1 as EM allows, give or take its tolerance."""
    return np.minimum(p, 1 - p) < 2 * BOUND


@dataclass(frozen=True, repr=False)
class _Group:
    """One group's scores, in columns of its own: first its *cells*, and then the parameters of its prior.

    A cell is one latent group in one column of the responses. So a response function may serve several columns.
    """

    solution: Solution
    number: int
    classes: np.ndarray  # those that hold anyone
    cell: np.ndarray  # (those classes, items)
    item: np.ndarray  # (cells,)
    latent_group: np.ndarray  # (cells,)
    prior_scores: np.ndarray | None  # (those classes, parameters): ∂ log π / ∂λ; None under the free structure

    @classmethod
    def of(cls, solution: Solution, number: int, profile_scores: np.ndarray | None) -> "_Group":
        design, persons = solution.design, solution.expected.persons[number]
        classes, prior_scores = np.flatnonzero(persons > EMPTY * min(persons.max(), 1)), None
        if profile_scores is not None:
            classes = np.arange(design.classes)
            prior_scores = design.class_totals(profile_scores[number].T * solution.within_class[number]).T
        latent_group = design.latent_group[number, classes].astype(np.intp)
        keys = latent_group + design.n_latent_groups * np.arange(latent_group.shape[1])
        distinct, cell = np.unique(keys, return_inverse=True)
        item, latent_group = np.divmod(distinct, design.n_latent_groups)
        return cls(solution, number, classes, cell.reshape(keys.shape), item, latent_group, prior_scores)

    @property
    def roots(self) -> np.ndarray:
        return np.sqrt(self.solution.prior[self.number, self.classes])

    @property
    def width(self) -> int:
        return len(self.item) + (len(self.classes) if self.prior_scores is None else self.prior_scores.shape[1])

    def along_sphere(self, changes: np.ndarray) -> np.ndarray:
        """The part of `changes` (classes, any) in the roots of free probabilities that keeps their sum of squares."""
        return changes - np.outer(self.roots, self.roots @ changes) if len(changes) else changes

    def tiles(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of patterns, each with its unweighted scores, in bounded memory."""
        solution, cells = self.solution, len(self.item)
        p, members = solution.probabilities[self.latent_group], np.zeros((len(self.classes), cells))
        np.put_along_axis(members, self.cell, 1.0, axis=1)
        small, count = solution.posterior_tiles(self.number), TILE_FLOATS // 4 // (self.width + len(self.classes))
        filled = ((rows, posterior[:, self.classes]) for rows, posterior in small)
        while run := list(islice(filled, 1 + count // SMALL_TILE)):
            rows, posterior = slice(run[0][0].start, run[-1][0].stop), np.vstack([tile for _, tile in run])
            answers = solution.responses[solution.patterns.person[rows]]
            scores, by_cell = np.empty((len(answers), self.width)), answers.take(self.item, axis=1)
            answer_scores(posterior @ members, 1 / np.array([p - 1, p]), by_cell, np.ones(len(answers)), scores)
            scores[:, cells:] = (
                posterior * (2 / self.roots) if self.prior_scores is None else posterior @ self.prior_scores
            )
            yield rows, scores

    def information(self) -> np.ndarray:
        """(width, width): H, but for the second derivatives of the links and of the prior."""
        solution, p = self.solution, self.solution.probabilities[self.latent_group]
        if self.prior_scores is None:
            prior = np.arange(len(self.classes))[:, None], 2 / self.roots[:, None]
        else:
            prior = np.indices(self.prior_scores.shape)[1], self.prior_scores
        columns = ScoreColumns(slice(None), self.cell, np.append(0, np.bincount(self.item).cumsum()), p, *prior)
        probabilities = solution.prior[self.number, self.classes]
        runs = sparse_posteriors(solution, self.number, p[self.cell.T], probabilities, IMPROBABLE, self.width)
        outer, cross, _ = columns.products(solution, runs, np.float64)
        return outer - cross


class Linearisation:
    """The first-order effect of each person on a `Solution`, with any groups, weights, item models and structure.

    Parameters
    ----------
    solution : Solution
        At a maximum of the likelihood.

    Notes
    -----
    Every method takes the `gradient` (values, parameters) of some functions of `solution.parameters`. The free class
    probabilities of different groups share no person, so H is inverted by blocks, in memory linear in the groups.
    """

    def __init__(self, solution: Solution) -> None:
        design = solution.design
        self.solution, self._profile_scores = solution, None
        if design.prior_model:
            scores = design.prior_model.scores(solution.structure_parameters)
            self._profile_scores = scores.reshape(design.n_groups, len(design.profiles), -1)
        self._groups = [_Group.of(solution, group, self._profile_scores) for group in range(design.n_groups)]
        self._derivatives = probability_derivatives(solution)
        self._shared = len(solution.parameters) if design.prior_model else design.n_item_parameters
        self._basis = _free_directions(solution, self._shared)

    def _to_shared(self, group: _Group, columns: np.ndarray) -> np.ndarray:
        """The chain rule, from a group's `columns` (width, any) to the parameters that all groups share."""
        cells, size = len(group.item), self.solution.design.n_item_parameters
        of_items = self._derivatives[group.latent_group].T @ columns[:cells]
        return np.vstack([of_items, columns[cells : cells + self._shared - size]])

    def _own(self, group: _Group) -> np.ndarray:
        """Where the roots of a group's free class probabilities stand among the parameters."""
        classes = group.classes if group.prior_scores is None else group.classes[:0]
        return self._shared + group.number * self.solution.design.classes + classes

    def _information(self, group: _Group) -> np.ndarray:
        """The group's part of H, on the free directions of the shared parameters and then on its own classes."""
        matrix, cells = group.information(), len(group.item)
        border = self._basis.T @ self._to_shared(group, matrix)
        shared = self._basis.T @ self._to_shared(group, border.T)
        if group.prior_scores is not None:
            return shared
        persons = self.solution.expected.persons[group.number]
        # This vanishes at the maximum, except for a class that is still emptying.
        emptying = np.diag(2 * np.abs(persons.sum() - persons[group.classes] / group.roots**2))
        return np.block([[shared, border[:, cells:]], [border[:, cells:].T, matrix[cells:, cells:] + emptying]])

    @cached_property
    def _inverse(self) -> BlockInverse:
        solution, size = self.solution, self.solution.design.n_item_parameters
        curvature, links = np.zeros((self._shared, self._shared)), link_curvature(solution, solution.probabilities)
        curvature[:size, :size] = self._derivatives.T * links @ self._derivatives
        if solution.design.prior_model:
            curvature[size:, size:] = structure_curvature(solution)
        common = -self._basis.T @ curvature @ self._basis
        return BlockInverse(common, map(self._information, self._groups), _invert, _invert)

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        """(parameters, values): H⁻¹ ∇f."""
        own = [group.along_sphere(gradient[:, self._own(group)].T) for group in self._groups]
        shared, own = self._inverse.solve(self._basis.T @ gradient[:, : self._shared].T, own)
        result = np.zeros(gradient.shape[::-1])
        result[: self._shared] = self._basis @ shared
        for group, rows in zip(self._groups, own, strict=True):
            result[self._own(group)] = group.along_sphere(rows)
        return result

    def _loadings(self, gradient: np.ndarray) -> Iterator[tuple[_Group, np.ndarray]]:
        """Each group, with the matrix (width, values) that takes its scores to influences."""
        solved, size = self._solve(gradient), self.solution.design.n_item_parameters
        of_probabilities = self._derivatives @ solved[:size]
        for group in self._groups:
            of_prior = solved[self._own(group)] if group.prior_scores is None else solved[size:]
            yield group, np.vstack([of_probabilities[group.latent_group], of_prior])

    def gradient_of_means(self, features: np.ndarray) -> np.ndarray:
        """(groups, features, parameters): that of each group's mean of `features` (profiles, features)."""
        solution, design = self.solution, self.solution.design
        gradient = np.zeros((design.n_groups, features.shape[1], len(solution.parameters)))
        for group, own, probabilities in zip(self._groups, gradient, solution.profile_probabilities, strict=True):
            if self._profile_scores is None:
                totals = design.class_totals(features.T * probabilities)
                own[:, self._own(group)] = 2 * totals[:, group.classes] / group.roots
            else:
                own[:, design.n_item_parameters :] = features.T * probabilities @ self._profile_scores[group.number]
        return gradient

    def influence(self, gradient: np.ndarray) -> np.ndarray:
        """(persons, values): each person's unweighted influence u, in the order of `solution.responses`."""
        patterns = self.solution.patterns
        result = np.empty((len(patterns.weight), len(gradient)))
        for group, loadings in self._loadings(gradient):
            for rows, scores in group.tiles():
                result[rows] = scores @ loadings
        return result[patterns.pattern]

    def model_covariance(self, gradient: np.ndarray) -> np.ndarray:
        """(values, values): ∇f' H⁻¹ ∇f, which holds for a simple random sample from the model."""
        return gradient @ self._solve(gradient)

    def sandwich(self, gradient: np.ndarray, survey: Survey, offsets: np.ndarray | None = None) -> np.ndarray:
        """(values, values): `survey.covariance` of the influences, without keeping one for each person.

        The `survey` is in the order of `solution.responses`. `offsets` (groups, values) are added to the influence of
        each person of a group, for values that depend on the groups' shares of the population too.
        """
        patterns, size = self.solution.patterns, len(gradient)
        offsets = np.zeros((len(self._groups), size)) if offsets is None else offsets
        if survey.n_replicates:
            group_of = np.searchsorted(patterns.bounds, patterns.pattern, side="right") - 1
            return survey.covariance(self.influence(gradient) + offsets[group_of])
        if survey.cluster is not None:
            totals = self._cluster_totals(gradient, survey, offsets)
            return Survey(np.ones(len(totals))).covariance(totals)
        squares, result = np.bincount(patterns.pattern, survey.weight**2), np.zeros((size, size))
        for group, loadings in self._loadings(gradient):
            meat, loadings = np.zeros((group.width + 1,) * 2), np.vstack([loadings, offsets[group.number]])
            for rows, scores in group.tiles():
                weighted = np.column_stack([scores, np.ones(len(scores))]) * np.sqrt(squares[rows])[:, None]
                meat += weighted.T @ weighted
            result += loadings.T @ meat @ loadings
        return result * len(survey.weight) / survey.df

    def _cluster_totals(self, gradient: np.ndarray, survey: Survey, offsets: np.ndarray) -> np.ndarray:
        """(clusters, values): Σ wᵢ uᵢ over the persons of each."""
        from scipy.sparse import csc_array

        assert survey.cluster is not None
        patterns = self.solution.patterns
        weights = csc_array((survey.weight, (np.unique(survey.cluster, return_inverse=True)[1], patterns.pattern)))
        totals = np.zeros((weights.shape[0], len(gradient)))
        for group, loadings in self._loadings(gradient):
            for rows, scores in group.tiles():
                present = np.unique((tile := weights[:, rows]).indices)
                tile = tile[present]
                totals[present] += tile @ scores @ loadings + np.outer(tile.sum(axis=1), offsets[group.number])
        return totals


def _invert(matrix: np.ndarray) -> np.ndarray:
    """Along a flat ridge, the observed information can come out just below 0."""
    np.fill_diagonal(matrix := matrix.copy(), np.abs(matrix.diagonal()))
    return invert(matrix)


def _free_directions(solution: Solution, size: int) -> np.ndarray:
    """(size, directions): a basis of the changes in the first `size` parameters that leave every bound as it is."""
    model, parameters = solution.design.arrays, solution.parameters[:size]
    basis, is_free = np.eye(size), np.ones(size, bool)
    for function, link in enumerate(model.link.tolist()):
        own = slice(*model.parameter_offsets[function : function + 2])
        if link == FREE:
            is_free[own] = ~is_at_bound(parameters[own])
            continue
        rows = slice(*model.constraint_offsets[function : function + 2])
        constraints = model.constraints[rows, : own.stop - own.start]
        if len(active := constraints[constraints @ parameters[own] - model.floor[rows] < NO_SLACK]):
            basis[own, own] = np.linalg.svd(active)[2].T
            is_free[own.start : own.start + np.linalg.matrix_rank(active)] = False
    return basis[:, is_free]
