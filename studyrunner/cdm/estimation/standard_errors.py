"""The standard errors of a fit: which kind suits the sample, and their values for each success probability."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import MANY_CLASSES, Solution, estimate
from studyrunner.cdm.estimation.information import covariance, scored_classes
from studyrunner.cdm.estimation.starts import start_from
from studyrunner.cdm.models.design import Design

PERSONS_PER_PARAMETER = 5  # with fewer, complete errors are several times too large (docs/findings/recovery.md)
UNINFORMED = 0.5  # nothing between 0 and 1 has a larger standard deviation, so such an error says only "unknown"


@dataclass(frozen=True)
class StandardErrors:
    covariances: list[np.ndarray]  # for each of the design's `item_blocks`: (items, latent groups, latent groups)
    of_probabilities: np.ndarray  # (latent groups,): NaN where the data say nothing

    @classmethod
    def of(cls, design: Design, covariances: list[np.ndarray]) -> "StandardErrors":
        errors = np.empty(design.n_latent_groups)
        for (_, latent_groups, _), block in zip(design.item_blocks, covariances, strict=True):
            errors[latent_groups] = np.sqrt(np.abs(block.diagonal(axis1=1, axis2=2)))
        return cls(covariances, np.where(errors < UNINFORMED, errors, np.nan))


def kind_of_errors(solution: Solution, asked: str | None) -> str:
    """`complete`, unless the sample is so small that the outer product's inverse is too large or does not exist."""
    design, is_free = solution.design, solution.design.structure == "free"
    filled = np.count_nonzero(solution.expected.persons > EMPTY)
    parameters = design.n_item_parameters + filled - 1 if is_free else design.n_parameters
    kind = asked or ("complete" if len(solution.responses) >= PERSONS_PER_PARAMETER * parameters else "bootstrap")
    return "bootstrap" if kind == "complete" and is_free and scored_classes(solution) is None else kind


def standard_errors(solution: Solution, kind: str, seed: int = 0) -> StandardErrors:
    """Of the kind `complete`, `itemwise` or `bootstrap`."""
    if kind != "bootstrap":
        return delta_method(solution, covariance(solution, kind))
    errors = _bootstrap_errors(solution, seed).T
    blocks = [errors[own] @ errors[own].mT / errors.shape[1] for _, own, _ in solution.design.item_blocks]
    return StandardErrors.of(solution.design, blocks)


def delta_method(solution: Solution, of_parameters: np.ndarray) -> StandardErrors:
    """Cov(P) = ∂P/∂δ Cov(δ) ∂P/∂δ', from the covariance of the item parameters."""
    blocks = []
    for function, latent_groups, own in solution.design.item_blocks:
        derivatives = function.derivatives(solution.probabilities[latent_groups])
        blocks.append(derivatives @ of_parameters[own[:, :, None], own[:, None]] @ derivatives.mT)
    return StandardErrors.of(solution.design, blocks)


def _bootstrap_errors(solution: Solution, seed: int) -> np.ndarray:
    """(resamples, latent groups): the estimates from each resample, less the probabilities that generated it.

    The estimates are first moved in from the bounds, where resamples would not vary: each latent group gains two right
    and two wrong answers (Agresti and Coull, 1998), and a twentieth of the persons are spread over the classes.
    """
    design, answers = solution.design, solution.expected.answers
    prior = solution.profile_probabilities + 0.05 / (design.classes * design.class_sizes[design.class_of])
    start = start_from(design, (answers[:, 1] + 2) / (answers.sum(axis=1) + 4), prior)
    if design.prior_model:
        start[design.n_item_parameters :] = solution.structure_parameters
    truth = estimate(design, solution.responses, patterns=solution.patterns, start=start, max_iterations=1)
    errors = np.empty((100 if design.classes < MANY_CLASSES else 40, design.n_latent_groups))

    def refit(number: int, responses: np.ndarray) -> None:
        found = estimate(design, responses, start=start, tolerance=tolerances.SEARCH)
        errors[number] = found.probabilities - truth.probabilities

    resample(truth, refit, len(errors), np.random.default_rng(seed))
    return errors
