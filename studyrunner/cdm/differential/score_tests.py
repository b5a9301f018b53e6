"""The tests that match persons on a score, plain and purified, over all of a sample's matchings."""

from collections.abc import Callable
from itertools import compress
from types import ModuleType

import numpy as np

from studyrunner.cdm.differential.matching import Counts, Matching
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.purification import purify
from studyrunner.cdm.differential.sample import Sample


def matched(sample: Sample, test: Callable[[Matching], Outcome]) -> Outcome:
    """Each item's `test` under the matching that serves it. An item with no anchor but itself is not tested."""
    (_, first), *others = sample.matchings
    result = _with_anchors(test(first), first.anchors)
    for items, matching in others:
        result = result.updated(items, _with_anchors(test(matching), matching.anchors))
    return result


def on_score(method: ModuleType, sample: Sample) -> Outcome:
    """`mantel` or `logistic`, with persons matched on the score on all anchors."""
    return matched(sample, lambda matching: method.with_effects(_first(method, matching), matching.counts))


def purified(method: ModuleType, sample: Sample, name: str) -> Outcome:
    """`mantel` or `logistic`, with persons matched on the anchors that it does not flag. Notes call it by `name`."""

    def compare(matching: Matching) -> Outcome:
        known: dict[bytes, tuple[Outcome, Counts]] = {
            matching.anchors.tobytes(): (_first(method, matching), matching.counts)
        }

        def test(anchors: np.ndarray) -> Outcome:
            if anchors.tobytes() not in known:
                counts = matching.by_score(anchors)
                known[anchors.tobytes()] = method.compare(counts), counts
            return known[anchors.tobytes()][0]

        anchors, has_settled = purify(test, matching, test(matching.anchors))
        if not has_settled:
            sample.notes.append(
                f"The flags of {name} do not settle but go round in a cycle. Persons were matched on the items that "
                "no round of the cycle flags."
            )
        if anchors.sum() < min(2, matching.anchors.sum()):
            left = "".join(f" but {item}" for item in compress(sample.data.items, anchors))
            sample.notes.append(
                f"{name} flagged every item{left}, so no anchor{left} was left to match persons on. "
                "Name items that are known to be fair as anchors, or use a model-based method."
            )
        outcome = test(anchors)
        return _with_anchors(method.with_effects(outcome, known[anchors.tobytes()][1]), anchors)

    return matched(sample, compare)


def _first(method: ModuleType, matching: Matching) -> Outcome:
    """The test on all anchors, with which purification begins too."""
    if method not in matching.tests:
        matching.tests[method] = method.compare(matching.counts)
    return matching.tests[method]


def _with_anchors(outcome: Outcome, anchors: np.ndarray) -> Outcome:
    return outcome if anchors.sum() > 1 else outcome.without(anchors.sum() == anchors)
