"""Persons' scores, the derivatives of their log-likelihoods, each times the root of the pattern's weight."""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place_kernel


@in_place_kernel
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


@in_place_kernel
def class_scores(
    posterior: np.ndarray, classes: np.ndarray, inverse_prior: np.ndarray, roots: np.ndarray, scores: np.ndarray
) -> None:
    """Fill the last columns of `scores`: each class's likelihood ratio less that of `classes[0]`."""
    for n in range(len(scores)):
        out, own = scores[n, scores.shape[1] - len(classes) + 1 :], posterior[n]
        for k in range(len(classes) - 1):
            ratio = own[np.uintp(classes[k + 1])] * inverse_prior[k + 1]
            out[k] = (ratio - own[np.uintp(classes[0])] * inverse_prior[0]) * roots[n]


@in_place_kernel
def add_class_products(
    pattern: np.ndarray,
    posterior: np.ndarray,
    bounds: np.ndarray,
    answers: np.ndarray,
    roots: np.ndarray,
    columns: np.ndarray,
    by_answer: np.ndarray,
    prior_scores: np.ndarray,
    scores: np.ndarray,
    products: np.ndarray,
    batch: np.ndarray,
) -> None:
    """Add each class's part to `scores` (columns, patterns), and to Louis's `products` above their diagonal.

    Class c has the entries `bounds[c]` to `bounds[c + 1]` of `pattern` and `posterior`. Its row of `columns` holds its
    cell on each item, and then the columns of its `prior_scores`. `answers` (items, patterns) are 0 for none, 1 for a
    wrong and 2 for a right one, and `by_answer` (cells, 3) has their scores. A class's patterns go through `batch`
    (items + 2, any) item by item, so that the sum for a pair of items runs along memory.
    """
    items = len(answers)
    root, share = batch[items], batch[items + 1]
    for c in range(len(columns)):
        own, first = columns[c], bounds[c]
        while first < bounds[c + 1]:
            count = min(batch.shape[1], bounds[c + 1] - first)
            places = pattern[first : first + count]
            for k in range(count):
                root[k] = math.sqrt(posterior[first + k]) * roots[places[k]]
                share[k] = posterior[first + k] * roots[places[k]]
            for j in range(items):
                for k in range(count):
                    score = by_answer[own[j], answers[j, places[k]]]
                    scores[own[j], places[k]] += share[k] * score
                    batch[j, k] = root[k] * score
            for j in range(prior_scores.shape[1]):
                for k in range(count):
                    scores[own[items + j], places[k]] += share[k] * prior_scores[c, j]
            for j in range(items):
                for other in range(j + 1, items + 1):
                    total = root[0] - root[0]  # a zero of the batch's own precision
                    for k in range(count):
                        total += batch[j, k] * batch[np.uintp(other), k]
                    if other < items:
                        products[own[j], own[np.uintp(other)]] += total
                    else:
                        for k in range(prior_scores.shape[1]):
                            products[own[j], own[items + k]] += total * prior_scores[c, k]
            first += count


@in_place_kernel
def add_expected_squares(
    scores: np.ndarray, roots: np.ndarray, bounds: np.ndarray, odds: np.ndarray, totals: np.ndarray
) -> None:
    """Add to `totals` (cells,) each squared score's expectation, given the person's answers to all the other items.

    Item j has the cells `bounds[j]` to `bounds[j + 1]`. Their scores sum to ± 1 / P, where P is the probability that
    the other answers give to this one, and the expectation is the square times the `odds` P / (1 − P).
    """
    for j in range(len(bounds) - 1):
        own = scores[bounds[j] : bounds[j + 1]]
        for n in range(len(odds)):
            odds[n] = 0
        for cell in range(len(own)):
            for n in range(len(odds)):
                odds[n] += own[cell, n]
        for n in range(len(odds)):
            excess = abs(odds[n]) - roots[n]
            odds[n] = roots[n] / excess if excess > 0 else 0
        for cell in range(len(own)):
            total = odds[0] - odds[0]
            for n in range(len(odds)):
                total += own[cell, n] * own[cell, n] * odds[n]
            totals[bounds[j] + cell] += total
