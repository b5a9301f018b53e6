"""The likelihood's curvature in the roots of the class probabilities.

EM treats each class alone, and so crawls where the items barely tell two classes apart. This matrix knows how they
trade persons, and halves the steps of a fit.
"""

import math

import numpy as np

from studyrunner.cdm._kernels.compiler import inner
from studyrunner.cdm._kernels.estep import Work, weigh
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm._kernels.quadratic import invert_in_place
from studyrunner.cdm._kernels.vectors import LANES, load, spread, store

DAMPING = 0.02  # the share of EM's own curvature that is added, since the matrix serves for several steps


@inner
def add_products(work: Work, weight: np.ndarray, products: np.ndarray) -> None:
    """Add the outer products of a weighed tile's posteriors to `products` (padded, padded), up to its diagonal.

    Four classes go at once, so that each vector that is loaded serves four sums.
    """
    joint, scale, padded = work.joint, work.scale, len(work.prior)
    for block in range(0, padded, LANES):
        for n in range(len(weight)):
            place = block * len(scale) + n * LANES
            store(joint, place, load(joint, place) * spread(scale[n] * math.sqrt(weight[n])))
    for c in range(0, padded, 4):
        own = joint[c // LANES * LANES * len(scale) + c % LANES :]
        for block in range(0, c + 1, LANES):
            row = c * padded + block
            first, second = load(products, row), load(products, row + padded)
            third, fourth = load(products, row + 2 * padded), load(products, row + 3 * padded)
            for n in range(len(weight)):
                place = n * LANES
                value = load(joint, block * len(scale) + place)
                first, second = first + value * spread(own[place]), second + value * spread(own[place + 1])
                third, fourth = third + value * spread(own[place + 2]), fourth + value * spread(own[place + 3])
            store(products, row, first)
            store(products, row + padded, second)
            store(products, row + 2 * padded, third)
            store(products, row + 3 * padded, fourth)


@inner
def inverse_curvature(
    patterns: Patterns, work: Work, group: int, roots: np.ndarray, members: np.ndarray, inverse: np.ndarray
) -> None:
    """Fill `inverse` (classes, classes), at the `chance` and `prior` of `work`, which gave these `members`."""
    products = np.zeros((len(work.prior), len(work.prior)))
    end, persons = patterns.bounds[group + 1], 0.0
    for first in range(patterns.bounds[group], end, len(work.scale)):
        last = min(first + len(work.scale), end)
        weigh(patterns, work, first, last)
        add_products(work, patterns.weight[first:last], products)
    for c in range(len(inverse)):
        persons += members[c]
    for c in range(len(inverse)):
        for other in range(c + 1):
            inverse[c, other] = inverse[other, c] = 4 * products[c, other] / (roots[c] * roots[other])
        inverse[c, c] += 2 * (abs(persons - members[c] / work.prior[c]) + DAMPING * persons)
    invert_in_place(inverse, len(inverse))
