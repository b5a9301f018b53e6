"""How far an item's answers in each class are from what the model expects."""

from collections.abc import Callable

import numpy as np

from studyrunner.cdm._kernels.divergence import divergence
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.posteriors import answers_by_class
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.fitting.scoring import score
from studyrunner.cdm.models.profiles import numbers

# Each takes counts (items, 2, classes) of wrong and right answers, and success probabilities (items, classes).
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


def power_divergence(power: float) -> Statistic:
    def statistic(counts: np.ndarray, success: np.ndarray) -> np.ndarray:
        values = np.empty(len(success))
        divergence(counts.reshape(2 * len(success), -1), np.ascontiguousarray(success), power, values)
        return values

    return statistic


def rmsea(counts: np.ndarray, success: np.ndarray) -> np.ndarray:
    """The root mean square gap between observed and expected success (Kunina-Habenicht and others, 2012)."""
    asked = counts.sum(axis=1) + 1e-300
    return np.sqrt(((counts[:, 1] - asked * success) ** 2 / asked).sum(axis=1) / asked.sum(axis=1))


def mad(counts: np.ndarray, success: np.ndarray) -> np.ndarray:
    """The mean absolute gap."""
    asked = counts.sum(axis=1) + 1e-300
    return np.abs(counts[:, 1] - asked * success).sum(axis=1) / asked.sum(axis=1)


def pseudo_counts(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Stone's (2000) counts, with each person spread over the classes by the posterior; and success."""
    return solution.expected.counts[0], solution.success[0]


def classified_counts(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Counts with each person in one class, mastering the attributes whose posterior is above a half; and success."""
    design, responses, success = fit.design, fit.data.responses, fit.solution.success[0]
    profiles = np.searchsorted(numbers(design.profiles), numbers(score(fit.calibration, fit.data).mastery > 0.5 + 1e-9))
    return answers_by_class(responses, design.class_of[profiles], design.classes), success
