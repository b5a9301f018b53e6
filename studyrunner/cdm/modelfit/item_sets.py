"""The sets of items into which M2 cuts a long test. It then uses only the pairs within a set."""

import math

import numpy as np

# Who answered a margin's items. With fewer, its rate is far from normal; with a higher bound, more pairs are lost.
LEAST_PERSONS = 20
MOST_ITEMS = 80
MAX_MARGINS = MOST_ITEMS * (MOST_ITEMS + 1) // 2  # their covariance takes the square in memory, and the cube in time
FEW_ITEMS = 32  # in a set whose covariance must be factored, which then takes milliseconds


def set_sizes(classes: int, is_plain: bool) -> list[int]:
    """The most items in a set, and a larger number to try if those leave no degrees of freedom.

    Each set spends some on the class probabilities, so it has at least two pairs for each class. Data that are plain,
    with neither missing answers nor a survey design, need no factoring and can afford the largest sets.
    """
    first = MOST_ITEMS if is_plain else min(max(FEW_ITEMS, math.ceil(2 * math.sqrt(classes))), MOST_ITEMS)
    return sorted({first, MOST_ITEMS})


def item_sets(answered: np.ndarray, most: int) -> list[np.ndarray]:
    """Sets of about equal size, from `answered` (persons, items).

    Each has the first item that is left, and the next ones that enough persons answered with it.
    """
    left, sets = np.flatnonzero(answered.sum(axis=0) >= LEAST_PERSONS), []
    size, by_item = math.ceil(len(left) / max(math.ceil(len(left) / most), 1)), np.packbits(answered.T, axis=1)
    while len(left):
        shared = np.bitwise_count(by_item[left] & by_item[left[0]]).sum(axis=1)
        sets.append(left[shared >= LEAST_PERSONS][:size])
        left = np.setdiff1d(left, sets[-1], assume_unique=True)
    return sets
