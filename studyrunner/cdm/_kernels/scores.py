"""Persons' scores, the derivatives of their log-likelihoods, each times the root of the pattern's weight."""

import numpy as np

from studyrunner.cdm._kernels.compiler import kernel


@kernel
def answer_scores(
    averaged: np.ndarray, by_answer: np.ndarray, answers: np.ndarray, roots: np.ndarray, scores: np.ndarray
) -> None:
    """Fill the first columns of `scores`, picking by `answers` (persons, parameters) to each parameter's item.

    A wrong answer's score is in the first columns of `averaged` and a right one's in the last, which may be the same.
    Each is multiplied by its row of `by_answer` (2, parameters).
    """
    size, wrong, right = answers.shape[1], by_answer[0], by_answer[1]
    for n in range(len(scores)):
        out, given, if_wrong, if_right = scores[n], answers[n], averaged[n], averaged[n, -size:]
        for k in range(size):
            out[k] = (if_wrong[k] * wrong[k] * (given[k] == 0) + if_right[k] * right[k] * (given[k] == 1)) * roots[n]


@kernel
def class_scores(
    posterior: np.ndarray, classes: np.ndarray, inverse_prior: np.ndarray, roots: np.ndarray, scores: np.ndarray
) -> None:
    """Fill the last columns of `scores`: each class's likelihood ratio less that of `classes[0]`."""
    for n in range(len(scores)):
        out, own = scores[n, scores.shape[1] - len(classes) + 1 :], posterior[n]
        for k in range(len(classes) - 1):
            ratio = own[np.uintp(classes[k + 1])] * inverse_prior[k + 1]
            out[k] = (ratio - own[np.uintp(classes[0])] * inverse_prior[0]) * roots[n]
