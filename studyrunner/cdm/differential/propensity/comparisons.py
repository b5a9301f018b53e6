"""Who is compared with whom on each item, and on which items they are matched."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from studyrunner.cdm.data import MISSING
from studyrunner.cdm.differential.forms import find_forms, omit_alike
from studyrunner.cdm.differential.propensity.covariates import LEAST_PERSONS, Groups
from studyrunner.cdm.scales import Steps
from studyrunner.cdm.survey import Survey

LEAST_COUNTERPARTS = 0.5  # the share of a group's counterparts that must be in its own forms, or too much power is lost
# An item counts as common to some groups if each answers it at this share of the highest rate. Answers are dropped only
# if this share of them is left. A higher share keeps the match cleaner, but leaves less to match on.
LEAST_SHARE = 0.25


@dataclass(frozen=True)
class Comparison:
    responses: np.ndarray  # (its persons, its items)
    groups: Groups
    items: np.ndarray  # (all items,), bool: those on which persons are matched
    tested: np.ndarray  # (all items,), bool
    persons: np.ndarray | slice  # of all persons
    is_whole: bool = False  # it has all persons, items and answers
    has_dropped_answers: bool = False  # so that the groups omit alike

    @property
    def weights(self) -> np.ndarray | None:
        return self.groups.sampling.weight if self.groups.sampling else None


def comparisons(
    responses: np.ndarray, group: np.ndarray, tested: np.ndarray, steps: Steps, survey: Survey | None, rng: Any
) -> Iterator[Comparison]:
    """The comparisons, with a column for each step. Forms follow the items taken, and never the steps reached."""
    has_steps = steps.counts.max() > 1
    for found in _of_items(responses[:, steps.first] if has_steps else responses, group, tested[steps.first], rng):
        if has_steps:
            items, took = found.items[steps.item], found.responses.repeat(steps.counts[found.items], axis=1) >= 0
            own = np.ascontiguousarray(np.where(took, responses[found.persons][:, items], np.int8(MISSING)))
            found = replace(found, responses=own, items=items, tested=found.tested[steps.item])
        if survey:
            rows = np.arange(len(group))[found.persons]
            found = replace(found, groups=Groups.of(group[rows], group.max() + 1, found.groups.form, survey.take(rows)))
        yield found


def _of_items(responses: np.ndarray, group: np.ndarray, tested: np.ndarray, rng: Any) -> Iterator[Comparison]:
    """All persons at once, within forms, for the items on which every group meets others in its forms.

    Where a form gives the group away, as linked forms do, those who answered an item are matched on the items that
    all of their groups took. If their omissions still give the group away, answers are dropped until they omit alike.
    """
    n_groups, answered = group.max() + 1, responses >= 0
    if answered.all():
        groups = Groups.of(group, n_groups, np.zeros_like(group))
        yield Comparison(responses, groups, np.ones_like(tested), tested, slice(None), is_whole=True)
        return
    groups = Groups.of(group, n_groups, find_forms(answered, group, n_groups))
    is_member = np.eye(n_groups)[group]
    took = is_member.T @ answered >= LEAST_PERSONS
    pending = tested & (took.sum(axis=0) > 1)
    if (served := pending & _has_counterparts(answered, groups, is_member)).any():
        yield Comparison(responses, groups, np.ones_like(tested), served, slice(None), is_whole=True)
    pending &= ~served
    while pending.any():
        item = pending.argmax()
        takers = is_member[answered[:, item]][:, took[:, item]]
        rates = takers.T @ answered[answered[:, item]] / takers.sum(axis=0)[:, None]
        common = rates.min(axis=0) > LEAST_SHARE * rates.max(axis=0)
        served = pending & common & (took == took[:, item, None]).all(axis=0)
        persons = took[group, item] & answered[:, served].any(axis=1)
        yield _among(responses, group, persons, common, served, rng)
        pending &= ~served


def _among(
    responses: np.ndarray, group: np.ndarray, persons: np.ndarray, items: np.ndarray, tested: np.ndarray, rng: Any
) -> Comparison:
    """The comparison of some `persons` on the `items` that their groups have in common."""
    n_groups, responses, group = group.max() + 1, responses[persons].compress(items, axis=1), group[persons]
    present, place = np.unique(group, return_inverse=True)
    groups = Groups.of(group, n_groups, find_forms(responses >= 0, place, len(present)))
    if not _has_counterparts(responses[:, tested[items]] >= 0, groups, np.eye(n_groups)[group]).all():
        alike = omit_alike(responses, place, np.ones(items.sum(), bool), np.random.default_rng(rng))
        if (alike >= 0).sum() > LEAST_SHARE * (responses >= 0).sum():
            return Comparison(
                alike,
                Groups.of(group, n_groups, np.zeros_like(group)),
                items,
                tested,
                persons,
                has_dropped_answers=True,
            )
    return Comparison(responses, groups, items, tested, persons)


def _has_counterparts(answered: np.ndarray, groups: Groups, is_member: np.ndarray) -> np.ndarray:
    """(items,): whether each group that took the item finds enough of the other groups within its own forms."""
    persons = is_member.T @ answered
    within_forms = (groups.centred * is_member.T) @ answered
    overall = persons * (1 - persons / np.maximum(persons.sum(axis=0), 1))
    return ((within_forms >= LEAST_COUNTERPARTS * overall) | (persons < LEAST_PERSONS)).all(axis=0)
