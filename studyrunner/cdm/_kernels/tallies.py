"""Sums over a matrix of responses, by cell and by person."""

import numpy as np

from studyrunner.cdm._kernels.compiler import kernel


@kernel
def add_answers(responses: np.ndarray, cell: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> None:
    """Add each person's answers to their cell's row. Items run innermost, so that one pass serves them all."""
    for i in range(responses.shape[0]):
        row = cell[i]
        for j in range(responses.shape[1]):
            right[row, j] += responses[i, j] == 1
            wrong[row, j] += responses[i, j] == 0


@kernel
def row_sums(responses: np.ndarray, least: int, form: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Sum a form's item weights over each person's responses of `least` or more: 1 for right, 0 for answered."""
    for i in range(responses.shape[0]):
        row = form[i]
        total = 0.0
        for j in range(responses.shape[1]):
            total += weights[row, j] * (responses[i, j] >= least)
        sums[i] = total
