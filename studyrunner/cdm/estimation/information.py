"""The covariance of item parameters, from the outer product of persons' scores (Philipp and others, 2018).

The information is I = Σᵢ sᵢ sᵢ', where sᵢ is the gradient of log Lᵢ. By Fisher's identity it is the posterior mean of
the score that the person would have in a known class: (x − P) / (P (1 − P)) ∂P/∂δ for an item's parameters, and
∂ log π(c) / ∂λ for the structure's. For a free class probability it is (Lᵢ(c) − Lᵢ(c₀)) / Lᵢ, where c₀ is the
largest class.
"""

import numpy as np

from studyrunner.cdm._kernels.scores import answer_scores, class_scores
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution

MAX_CLASSES = 4096  # in the complete matrix, which takes their square in memory: 128 MiB
RIDGE = 1e-10  # of the diagonal: just enough for a singular matrix to have an inverse in double precision


def probability_derivatives(solution: Solution, p: np.ndarray | None = None, items: slice | None = None) -> np.ndarray:
    """(latent groups, item parameters): ∂P/∂δ, by default at the estimates and for all items."""
    design, p = solution.design, solution.probabilities if p is None else p
    ends = [items.start, items.stop] if items else [0, len(design.item_functions)]
    (top, bottom), (left, right) = design.arrays.latent_group_offsets[ends], design.arrays.parameter_offsets[ends]
    derivatives = np.zeros((bottom - top, right - left))
    for function, latent_groups, parameters in design.item_blocks:
        is_asked = (top <= latent_groups[:, 0]) & (latent_groups[:, 0] < bottom)
        rows, columns = latent_groups[is_asked], parameters[is_asked]
        derivatives[rows[:, :, None] - top, columns[:, None] - left] = function.derivatives(p[rows])
    return derivatives


def scored_classes(solution: Solution, group: int = 0) -> np.ndarray | None:
    """The classes whose probabilities count as parameters, or None if the persons are too few to tell their scores.

    Empty classes count too, while there are two persons for each parameter.
    """
    persons = solution.expected.persons[group]
    room = min(MAX_CLASSES, persons.sum() / 2 - solution.design.n_item_parameters / solution.design.n_groups)
    classes = np.arange(len(persons)) if len(persons) <= room else np.flatnonzero(persons > EMPTY)
    return classes if len(classes) <= max(room, 0) + min(persons.sum() / 4, MAX_CLASSES) else None


def structure_scores(solution: Solution, group: int = 0) -> np.ndarray:
    """(classes, parameters): ∂ log π(c) / ∂λ under a structure that is not free, the mean over the class's profiles."""
    design = solution.design
    assert design.prior_model
    scores = design.prior_model.scores(solution.structure_parameters).reshape(design.n_groups, len(design.profiles), -1)
    return design.class_totals(scores[group].T * solution.within_class[group]).T


def information(solution: Solution, group: int = 0, *, complete: bool = True) -> np.ndarray:
    """One group's information on all item parameters, followed if `complete` by its attribute structure's."""
    design, patterns, prior = solution.design, solution.patterns, solution.prior[group]
    by_class, by_answer = _item_scores(solution, group)
    of_structure, classes = np.empty((len(prior), 0)), np.empty(0, dtype=np.intp)
    if complete and design.prior_model:
        of_structure = structure_scores(solution, group)
    elif complete and (scored := scored_classes(solution, group)) is not None:
        classes = np.append(prior.argmax(), scored[scored != prior.argmax()])
    size, inverse_prior = design.n_item_parameters, 1 / prior[classes]
    width = size + of_structure.shape[1] + len(classes[1:])
    matrix = np.zeros((width, width))
    for rows, posterior in solution.posterior_tiles(group):
        answers = solution.responses[patterns.person[rows]].take(design.item_of_parameter, axis=1)
        scores, roots = np.empty((len(answers), width)), np.sqrt(patterns.weight[rows])
        answer_scores(posterior @ by_class, by_answer, answers, roots, scores)
        if of_structure.size:
            scores[:, size:] = posterior @ of_structure * roots[:, None]
        class_scores(posterior, classes, inverse_prior, roots, scores)
        matrix += scores.T @ scores
    return matrix


def _item_scores(solution: Solution, group: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores of a wrong and of a right answer in each class, as two factors: see `answer_scores`.

    Where every parameter is one latent group's probability, the two answers share their columns, which halves the work.
    """
    design, p = solution.design, solution.probabilities
    columns, latent_group = np.arange(design.n_item_parameters), design.latent_group[group][:, design.item_of_parameter]
    if design.has_free_probabilities:
        return (latent_group == columns).astype(float), 1 / np.array([p - 1, p])
    derivatives, p = probability_derivatives(solution)[latent_group, columns], p[latent_group]
    return np.hstack([derivatives / (p - 1), derivatives / p]), np.ones((2, len(columns)))


def invert(matrix: np.ndarray) -> np.ndarray:
    """The inverse of information matrices (..., n, n). What no person informs gets a huge variance, not an error."""
    scale = 1 / np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1) + 1e-12)
    scale = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(matrix * scale + RIDGE * np.eye(matrix.shape[-1])) * scale


def itemwise_covariance(solution: Solution, *matrices: np.ndarray) -> np.ndarray:
    """(item parameters, item parameters): each item's own block of the groups' information, inverted."""
    size = solution.design.n_item_parameters
    result = np.zeros((size, size))
    firsts, counts = solution.design.first_parameter, solution.design.parameter_counts
    for count in set(counts.ravel().tolist()):
        own = np.unique(firsts[counts == count])[:, None] + np.arange(count)
        blocks = own[:, :, None], own[:, None, :]
        result[blocks] = invert(np.sum([matrix[blocks] for matrix in matrices], axis=0))
    return result


def complete_covariance(solution: Solution, *matrices: np.ndarray) -> np.ndarray:
    """(item parameters, item parameters), from each group's information, allowing for its class probabilities.

    It is the inverse of the sum over groups of the Schur complement I_δδ − I_δπ I_ππ⁻¹ I_πδ.
    """
    size = solution.design.n_item_parameters
    total = np.zeros((size, size))
    for matrix in matrices:
        # With the classes first, the last block of a Cholesky factor is the root of that complement.
        # Unlike a subtraction, it cannot come out negative when the classes are barely identified.
        root = np.linalg.cholesky((matrix + np.diag(RIDGE * matrix.diagonal() + 1e-12))[::-1, ::-1])[-size:, -size:]
        total += root @ root.T
    return invert(total[::-1, ::-1])


def covariance(solution: Solution, kind: str = "complete") -> np.ndarray:
    """(item parameters, item parameters), of the kind `complete` or `itemwise`."""
    matrices = [information(solution, group, complete=kind == "complete") for group in range(solution.design.n_groups)]
    return (complete_covariance if kind == "complete" else itemwise_covariance)(solution, *matrices)
