"""Adding replications until a condition's rates are precise enough."""

import math
from collections import defaultdict
from collections.abc import Mapping

from studyrunner.errors import UserError
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.summary import summarise
from studyrunner.store.sql.columns import Selection
from studyrunner.store.sql.measures import measures
from studyrunner.store.sql.views import ALPHA
from studyrunner.study.definition.columns import SHARES, shown

DEFAULT_CAP = 10_000
LEAST_GROWTH, MOST_GROWTH = 1.1, 10


def next_counts(study: StoredStudy, wanted: Mapping[int, int], target: float, cap: int) -> tuple[dict[int, int], int]:
    """The conditions that need more replications, with how many in all; and how many need more but are at the cap.

    A condition is judged on its first `wanted` replications alone, whatever else is stored, so that an interrupted run
    takes the same steps again.
    """
    definition = study.as_shown
    by_count = defaultdict(list)
    for index, count in wanted.items():
        by_count[count].append(index)
    more, capped, unjudged = {}, 0, 0
    for count, indices in by_count.items():
        ids = [study.condition_ids[index] for index in indices]
        selection = Selection(ids, measures=list(SHARES), replications=(1, count))
        worst: dict[tuple[object, ...], float] = defaultdict(float)
        for *levels, _, _, _, mcse, used, _ in summarise(study, list(definition.columns), selection, ALPHA).rows:
            # A rate of 0 or 1 has an error of zero, however few the replications. One more could move it by 1 / used.
            error = max(mcse or 0, 1 / (used + 1)) if used else 0
            worst[tuple(levels)] = max(worst[tuple(levels)], error)
        for index in indices:
            error = worst[tuple(shown(definition.conditions[index][c], kind) for c, kind in definition.columns.items())]
            if not error:
                unjudged += 1
            elif error > target and count >= cap:
                capped += 1
            elif error > target:
                more[index] = min(cap, math.ceil(count * min(max((error / target) ** 2, LEAST_GROWTH), MOST_GROWTH)))
    if unjudged:
        _explain_unjudged(study, unjudged)
    return more, capped


def _explain_unjudged(study: StoredStudy, conditions: int) -> None:
    """Some conditions have no rate to judge: because none of the study's analyses gives one, or because they failed."""
    given = {measure.name for measure in measures(study.columns, ALPHA)}
    if any(study.columns.returned.values()) and given.isdisjoint(SHARES):
        raise UserError(
            f"--target-mcse applies to rejection rates and coverage, and {study.name} gives neither. Its results so "
            "far are stored. Run it with --replications instead: four times as many halve each Monte Carlo error."
        )
    study.database.tell(
        f"--target-mcse added nothing to {conditions:,} of the conditions, which have no rejection rate or coverage."
    )
