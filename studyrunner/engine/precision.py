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
# Stopping by an estimated error biases a mean of n numbers by about skewness / √n of that error, and so a rate by about
# 1 / (n × target) of it. These two floors keep that near a tenth. docs/measures.md has the simulated biases.
LEAST_REPLICATIONS = 100
LEAST_SIZE_TIMES_TARGET = 10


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


def shortfall(value: float | None, mcse: float | None, used: int, is_share: bool, target: float) -> float:
    """How many times its `used` replications a measure needs. At 1 or less it has enough.

    A rate that is low by chance has a small error too, and would stay low if it stopped for that reason. So whatever
    its value, a rate must reach an effective sample size p (1 − p) / mcse² that depends on the target alone. So must a
    mean of zeros and ones, and any measure whose error is 0, since that may be a rate with no event yet.
    """
    if value is None or mcse is None:
        return math.inf
    needs = [(mcse / target) ** 2, LEAST_REPLICATIONS / used]
    variance = value * (1 - value)
    if is_share or not mcse or math.isclose(used * mcse**2, variance, rel_tol=2 / used):
        size = max(used, round(variance / mcse**2)) if mcse else used
        needs.append(round(min(LEAST_SIZE_TIMES_TARGET / target, 0.25 / target**2)) / size)  # no rate needs more
    return max(needs)


def grown(count: int, times: float) -> int:
    """The next number of replications, for a `shortfall` above 1."""
    return math.ceil(count * min(max(times, LEAST_GROWTH), MOST_GROWTH))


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
        needs, table = defaultdict(list), summarise(study, list(definition.columns), selection, ALPHA)
        for *levels, _, measure, value, mcse, used, _ in table.rows:
            if used:
                needs[tuple(levels)].append(shortfall(value, mcse, used, measure in study.shares, target))
        for index in indices:
            own = needs[tuple(shown(definition.conditions[index][c], kind) for c, kind in definition.columns.items())]
            if not own:
                unjudged += 1
            elif max(own) > 1 and count >= cap:
                capped += 1
            elif max(own) > 1:
                more[index] = min(cap, grown(count, max(own)))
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
