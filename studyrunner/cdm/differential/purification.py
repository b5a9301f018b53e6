"""Matching on the items that a score-based test does not itself flag."""

from collections.abc import Callable

import numpy as np

from studyrunner.cdm.differential.matching import Matching
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.results import ALPHA

MOST_ROUNDS = 50  # flags that have neither settled nor come round again by then are taken for one long cycle


def purify(test: Callable[[np.ndarray], Outcome], matching: Matching, first: Outcome) -> tuple[np.ndarray, bool]:
    """The anchors that are left when the flagged ones are dropped again and again, and whether the flags settled.

    `test` takes anchors (items,), and gave `first` for all of the matching's. Where the flags go round in a cycle,
    the anchors are those that no round of the cycle flags, which does not depend on the round at which one stops.
    """
    outcome, rounds = first, [matching.anchors.tobytes()]
    while True:
        unflagged = matching.anchors & ~(outcome.p_value < ALPHA)
        if not unflagged.any():
            return unflagged, True
        if (key := unflagged.tobytes()) in rounds or len(rounds) > MOST_ROUNDS:
            cycle = rounds[rounds.index(key) if key in rounds else 1 :]
            return np.all([np.frombuffer(anchors, bool) for anchors in cycle], axis=0), len(cycle) == 1
        rounds.append(key)
        outcome = test(unflagged)
