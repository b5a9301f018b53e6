"""Each person's influence on the estimates, and the sandwich errors that follow from it (Binder, 1983).

The estimates ϑ solve Σᵢ wᵢ sᵢ(ϑ) = 0, where sᵢ is the gradient of log Lᵢ. To first order, a smooth function f of them
is therefore off by Σᵢ wᵢ uᵢ, with the influence

    uᵢ = ∇f' H⁻¹ sᵢ.

H is the observed information, minus the Hessian of the weighted log-likelihood. Unlike the outer product of the scores,
it is right whether or not the model is. By Louis (1982), H = Σᵢ wᵢ (sᵢ sᵢ' − Σ_c ∂²Lᵢ(c) π(c) / ∂ϑ∂ϑ' / Lᵢ).

Empty classes and constraints that are met with equality are held where they are, as a small change of the weights does
not move them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from studyrunner.cdm._kernels.scores import answer_scores
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.information import invert, probability_derivatives
from studyrunner.cdm.estimation.patterns import TILE_FLOATS
from studyrunner.cdm.estimation.posteriors import SMALL_TILE
from studyrunner.cdm.models.arrays import BOUND, FREE, LOG, LOGIT
from studyrunner.cdm.survey import Survey

STEP = 1e-5  # of a central difference: near the cube root of the precision of a float
NO_SLACK = 1e-6  # a constraint with less is met with equality
IMPROBABLE = 1e-7  # a posterior that adds nothing to the Hessian


def jacobian(function: Callable[[np.ndarray], np.ndarray], parameters: np.ndarray) -> np.ndarray:
    """(values, parameters): the derivatives of a smooth `function`, by central differences."""
    changes = [np.ravel(function(parameters + h) - function(parameters - h)) for h in STEP * np.eye(len(parameters))]
    return np.transpose(changes) / (2 * STEP)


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

    def _mean_prior_score(self, by_class: np.ndarray) -> np.ndarray:
        return by_class * (2 / self.roots) if self.prior_scores is None else by_class @ self.prior_scores

    def tiles(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Runs of patterns, each with its answers, posteriors and unweighted scores, in bounded memory."""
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
            scores[:, cells:] = self._mean_prior_score(posterior)
            yield rows, answers, posterior, scores

    def information(self, observed: bool) -> np.ndarray:
        """(width, width). The second derivatives of the links and of the prior are left out."""
        solution, cells, matrix = self.solution, len(self.item), np.zeros((self.width, self.width))
        success = solution.probabilities[self.latent_group][self.cell]
        for rows, answers, posterior, scores in self.tiles():
            weight, is_complete = solution.patterns.weight[rows], answers.min() >= 0
            scores *= np.sqrt(weight)[:, None]
            matrix += scores.T @ scores
            if not observed:
                continue
            for own, p, share in zip(self.cell, success, posterior.T.copy(), strict=True):
                likely = np.flatnonzero(share > IMPROBABLE)
                residuals = (given := answers.take(likely, axis=0)) - p
                residuals *= np.sqrt(weight[likely] * share[likely])[:, None]
                if not is_complete:
                    residuals *= given >= 0
                products = residuals.T @ residuals / np.outer(p * (1 - p), p * (1 - p))
                np.fill_diagonal(products, 0)  # a class's likelihood is linear in each probability
                matrix[own[:, None], own] -= products
        if not observed:
            return matrix
        wrong, right = solution.expected.counts[self.number][:, :, self.classes].transpose(1, 2, 0)
        slopes = np.zeros((len(self.classes), cells))
        np.put_along_axis(slopes, self.cell, right / success - wrong / (1 - success), axis=1)
        mixed = self._mean_prior_score(slopes.T)
        matrix[:cells, cells:] -= mixed
        matrix[cells:, :cells] -= mixed.T
        return matrix


class Linearisation:
    """The first-order effect of each person on a `Solution`, with any groups, weights, item models and structure.

    Parameters
    ----------
    solution : Solution
        At a maximum of the likelihood.
    observed : bool
        Whether the information is the observed one. The outer product of the scores costs less, and is positive
        definite away from the maximum too.
    ties : (item parameters, distinct parameters), optional
        If some item parameters were estimated as equal: 1 where an item parameter is a distinct one, and otherwise 0.

    Notes
    -----
    Every method takes the `gradient` (values, parameters) of some functions of `solution.parameters`. The free class
    probabilities of different groups share no person, so H is inverted by blocks, in memory linear in the groups.
    """

    def __init__(self, solution: Solution, *, observed: bool = True, ties: np.ndarray | None = None) -> None:
        design = solution.design
        self.solution, self._observed, self._profile_scores = solution, observed, None
        if design.prior_model:
            scores = design.prior_model.scores(solution.structure_parameters)
            self._profile_scores = scores.reshape(design.n_groups, len(design.profiles), -1)
        self._groups = [_Group.of(solution, group, self._profile_scores) for group in range(design.n_groups)]
        self._derivatives = probability_derivatives(solution)
        self._shared = len(solution.parameters) if design.prior_model else design.n_item_parameters
        self._basis = _free_directions(solution, self._shared)
        if ties is not None:
            of_items, of_structure = np.split(self._basis @ self._basis.T, [len(ties)], axis=1)
            self._basis = np.hstack([of_items @ ties, of_structure])

    def _to_shared(self, group: _Group, columns: np.ndarray) -> np.ndarray:
        """The chain rule, from a group's `columns` (width, any) to the parameters that all groups share."""
        cells, size = len(group.item), self.solution.design.n_item_parameters
        of_items = self._derivatives[group.latent_group].T @ columns[:cells]
        return np.vstack([of_items, columns[cells : cells + self._shared - size]])

    def _own(self, group: _Group) -> np.ndarray:
        """Where the roots of a group's free class probabilities stand among the parameters."""
        return self._shared + group.number * self.solution.design.classes + group.classes

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """For H = [[A, B], [B', D]]: the inverse of A − B D⁻¹ B', and for each group's free classes D⁻¹ and D⁻¹ B'."""
        solution, blocks = self.solution, []
        total = -self._curvature() if self._observed else np.zeros((self._shared, self._shared))
        for group in self._groups:
            matrix, cells = group.information(self._observed), len(group.item)
            shared = self._to_shared(group, matrix)
            total += self._to_shared(group, shared.T)
            if group.prior_scores is None:
                persons, own = solution.expected.persons[group.number], matrix[cells:, cells:]
                if self._observed:  # this vanishes at the maximum, except for a class that is still emptying
                    own += np.diag(2 * np.abs(persons.sum() - persons[group.classes] / group.roots**2))
                inverse = _invert(own)
                blocks.append((inverse, inverse @ shared[:, cells:].T))
                total -= shared[:, cells:] @ blocks[-1][1]
        return self._basis @ _invert(self._basis.T @ total @ self._basis) @ self._basis.T, blocks

    def _curvature(self) -> np.ndarray:
        """(shared, shared): what the second derivatives of the links and of the structure add to the Hessian."""
        solution, matrix = self.solution, np.zeros((self._shared, self._shared))
        design, size = solution.design, solution.design.n_item_parameters
        for function, latent_groups, own in design.item_blocks:
            if function.link in (LOG, LOGIT):
                p, answers, rows = (
                    solution.probabilities[latent_groups],
                    solution.expected.answers[latent_groups],
                    function.design_matrix,
                )
                residuals = answers[..., 1] - p * answers.sum(axis=2)
                terms = residuals * (1 - 2 * p if function.link == LOGIT else 1 / (1 - p))
                matrix[own[:, :, None], own[:, None]] = rows.T * terms[:, None] @ rows
        if (structure := design.prior_model) and self._profile_scores is not None:
            persons = (solution.expected.persons[:, design.class_of] * solution.within_class).ravel()
            scores = self._profile_scores.reshape(len(persons), -1)
            slopes = jacobian(
                lambda at: persons @ structure.scores(at).reshape(scores.shape), solution.structure_parameters
            )
            matrix[size:, size:] = scores.T * persons @ scores + (slopes + slopes.T) / 2
        return matrix

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        """(parameters, values): H⁻¹ ∇f. The roots of a group's class probabilities keep a sum of squares of 1."""
        inverse, blocks = self._inverse
        result, shared = np.zeros(gradient.shape[::-1]), gradient[:, : self._shared].T.copy()
        for group, (own_inverse, regression) in zip(self._groups, blocks, strict=False):
            own = gradient[:, self._own(group)].T
            own = own - np.outer(group.roots, group.roots @ own)
            shared -= regression.T @ own
            result[self._own(group)] = own_inverse @ own
        result[: self._shared] = inverse @ shared
        for group, (_, regression) in zip(self._groups, blocks, strict=False):
            own = result[self._own(group)] - regression @ result[: self._shared]
            result[self._own(group)] = own - np.outer(group.roots, group.roots @ own)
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
            for rows, _, _, scores in group.tiles():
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
            for rows, _, _, scores in group.tiles():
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
            for rows, _, _, scores in group.tiles():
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
