"""Adding replications until a condition's measures are precise enough."""

import math
from collections import defaultdict
from collections.abc import Mapping

from studyrunner.errors import UserError
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.summary import summarise
from studyrunner.store.sql.columns import Selection
from studyrunner.store.sql.own_measures import own_measures
from studyrunner.store.sql.statements import chosen_measures
from studyrunner.store.sql.views import ALPHA
from studyrunner.study.definition.columns import MEASURES, SHARES, shown

DEFAULT_CAP = 10_000
LEAST_GROWTH, MOST_GROWTH = 1.1, 10


def aims(study: StoredStudy) -> list[str]:
    """The measures that --target-mcse aims at, of those that the results give.

    They are the rates, coverage, and the study's own measures unless its file says otherwise. Automatic means can be
    on any scale, and nobody has asked for them, so they count only where there is nothing else.
    """
    given, own = (
        [measure.name for measure in chosen_measures(study.columns, Selection(), ALPHA)],
        study.columns.own_measures,
    )
    found = [name for name in given if name in SHARES or (name in own and own[name].target_mcse)]
    return found if found or own else [name for name in given if name not in MEASURES]


def next_counts(study: StoredStudy, wanted: Mapping[int, int], target: float, cap: int) -> tuple[dict[int, int], int]:
    """The conditions that need more replications, with how many in all; and how many need more but are at the cap.

    A condition is judged on its first `wanted` replications alone, whatever else is stored, so that an interrupted run
    takes the same steps again.
    """
    definition, measures = study.as_shown, aims(study)
    by_count = defaultdict(list)
    for index, count in wanted.items():
        by_count[count].append(index)
    more, capped, unjudged = {}, 0, 0
    for count, indices in by_count.items():
        ids = [study.condition_ids[index] for index in indices]
        selection = Selection(ids, measures=measures, replications=(1, count))
        errors = defaultdict(list)
        for *levels, _, measure, _, mcse, used, _ in summarise(study, list(definition.columns), selection, ALPHA).rows:
            if used and measure in study.shares:
                # A rate of 0 or 1 has no error, however few the replications. One more could move it by 1 / used.
                errors[tuple(levels)].append(max(mcse or 0, 1 / (used + 1)))
            elif used:
                errors[tuple(levels)].append(math.inf if mcse is None else mcse)
        for index in indices:
            own = errors[tuple(shown(definition.conditions[index][c], kind) for c, kind in definition.columns.items())]
            if not own:
                unjudged += 1
            elif max(own) > target and count >= cap:
                capped += 1
            elif max(own) > target:
                growth = min(max((max(own) / target) ** 2, LEAST_GROWTH), MOST_GROWTH)
                more[index] = min(cap, math.ceil(count * growth))
    if unjudged:
        _explain_unjudged(study, unjudged)
    return more, capped


def _explain_unjudged(study: StoredStudy, conditions: int) -> None:
    """Some conditions have nothing to judge: because none of the study's analyses gives it, or because they failed."""
    if any(study.columns.returned.values()) and not aims(study):
        problems = "".join(f" {problem}" for problem in own_measures(study.columns)[1].values())
        raise UserError(
            f"--target-mcse applies to rejection rates and coverage, and {study.name} gives neither, nor a measure of "
            f"its own to aim at.{problems} Its results so far are stored. Define one under [measures], or run it with "
            "--replications instead: four times as many halve each Monte Carlo error."
        )
    study.database.tell(
        f"--target-mcse added nothing to {conditions:,} of the conditions, which have no measure that it aims at."
    )
