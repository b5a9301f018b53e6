"""Running a matched test on its anchors, and purifying them (Clauser, Mazor and Hambleton, 1993).

Items with DIF distort the score on which persons are matched. Purification repeats the test with persons matched on
the items that its last round did not flag, until the flags repeat.
"""

from collections.abc import Callable
from functools import partial
from itertools import compress
from types import ModuleType

import numpy as np

from studyrunner.cdm.differential.matched.matching import Matching, matchings
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.results import ALPHA

MOST_ROUNDS = 50  # a guard against an endless loop: flags that have not repeated by then are taken for one long cycle


def matched(sample: Sample, test: Callable[[Matching], Outcome]) -> Outcome:
    """Each item's `test` under the matching that serves it."""
    (_, first), *others = matchings(sample)
    outcome = _where_matched(test(first), first.anchors)
    for items, matching in others:
        outcome = outcome.updated(items, _where_matched(test(matching), matching.anchors).columns())
    return outcome


def on_score(method: ModuleType, sample: Sample, purified_as: str = "") -> Outcome:
    """Match persons on their score on the anchors. If there is a name for the notes, `purified_as`, purify those.

    The `method` is a module with `compare(counts)`, which every round calls, and `with_effects(outcome, counts)`.
    Its `AS_STRATA` says whether the scores' values play no part.
    """

    def compare(matching: Matching) -> Outcome:
        test, anchors = partial(matching.test, method.compare, as_strata=method.AS_STRATA), matching.anchors
        outcome, anchors = purified(sample, purified_as, test, anchors) if purified_as else (test(anchors), anchors)
        blocks = matching.by_score(anchors, method.AS_STRATA)
        parts = [method.with_effects(outcome.of(items), counts) for items, counts in blocks]
        return _where_matched(Outcome.joined(parts), anchors)

    return matched(sample, compare)


def purified(
    sample: Sample, name: str, test: Callable[[np.ndarray], Outcome], candidates: np.ndarray
) -> tuple[Outcome, np.ndarray]:
    """The `test` on the anchors that purification leaves of the `candidates` (items,), bool; and those anchors.

    Where the flags go round in a cycle, the anchors are those that no round of the cycle flags, which does not depend
    on the round at which one stops.
    """
    rounds: dict[bytes, Outcome] = {}  # by their anchors
    anchors, key = candidates, candidates.tobytes()
    while not rounds or (anchors.any() and key not in rounds and len(rounds) <= MOST_ROUNDS):
        outcome = rounds[key] = test(anchors)
        anchors = candidates & ~(outcome.p_value < ALPHA)
        key = anchors.tobytes()
    cycle = list(rounds)[list(rounds).index(key) if key in rounds else 1 :]
    if anchors.any() and len(cycle) > 1:
        sample.notes.append(
            f"The flags of {name} do not settle but go round in a cycle. Persons were matched on the items that "
            "no round of the cycle flags."
        )
        anchors = np.all([np.frombuffer(each, bool) for each in cycle], axis=0)
        outcome = test(anchors) if anchors.any() else outcome
    if anchors.sum() < min(2, candidates.sum()):
        left = "".join(f" but {item}" for item in compress(sample.data.items, anchors))
        sample.notes.append(
            f"{name} flagged every item{left}, so no anchor{left} was left to match persons on. "
            "Name items that are known to be fair as anchors, or use a model-based method."
        )
    return _where_matched(outcome, anchors), anchors


def _where_matched(outcome: Outcome, anchors: np.ndarray) -> Outcome:
    """An item is not tested if there is no anchor but itself."""
    return outcome if np.count_nonzero(anchors) > 1 else outcome.without(anchors.sum() == anchors)
