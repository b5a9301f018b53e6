"""The standard errors of a fit: which kind suits the sample, and their values for each success probability."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import MANY_CLASSES, Solution, estimate
from studyrunner.cdm.estimation.information import covariance, scored_classes
from studyrunner.cdm.estimation.warm_starts import start_from
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import slope

PERSONS_A_PARAMETER = 5
UNINFORMED = 0.5  # nothing between 0 and 1 has a larger standard deviation, so such an error says only "unknown"


@dataclass(frozen=True)
class Errors:
    cell_covariances: list[np.ndarray]  # for each of the design's batches: (items, cells, cells)
    of_cells: np.ndarray  # (cells,): standard errors, NaN where the data say nothing


def kind_of_errors(solution: Solution, asked: str | None) -> str:
    """In a small sample the outer product's inverse is several times too large, or does not exist."""
    design, free = solution.design, solution.design.structure == "free"
    shares = np.count_nonzero(solution.expected.members > EMPTY) - 1 if free else 0
    is_large = len(solution.responses) >= PERSONS_A_PARAMETER * (design.layout.parameters[-1] + shares)
    kind = asked or ("complete" if is_large else "bootstrap")
    return "bootstrap" if kind == "complete" and free and scored_classes(solution) is None else kind


def errors_of(solution: Solution, kind: str, seed: int = 0) -> Errors:
    if kind != "bootstrap":
        return propagated(solution, covariance(solution, kind))
    gaps = _refit_gaps(solution, seed).T
    blocks = [gaps[cells] @ gaps[cells].mT / gaps.shape[1] for _, cells, _ in solution.design.batches]
    return _errors(solution.design, blocks)


def propagated(solution: Solution, parameters: np.ndarray) -> Errors:
    """By the delta method, from the covariance of the item parameters."""
    blocks = []
    for curve, cells, own in solution.design.batches:
        slopes = slope(curve.link, solution.expected.p[cells])[:, :, None] * curve.design
        blocks.append(slopes @ parameters[own[:, :, None], own[:, None]] @ slopes.mT)
    return _errors(solution.design, blocks)


def _errors(design: Design, blocks: list[np.ndarray]) -> Errors:
    errors = np.empty(design.n_item_cells)
    for (_, cells, _), block in zip(design.batches, blocks, strict=True):
        errors[cells] = np.sqrt(np.abs(block.diagonal(axis1=1, axis2=2)))
    return Errors(blocks, np.where(errors < UNINFORMED, errors, np.nan))


def _refit_gaps(solution: Solution, seed: int) -> np.ndarray:
    """(resamples, cells): how far refits of resamples land from the probabilities that made them.

    The estimates are first drawn in from the bounds, where resamples would not vary: each cell gains two right and two
    wrong answers (Agresti and Coull, 1998), and a twentieth of the persons are spread over the classes.
    """
    design, answers, size = solution.design, solution.expected.answers, solution.design.n_item_parameters
    spread = 0.05 / (design.classes * design.class_sizes[design.class_of])
    theta = start_from(design, (answers[:, 1] + 2) / (answers.sum(axis=1) + 4), solution.profile_probabilities + spread)
    if design.structure != "free":
        theta[size:] = solution.theta[size:]
    truth = estimate(design, solution.responses, patterns=solution.patterns, start=theta, max_steps=1)
    count = 100 if design.classes < MANY_CLASSES else 40
    gaps = np.empty((count, len(answers)))

    def use(number: int, responses: np.ndarray) -> None:
        gaps[number] = estimate(design, responses, start=theta, tolerance=0.05).expected.p - truth.expected.p

    resample(truth, use, count, np.random.default_rng(seed))
    return gaps
