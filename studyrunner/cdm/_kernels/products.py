"""The E-step for many classes, which shares products between classes where `estep` shares them between persons.

An item sees only a few attributes, so the product of a set of items' likelihoods takes far fewer values than there are
classes. Sets of items are joined in pairs until one holds the whole test. Each value of a joined set is a *product* of
one value from either half, and the values of the last set are the classes' likelihoods Lᵢ(c). With a set for each
attribute that the items before it lack, 2^K classes take a few times 2^K products, however long the test is. Nothing
is approximated. The posteriors then flow back along the same links, and arrive at the items' latent groups.

A tile of `WIDE` persons goes through at once. Many products add their persons to the same factor in a row, and
narrower vectors would wait for one another there.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from studyrunner.cdm._kernels.compiler import in_place_kernel
from studyrunner.cdm._kernels.em import Expectations
from studyrunner.cdm._kernels.estep import log_and_invert
from studyrunner.cdm._kernels.vectors import FLUSH_TO_ZERO, WIDE, aligned, store, swap_float_mode, total, where_equal
from studyrunner.cdm._kernels.vectors import broadcast_wide as broadcast
from studyrunner.cdm._kernels.vectors import load_wide as load


class Products(NamedTuple):
    """The first values, or *leaves*, are each item's likelihoods in its latent groups. The last are the classes'."""

    item: np.ndarray  # (leaves,)
    latent_group: np.ndarray  # (leaves,). An item that is given on several occasions has the same ones in each column
    left: np.ndarray  # (products,), uint32: the place of one factor among the values, times WIDE
    right: np.ndarray  # and of the other


class Room(NamedTuple):
    """One thread's room for an E-step, whose precision is that of these arrays."""

    likelihood: np.ndarray  # a vector for each value
    mass: np.ndarray  # the same, of persons; empty between uses
    wrong_and_right: np.ndarray  # (leaves, 2): the probabilities
    counts: np.ndarray  # (leaves, 2): the expected answers, in double precision
    largest: np.ndarray  # (items, 2): each item's largest probabilities, in double precision
    prior: np.ndarray  # (classes,)
    lanes: np.ndarray  # (2 × WIDE,)
    sums: np.ndarray  # (WIDE,), in double precision
    least: float  # beside a smaller Lᵢ, a class that matters may have underflowed

    @classmethod
    def of(cls, values: int, items: int, leaves: int, classes: int, dtype: Any) -> "Room":
        likelihood, mass = aligned(2 * values * WIDE, dtype).reshape(2, -1)
        wrong_and_right, prior = np.empty((leaves, 2), dtype), np.empty(classes, dtype)
        lanes, least = np.empty(2 * WIDE, dtype), float(np.finfo(dtype).tiny / np.finfo(dtype).eps)
        counts, largest = np.empty((leaves, 2)), np.empty((items, 2))
        return cls(likelihood, mass, wrong_and_right, counts, largest, prior, lanes, np.empty(WIDE), least)


@in_place_kernel
def link_products(values: np.ndarray, joins: np.ndarray, seen: np.ndarray, products: Products) -> int:
    """Fill the `products`, which have room to spare, and return their number.

    `values` (items, classes) begins as the leaves. Each of the `joins` (items − 1, 2) names two of its rows, and
    leaves their products in the first. `seen` is a hash table of products, counted from 1, whose size is a power of 2.
    """
    item, _, left, right = products
    made = 0
    for join in range(len(joins)):
        first, second, before = values[joins[join, 0]], values[joins[join, 1]], made
        for c in range(len(first)):
            a, b = np.intp(first[c]) * WIDE, np.intp(second[c]) * WIDE
            slot = ((a * 0x9E3779B1 + b) * 0x61C8864680B583EB >> 40) & (len(seen) - 1)
            while seen[slot] > before and (left[seen[slot] - 1] != a or right[seen[slot] - 1] != b):
                slot = (slot + 1) & (len(seen) - 1)
            if seen[slot] <= before or join == len(joins) - 1:  # each class has a product, though two may be alike
                left[made], right[made] = a, b
                made += 1
                seen[slot] = made
            first[c] = len(item) + seen[slot] - 1
    return made


@in_place_kernel
def fill_expectations_by_products(
    answers: np.ndarray, weight: np.ndarray, products: Products, expected: Expectations, room: Room
) -> float:
    """One group's E-step, but for its `counts`. It returns the log-likelihood, or NaN if a likelihood underflows.

    `answers` is (tiles, items, WIDE), and `weight` (tiles, WIDE).
    """
    item, latent_group, left, right = products
    likelihood, mass, wrong_and_right, counts, largest, prior, lanes, sums, least = room
    persons, squares, leaves, inner = expected.persons[0], expected.squares[0], len(item), len(left) - len(prior)
    last_left, last_right = left[inner:], right[inner:]
    for g in range(len(expected.answers)):
        expected.answers[g, 0] = expected.answers[g, 1] = 0
    # Each answer's probabilities are divided by their largest, so that a longer test stays within the range of floats.
    for j in range(len(largest)):
        largest[j, 0] = largest[j, 1] = 0
    for g in range(leaves):
        j, p = item[g], expected.probabilities[latent_group[g]]
        largest[j, 0], largest[j, 1] = max(largest[j, 0], 1 - p), max(largest[j, 1], p)
    for g in range(leaves):
        j, p = item[g], expected.probabilities[latent_group[g]]
        wrong_and_right[g, 0], wrong_and_right[g, 1] = (1 - p) / largest[j, 0], p / largest[j, 1]
        counts[g, 0] = counts[g, 1] = 0
    for c in range(len(prior)):
        prior[c], persons[c], squares[c] = expected.prior[0, c], 0, 0
    zero, one, loglik = broadcast(mass.dtype.type(0)), broadcast(mass.dtype.type(1)), 0.0
    mode = swap_float_mode(FLUSH_TO_ZERO)
    for tile in range(len(answers)):
        given = answers[tile]
        for g in range(leaves):
            value = where_equal(given, item[g] * WIDE, 0, broadcast(wrong_and_right[g, 0]), one)
            value = where_equal(given, item[g] * WIDE, 1, broadcast(wrong_and_right[g, 1]), value)
            store(likelihood, g * WIDE, value)
        for n in range(inner):
            store(likelihood, (leaves + n) * WIDE, load(likelihood, left[n]) * load(likelihood, right[n]))
        marginal = zero
        for c in range(len(prior)):
            marginal = marginal + load(likelihood, last_left[c]) * load(likelihood, last_right[c]) * broadcast(prior[c])
        store(lanes, 0, marginal)
        for lane in range(WIDE):
            sums[lane] = lanes[lane] if lanes[lane] > least else math.nan
        loglik += log_and_invert(sums, weight[tile])
        if math.isnan(loglik):
            break
        for lane in range(WIDE):
            lanes[lane], lanes[WIDE + lane] = sums[lane], sums[lane] * weight[tile, lane]
        scale, weighted_scale = load(lanes, 0), load(lanes, WIDE)
        for c in range(len(prior)):  # the prior comes last, so that an empty class still has its KKT ratio
            a, b = last_left[c], last_right[c]
            value = load(likelihood, a) * load(likelihood, b)
            ratio = value * weighted_scale
            posterior, value = value * scale * broadcast(prior[c]), ratio * broadcast(prior[c])
            persons[c] += total(ratio)
            squares[c] += total(value * posterior)
            store(mass, a, load(mass, a) + value)
            store(mass, b, load(mass, b) + value)
        for n in range(inner - 1, -1, -1):
            a, b, value = left[np.uintp(n)], right[np.uintp(n)], load(mass, (leaves + n) * WIDE)
            store(mass, (leaves + n) * WIDE, zero)
            store(mass, a, load(mass, a) + value)
            store(mass, b, load(mass, b) + value)
        for g in range(leaves):
            value = load(mass, g * WIDE)
            store(mass, g * WIDE, zero)
            counts[g, 0] += total(where_equal(given, item[g] * WIDE, 0, value, zero))
            counts[g, 1] += total(where_equal(given, item[g] * WIDE, 1, value, zero))
    swap_float_mode(mode)
    for c in range(len(prior)):
        persons[c] *= expected.prior[0, c]
    for g in range(leaves):
        for answer in range(2):
            expected.answers[latent_group[g], answer] += counts[g, answer]
            loglik += counts[g, answer] * math.log(largest[item[g], answer])
    return loglik
