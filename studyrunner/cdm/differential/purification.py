"""Matching on the items that a score-based test does not itself flag."""

from collections.abc import Callable

from studyrunner.cdm.differential.matching import Counts, Matching
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.results import ALPHA

MOST_ROUNDS = 10


def purify(test: Callable[[Counts], Outcome], matching: Matching, first: Outcome) -> tuple[Outcome, Counts]:
    """Starting from the test on all anchors, drop the flagged ones and test again, until the flags settle."""
    outcome, anchors = first, matching.anchors
    counts: Counts | None = matching.counts
    known = {anchors.tobytes(): first}  # flags often cycle, and then the rounds that remain cost nothing
    for _ in range(MOST_ROUNDS):
        unflagged = matching.anchors & ~(outcome.p_value < ALPHA)
        key = unflagged.tobytes()
        if key == anchors.tobytes() or not unflagged.any():
            break
        counts = None
        if key not in known:
            counts = matching.by_score(unflagged)
            known[key] = test(counts)
        outcome, anchors = known[key], unflagged
    return outcome, counts or matching.by_score(anchors)
