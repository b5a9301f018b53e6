"""The covariance of item parameters, from the outer product of persons' scores (Philipp and others, 2018)."""

import numpy as np

from studyrunner.cdm._kernels.mstep import FREE
from studyrunner.cdm._kernels.scores import answer_scores, class_scores
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.models.items import slope

MAX_CLASSES = 4096  # in the complete matrix, which takes their square in memory
RIDGE = 1e-10  # of the diagonal


def cell_slopes(solution: Solution) -> np.ndarray:
    """(item cells, item parameters): the derivative of each cell's probability."""
    design, p = solution.design, solution.expected.p
    slopes = np.zeros((design.n_item_cells, design.n_item_parameters))
    for curve, cells, parameters in design.batches:
        slopes[cells[:, :, None], parameters[:, None]] = slope(curve.link, p[cells])[:, :, None] * curve.design
    return slopes


def scored_classes(solution: Solution, group: int = 0) -> np.ndarray | None:
    """The classes whose probabilities count as parameters, or None if the persons are too few to tell their scores.

    Empty classes count too, while there are two persons for each parameter.
    """
    members = solution.expected.members[group]
    room = min(MAX_CLASSES, members.sum() / 2 - solution.design.n_item_parameters / len(solution.success))
    classes = np.arange(len(members)) if len(members) <= room else np.flatnonzero(members > EMPTY)
    return classes if len(classes) <= max(room, 0) + min(members.sum() / 4, MAX_CLASSES) else None


def structure_scores(solution: Solution) -> np.ndarray:
    """(classes, parameters): the derivative of each class's log probability, under a structure that is not free."""
    design, joint, trait = solution.design, solution.trait_joint, solution.design.trait_curve
    assert trait
    columns = []
    for mastered, p in zip(design.profiles.T, solution.trait_mastery, strict=True):
        weights = trait.design / (p * (1 - p))[:, None] if trait.link == FREE else trait.design
        columns += [np.bincount(design.class_of, row) for row in weights.T @ (joint * (mastered - p[:, None]))]
    return np.column_stack(columns) / solution.expected.prior[0][:, None]


def information(solution: Solution, group: int = 0, *, complete: bool = True) -> np.ndarray:
    """One group's information on all item parameters, followed if `complete` by its attribute structure's."""
    design, patterns, prior = solution.design, solution.patterns, solution.expected.prior[group]
    by_class, by_answer = _item_scores(solution, group)
    further, classes = np.empty((len(prior), 0)), np.empty(0, dtype=np.intp)
    if complete and design.structure != "free":
        further = structure_scores(solution)
    elif complete and (scored := scored_classes(solution, group)) is not None:
        classes = np.append(prior.argmax(), scored[scored != prior.argmax()])
    size, inverse_prior = design.n_item_parameters, 1 / prior[classes]
    width = size + further.shape[1] + len(classes[1:])
    matrix = np.zeros((width, width))
    for rows, posterior in solution.posterior_tiles(group):
        answers = solution.responses[patterns.person[rows]].take(design.item_of_parameter, axis=1)
        scores, roots = np.empty((len(answers), width)), np.sqrt(patterns.weight[rows])
        answer_scores(posterior @ by_class, by_answer, answers, roots, scores)
        if further.size:
            scores[:, size:] = posterior @ further * roots[:, None]
        class_scores(posterior, classes, inverse_prior, roots, scores)
        matrix += scores.T @ scores
    return matrix


def _item_scores(solution: Solution, group: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores of a wrong and of a right answer in each class, as two factors: see `answer_scores`.

    Where every parameter is one cell's probability, the two answers share their columns, which halves the work.
    """
    design, p = solution.design, solution.expected.p
    size, cell = design.n_item_parameters, design.layout.cell[group][:, design.item_of_parameter]
    if design.has_free_cells:
        return (cell == np.arange(size)).astype(float), 1 / np.array([p[:size] - 1, p[:size]])
    slopes = cell_slopes(solution)[cell, np.arange(size)]
    return np.hstack([slopes / (p[cell] - 1), slopes / p[cell]]), np.ones((2, size))


def invert(matrix: np.ndarray) -> np.ndarray:
    """The inverse of information matrices (..., n, n). What no person informs gets a huge variance, not an error."""
    scale = 1 / np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1) + 1e-12)
    scale = scale[..., None] * scale[..., None, :]
    return np.linalg.inv(matrix * scale + RIDGE * np.eye(matrix.shape[-1])) * scale


def itemwise_covariance(solution: Solution, *matrices: np.ndarray) -> np.ndarray:
    """(item parameters, item parameters): each item's own block of the groups' information, inverted."""
    size = solution.design.n_item_parameters
    result = np.zeros((size, size))
    bounds = solution.design.layout.parameters[: solution.design.n_item_curves + 1]
    counts = np.diff(bounds)
    for count in set(counts.tolist()):
        places = bounds[:-1][counts == count, None] + np.arange(count)
        blocks = places[:, :, None], places[:, None, :]
        result[blocks] = invert(np.sum([matrix[blocks] for matrix in matrices], axis=0))
    return result


def complete_covariance(solution: Solution, *matrices: np.ndarray) -> np.ndarray:
    """(item parameters, item parameters), from each group's information, allowing for its class probabilities."""
    size = solution.design.n_item_parameters
    total = np.zeros((size, size))
    for matrix in matrices:
        # With the classes first, the last block of a Cholesky factor is the root of what they leave to the items.
        # Unlike a subtraction, that cannot come out negative when the classes are barely identified.
        root = np.linalg.cholesky((matrix + np.diag(RIDGE * matrix.diagonal() + 1e-12))[::-1, ::-1])[-size:, -size:]
        total += root @ root.T
    return invert(total[::-1, ::-1])


def covariance(solution: Solution, kind: str = "complete") -> np.ndarray:
    """(item parameters, item parameters), of the kind `complete` or `itemwise`."""
    matrices = [information(solution, group, complete=kind == "complete") for group in range(len(solution.success))]
    return (complete_covariance if kind == "complete" else itemwise_covariance)(solution, *matrices)
