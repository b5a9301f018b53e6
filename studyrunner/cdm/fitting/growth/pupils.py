"""From a row for each pupil and occasion to a row for each pupil, and the checks that growth can be estimated."""

from dataclasses import dataclass, replace

import numpy as np

from studyrunner.cdm.data import MIN_GROUP, MISSING, Data, check_size
from studyrunner.cdm.frames import factorize
from studyrunner.cdm.scales import Levels
from studyrunner.cdm.survey import Survey
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed

MAX_JOINT_ATTRIBUTES = 12  # attributes × occasions. The 4,096 joint profiles each have a probability to estimate


@dataclass(frozen=True, repr=False)
class Pupils:
    """The pupils are sorted by group. Those without one come last, as a group of their own that no table reports."""

    data: Data  # a row for each pupil, with items and attributes named as in `item3@post`
    given: np.ndarray  # (occasions, items), bool: whether anyone answered. Those are the columns of `data`
    present: np.ndarray  # (pupils, occasions), bool
    sizes: np.ndarray  # (groups,)
    order: np.ndarray  # (pupils,): each one's place in the order in which they first appear in the user's rows


def make_pupils(data: Data, fixed: np.ndarray) -> Pupils:
    """`fixed` (items,) marks items whose parameters are given, and which therefore link every form that has one."""
    assert data.occasion is not None
    _check_occasions(data)
    ids, pupil = _pupil_of_each_row(data)
    row = np.full((len(ids), len(data.occasions)), MISSING)
    row[pupil, data.occasion] = np.arange(len(pupil))
    if len(twice := np.flatnonzero(row[pupil, data.occasion] != np.arange(len(pupil)))):
        who, when = ids[pupil[twice[0]]], data.occasions[data.occasion[twice[0]]]
        raise UserError(
            f"Pupil {who} has more than one row on occasion {when}. "
            "Give each pupil an id of their own, one row on each occasion, and no count."
        )
    first = row[np.arange(len(row)), (row > MISSING).argmax(axis=1)]
    group = np.zeros(len(row), np.intp) if data.group is None else data.group[first] % (len(data.groups) + 1)
    if data.group is not None and (changed := data.group != data.group[first][pupil]).any():
        raise UserError(
            f"Pupil {ids[pupil[changed.argmax()]]} is not always in one group. Give all their rows the same."
        )
    survey, notes = _survey(data.survey, first, pupil, ids) if data.survey else (None, [])

    order = np.argsort(group, kind="stable")
    row, group, present = row[order], group[order], row[order] > MISSING
    _check_overlap(data, present, group)
    given = np.array([data.responses[data.occasion == t].max(axis=0) > MISSING for t in range(row.shape[1])])
    _check_links(data, given, fixed)
    check_size(len(row), int(given.sum()), "The table of pupils by items on all occasions")
    responses = np.hstack([data.responses[:, own][rows] for own, rows in zip(given, row.T, strict=True)])
    responses[~present.repeat(given.sum(axis=1), axis=1)] = MISSING

    counts = listed((f"{name} ({n:,})" for name, n in zip(data.occasions, present.sum(axis=0), strict=True)), 12)
    notes.insert(0, f"There are {counted(len(row), 'pupil')}. The occasions are, in this order, {counts}.")
    if not all(name[:1].isdecimal() for name in data.occasions):
        notes[0] += " For another order, list them after the column's name, as in term=autumn,spring."
    if absent := int((~present.all(axis=1)).sum()):
        notes.append(
            f"An occasion was missed by {counted(absent, 'pupil')}. They are kept, which is right if missing it "
            "depends on nothing but their other answers."
        )
    wide = Data(
        np.ascontiguousarray(responses),
        np.kron(np.eye(len(given), dtype=bool), data.q)[given.ravel()],
        tuple(f"{data.items[item]}@{data.occasions[t]}" for t, item in np.argwhere(given)),
        tuple(f"{attribute}@{occasion}" for occasion in data.occasions for attribute in data.attributes),
        ids[order],
        notes=tuple(notes),
        survey=survey.take(order) if survey else None,
        levels=_levels_on_each_occasion(data),
    )
    return Pupils(wide, given, present, np.bincount(group), order)


def _levels_on_each_occasion(data: Data) -> Levels | None:
    if (own := data.levels) is None:
        return None
    firsts = len(own.attributes) * np.arange(len(data.occasions))
    names = tuple(f"{attribute}@{occasion}" for occasion in data.occasions for attribute in own.attributes)
    return Levels(names, np.add.outer(firsts, own.attribute).ravel(), np.tile(own.level, len(firsts)))


def _check_occasions(data: Data) -> None:
    occasions, attributes = len(data.occasions), len(data.attributes)
    if occasions < 2:
        raise UserError(f"Every row is of occasion {data.occasions[0]}. Growth needs two or more: check that column.")
    if occasions * attributes > MAX_JOINT_ATTRIBUTES:
        raise UserError(
            f"{counted(attributes, 'attribute')} on {occasions:,} occasions are {occasions * attributes:,} in all, and "
            f"growth takes at most {MAX_JOINT_ATTRIBUTES}. Fit fewer occasions at a time, or fewer attributes."
        )


def _pupil_of_each_row(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and each row's place among them."""
    ids, pupil = factorize([] if data.ids is None else data.ids.tolist())
    if len(ids) == len(pupil):
        raise UserError(
            "Growth needs ids that tell which rows are one pupil's, and no two rows share one. "
            "Give the responses a column called id, with the same id for a pupil on every occasion."
        )
    if "" in ids:
        raise UserError(
            f"The id is empty in {counted(int((pupil == ids.index('')).sum()), 'row')}. Give each its pupil's."
        )
    return np.array(ids, object), pupil


def _survey(survey: Survey, first: np.ndarray, pupil: np.ndarray, ids: np.ndarray) -> tuple[Survey, list[str]]:
    """The pupils' design, from the `first` row of each."""
    own, notes = survey.take(first), []
    for name in ("weight", "zone", "half", "replicates"):
        if (values := getattr(survey, name)) is not None:
            differs = ~np.isclose(values, values[first][pupil]).reshape(len(pupil), -1).all(axis=1)
            if differs.any():
                raise UserError(
                    f"Pupil {ids[pupil[differs.argmax()]]} has weights or a jackknife zone that change between "
                    "occasions. Give all of a pupil's rows those of the longitudinal sample."
                )
    if own.cluster is not None:
        if moved := len(np.unique(pupil[survey.cluster != own.cluster[pupil]])):
            notes.append(f"The cluster changed for {counted(moved, 'pupil')}. Each counts in their first.")
        if not np.ptp(own.cluster):
            raise UserError("Every pupil begins in one cluster, so no error can be estimated. Check that column.")
    scale = own.weight.mean()
    replicates = None if own.replicates is None else own.replicates / scale
    return replace(own, weight=own.weight / scale, replicates=replicates), notes


def _check_overlap(data: Data, present: np.ndarray, group: np.ndarray) -> None:
    """Transitions are known only from pupils who are seen before and after."""
    for number, name in enumerate(data.groups or [""]):
        both = (present[:, :-1] & present[:, 1:])[group == number].sum(axis=0)
        if both[t := both.argmin()] < MIN_GROUP:
            raise UserError(
                f"Occasions {data.occasions[t]} and {data.occasions[t + 1]} share {counted(both[t], 'pupil')}"
                f"{name and f' of group {name}'}, and transitions need at least {MIN_GROUP}. Check the ids and the "
                "spelling of the occasions. If the pupils are others each time, make the occasion a group."
            )


def _check_links(data: Data, given: np.ndarray, fixed: np.ndarray) -> None:
    """For each attribute, a chain of shared items must lead from the first occasion to every other."""
    forms = np.vstack([given, fixed])
    for attribute, asks in zip(data.attributes, data.q.T, strict=True):
        linked = np.linalg.matrix_power((forms & asks) @ forms.T, len(forms))[0, :-1]
        if not linked[1:].all():
            raise UserError(
                f"No item on {attribute} links occasion {data.occasions[1 + linked[1:].argmin()]} with "
                f"{data.occasions[0]}, so growth cannot be told from a change in the items. Each attribute needs an "
                "item that is given on both, or through a third occasion, in the same column of the responses."
            )
