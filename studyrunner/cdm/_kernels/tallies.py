"""Sums over a matrix of responses, by stratum and by person."""

import numpy as np

from studyrunner.cdm._kernels.compiler import kernel


@kernel
def count_answers(responses: np.ndarray, stratum: np.ndarray, n_strata: int) -> np.ndarray:
    """(2, strata, items): right and wrong answers. Items run innermost, so that one pass serves them all."""
    counts = np.zeros((2, n_strata, responses.shape[1]), np.int32)
    right, wrong = counts[0], counts[1]
    for i in range(responses.shape[0]):
        row = stratum[i]
        for j in range(responses.shape[1]):
            right[row, j] += responses[i, j] == 1
            wrong[row, j] += responses[i, j] == 0
    return counts


@kernel
def row_sums(responses: np.ndarray, least: int, form: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum a form's item weights over each person's responses of `least` or more: 1 for right, 0 for answered."""
    sums = np.zeros(len(responses))
    for i in range(responses.shape[0]):
        row, total = form[i], 0.0
        for j in range(responses.shape[1]):
            total += weights[row, j] * (responses[i, j] >= least)
        sums[i] = total
    return sums
