"""Responses, a Q-matrix and groups, checked once. Everything else in `cdm` trusts the `Data` that come out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from studyrunner.cdm import persons
from studyrunner.cdm.answers import MAX_CELLS, account_for_constant_items, answers_of, check_size
from studyrunner.cdm.frames import MISSING, QMatrix, Table, label
from studyrunner.cdm.other_columns import other_columns
from studyrunner.cdm.persons import MIN_GROUP, Declared
from studyrunner.cdm.q_table import MAX_ATTRIBUTES, MAX_ITEMS, binary_q, check_q
from studyrunner.cdm.scales import Levels, Steps
from studyrunner.cdm.survey import Survey
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed

__all__ = ["MAX_ATTRIBUTES", "MAX_CELLS", "MAX_ITEMS", "MIN_GROUP", "MISSING", "Data", "check", "check_new"]


@dataclass(frozen=True)
class Data:
    """Checked responses, with their Q-matrix and what is known of the persons.

    With partial credit, `responses`, `q` and `items` are those of the `steps`. With `levels`, `q` and `attributes` are
    those of the binary attributes that stand for them. A row that counts several persons is repeated.
    """

    responses: np.ndarray  # (persons, items), int8, C order: 0, 1 or MISSING
    q: np.ndarray  # (items, attributes), bool
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    ids: np.ndarray | None = None  # (persons,), text; None numbers persons from 1
    group: np.ndarray | None = None  # (persons,), intp: a place in `groups`, or MISSING
    groups: tuple[str, ...] = ()  # the reference group first
    notes: tuple[str, ...] = ()  # what was handled, in sentences for the user
    survey: Survey | None = None  # None for a simple random sample
    covariates: Mapping[str, np.ndarray] = field(default_factory=dict)  # (persons,): numbers or NaN; or text or ""
    occasion: np.ndarray | None = None  # (persons,), intp: a place in `occasions`. A pupil's rows have the same id
    occasions: tuple[str, ...] = ()
    steps: Steps | None = None
    levels: Levels | None = None
    other_columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # (persons,), text: neither items nor ids
    id_name: str = ""  # the heading of the column that gave the ids, if one did


def check(
    responses: Any, q: Any = None, group: Any = None, *, reference: Any = None, **declared: Unpack[Declared]
) -> Data:
    """Check arrays or data frames, and return them as `Data`.

    Parameters
    ----------
    responses : array_like or data frame, (persons, items), or Data
        0 and 1. NaN, None, `pd.NA` and a masked cell are missing, and so is -1 in an int8 array.
        `Data` pass through, and need no `q`.
    q : array_like or data frame, (items, attributes)
        Items are matched by name if both sides have names, and otherwise by position.
    group : array_like, (persons,), or str, optional
        Each person's group, or the name of the column that holds it.
    reference : optional
        The reference group. By default it is the group called so, or else a categorical's first level, or else the
        first in sorted order.
    weight, count, cluster, occasion : array_like, (persons,), or str, optional
        A sampling weight; the number of persons that a row stands for; a school or class; and when the row was taken.
        Each is a value for each person, or the name of a column. A Series is matched to a data frame by its index.
        `occasion="term=autumn,spring"` also gives the order of the occasions.
    jackknife : pair of array_like or str, optional
        Each person's zone and half, as in TIMSS.
    replicate_weights : array_like, (persons, replicates), or list of str, or str, optional
        Balanced replicate weights, as in PISA, or their columns, or a pattern of their names such as `W_FSTURWT*`.
    fay : float, optional
        Fay's factor of those replicates.
    covariate : str or list of str or mapping, optional
        Columns on which mastery is regressed, or their values by name.
    partial_credit : bool
        Whether scores above 1 are partial credit, with each step taking its item's row of `q`. That needs no saying if
        `q` has a column `step`, and so a row for each step.
    levels : bool
        Whether entries of `q` above 1 are levels of an attribute.

    Returns
    -------
    Data
        The items are in the order of `q`. Persons who answered nothing are left out, and `ids` tells who remains.
        So are the items of a data frame that nobody took, and any attribute that only those items need.
    """
    if isinstance(responses, Data):
        if q is not None:
            raise UserError(
                "These data are checked and hold their Q-matrix. Leave q out, or pass data.responses with it."
            )
        if late := [name for name, value in declared.items() if value is not None and value is not False]:
            raise UserError(f"These data are checked already. Give {listed(late)} to `read`, with the files.")
        return _regrouped(responses, group, reference)
    if q is None:
        raise UserError("A Q-matrix is needed: pass q, with a row for each item and a column for each attribute.")
    q = q if isinstance(q, QMatrix) else check_q(Table.of(q, "q"), levels=declared.get("levels", False))
    table = Table.of(responses, "responses")
    given = persons.given_columns(table, group, declared) if declared or group is not None else {}
    table = persons.with_roles(table, given)
    notes = [*q.notes, *table.notes]
    found = answers_of(table, q, notes, declared.get("partial_credit", False))
    x, items, ids, steps = found.responses, found.items, found.ids, found.steps
    columns = persons.own_table(table, given)
    if "occasion" not in columns:
        _account_for_repeated_ids(ids, table, notes)
    rows = _persons_kept(x, table, columns, notes)
    if not isinstance(rows, slice):
        x, ids = x[rows], (np.arange(1, len(x) + 1).astype(str) if ids is None else ids)[rows]
    account_for_constant_items(x, items, table, notes)
    values, source, categories = None, "", ()
    if "group" in columns:
        own, place = columns["group"]
        values, source = own.column(place)[rows], persons.source_of(own, place)
        categories = tuple(own.orders.get("group", ()))
    places, groups = persons.groups_of(values, reference, source, notes, categories)
    occasion, occasions = persons.codes(*columns["occasion"], "occasion", rows) if "occasion" in columns else (None, ())
    survey, covariates = persons.survey_of(columns, rows, declared.get("fay")), persons.covariates_of(columns, rows)
    values, attributes, levels = binary_q(found.q, steps)
    return Data(
        x,
        values,
        items,
        attributes,
        ids,
        places,
        groups,
        tuple(notes),
        survey,
        covariates,
        occasion,
        occasions,
        steps,
        levels,
        other_columns(table, found.places, rows),
        found.id_name,
    )


def _persons_kept(
    x: np.ndarray, table: Table, columns: Mapping[str, tuple[Table, int]], notes: list[str]
) -> np.ndarray | slice:
    """The rows of those who answered and have a weight above 0, each as often as its count; or a slice of them all."""
    is_complete = x.min() > MISSING
    if is_complete and "weight" not in columns and "count" not in columns:
        return slice(None)
    rows = np.arange(len(x)) if is_complete else np.flatnonzero(x.max(axis=1) > MISSING)
    if not len(rows):
        raise UserError(f"{table.source} holds no answers: every cell is missing.")
    if silent := len(x) - len(rows):
        first = table.row(int((x.max(axis=1) == MISSING).argmax()))
        notes.append(f"Left out {counted(silent, 'person')} with no answers (first at {first}).")
    if "weight" in columns:
        own, place = columns["weight"]
        if (has_none := np.isnan(own.column_numbers(place)[rows])).any():
            first = table.row(rows[has_none.argmax()])
            notes.append(
                f"Left out {counted(int(has_none.sum()), 'person')} whose weight is missing (first at {first})."
            )
            rows = rows[~has_none]
        if not (has_weight := persons.amounts(own, place, "weight", rows) > 0).all():
            notes.append(f"Left out {counted(int((~has_weight).sum()), 'person')} with a weight of 0.")
            rows = rows[has_weight]
    if "count" in columns:
        counts = persons.amounts(*columns["count"], "count", rows)
        check_size(int(counts.sum()), x.shape[1], f"{table.source}, with its counts,")
        rows = rows.repeat(counts.astype(np.intp))
    if not len(rows):
        raise UserError(f"{table.source}: every weight or count is 0 or missing. Check that column.")
    return slice(None) if len(rows) == len(x) and "count" not in columns else rows


def check_new(
    responses: Any, q: np.ndarray, items: Sequence[str], attributes: Sequence[str], steps: Steps | None = None
) -> Data:
    """Check new persons' responses to the items of a fit, as `check` does. Everyone is kept, and one is enough.

    The items that a short form lacks are missing.
    """
    others = responses.other_columns if isinstance(responses, Data) else None
    if isinstance(responses, Data):
        if responses.items == tuple(items):
            return responses
        own = responses.steps
        scores = own.scores(responses.responses) if own else responses.responses
        responses = Table(
            "responses", own.items if own else responses.items, scores, responses.ids, index_name=responses.id_name
        )
    table = Table.of(responses, "responses")
    q = np.ascontiguousarray(q, dtype=bool)
    known = QMatrix("the fit", q, tuple(items), tuple(attributes))
    if steps:
        known = replace(known, values=q[steps.first], items=steps.items, step_counts=steps.counts)
    notes = list(table.notes)
    found = answers_of(replace(table, has_fit=True), known, notes)
    _account_for_repeated_ids(found.ids, table, notes)
    if silent := int((found.responses.max(axis=1) == MISSING).sum()):
        notes.append(f"{counted(silent, 'person')} gave no answers, and so got no profile.")
    data = Data(found.responses, q, found.items, known.attributes, found.ids, notes=tuple(notes), steps=found.steps)
    others = other_columns(table, found.places) if others is None else others
    return replace(data, other_columns=others, id_name=found.id_name)


def _account_for_repeated_ids(ids: np.ndarray | None, table: Table, notes: list[str]) -> None:
    if ids is not None and (repeated := len(ids) - len(set(ids.tolist()))):
        notes.append(
            f"{table.source}: an earlier id is repeated in {counted(repeated, 'row')}. Each row counts as a person."
        )


def _regrouped(data: Data, group: Any, reference: Any) -> Data:
    """Checked data with other groups, or another reference group."""
    if group is None and (reference is None or label(reference) in data.groups[:1]):
        return data
    categories: tuple[Any, ...] = ()
    if group is not None:
        table, place = persons.own_table(Table("responses", None, data.responses, data.ids), {"group": group})["group"]
        group, categories = table.column(place), tuple(table.orders["group"])
    elif data.group is not None:
        group = np.array([*data.groups, ""])[data.group]
    notes = list(data.notes)
    places, groups = persons.groups_of(group, reference, "group", notes, categories)
    return replace(data, group=places, groups=groups, notes=tuple(dict.fromkeys(notes)))
