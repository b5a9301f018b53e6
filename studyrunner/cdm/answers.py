"""The items' columns as an array of responses: which items were taken, and whether every cell is a score."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from studyrunner.cdm import matching, persons
from studyrunner.cdm.frames import INVALID, MISSING, QMatrix, Table, label
from studyrunner.cdm.scales import MAX_SCORE, Steps
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed

MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class Answers:
    responses: np.ndarray  # (persons, items), or (persons, steps)
    q: QMatrix  # without the items that were left out
    items: tuple[str, ...]  # or the steps' names
    steps: Steps | None
    ids: np.ndarray | None
    id_name: str
    places: list[int | None]  # of the columns of the ids and the items


def answers_of(table: Table, q: QMatrix, notes: list[str], partial_credit: bool = False) -> Answers:
    """The responses in the Q-matrix's order. Items that nobody took are left out, or are missing if there is a fit."""
    if not table.shape[0]:
        raise UserError(f"{table.source} has no rows of responses. It needs a row for each person.")
    check_size(table.shape[0], len(q.values), table.source)
    id_place = matching.id_column(table, q)
    places, items = matching.item_columns(table, q, id_place, notes)
    if table.shape[1] > len(places) or None in places:
        persons.account_for_unused_weights(table, [id_place, *places], notes)
    is_ignored = np.array([place in table.ignored for place in places])
    is_read = np.array([place is not None for place in places]) & ~is_ignored
    if not is_read.any():
        raise UserError(f"{table.source}: every item is ignored. Keep at least one.")
    read = [place for place in compress(places, is_read) if place is not None]
    has_steps = partial_credit or q.step_counts is not None
    x = check_scores(table, read, has_steps, MAX_SCORE if q.step_counts is None else q.step_counts[is_read])
    if table.has_fit and not is_read.all():
        x = _with_absent_items(x, is_read, table, q, notes)
    elif not table.has_fit and table.can_leave_out_items:
        x, q, items = _without_untaken_items(x, is_read, is_ignored, table, q, items, notes)
    steps = None
    if has_steps:
        found = Steps(items, _step_counts(x, items, table) if q.step_counts is None else q.step_counts)
        x, items, steps = found.split(x), found.names, found if found.counts.max() > 1 else None
    return Answers(x, q, items, steps, _ids(table, id_place), table.id_name(id_place), [id_place, *places])


def check_size(rows: int, columns: int, source: object) -> None:
    if rows * columns > MAX_CELLS:
        raise UserError(
            f"{source} has {rows:,} rows of {columns:,} cells, and the limit is {MAX_CELLS:,} cells. Analyse a sample."
        )


def check_scores(
    table: Table, places: list[int], partial_credit: bool = False, highest: int | np.ndarray = MAX_SCORE
) -> np.ndarray:
    """Those columns as 0, 1 and MISSING, or as scores up to the `highest`: (rows, places). Anything else is refused."""
    if partial_credit:
        steps = "" if table.has_fit else " or the item's steps"
        cure = f" Correct it{steps}, or, if it stands for no answer, {table.how_to_mark_missing()}."
        return table.whole_numbers(places, highest, "a score", cure)
    x = table.scores(places)
    if x.max(initial=0) == INVALID:
        credit = f"If it is partial credit, {table.how_to_declare('partial_credit')}."
        raise UserError(
            f"{table.first_marked(x == INVALID, places)} is not 0, 1 or missing. {table.how_to_score()}, remove the "
            f"row if it is not a person's, or, if it stands for no answer, {table.how_to_mark_missing()}. "
            + ("The fit takes this item as right or wrong, with no partial credit." if table.has_fit else credit)
        )
    return x


def _ids(table: Table, place: int | None) -> np.ndarray | None:
    ids = table.column(place) if place is not None else table.numbers if table.index is None else table.index
    if ids is None:
        return None
    return np.array([value.strip() if type(value) is str else label(value) for value in ids.tolist()], dtype=object)


def _with_absent_items(x: np.ndarray, is_read: np.ndarray, table: Table, q: QMatrix, notes: list[str]) -> np.ndarray:
    """The responses to all the items of a fit, from those to a short form or a booklet."""
    whole = np.full((len(x), len(is_read)), MISSING, np.int8)
    whole[:, is_read] = x
    notes.append(
        f"Scored on {int(is_read.sum())} of the fit's {len(is_read)} items, "
        f"without {listed(compress(q.items or (), ~is_read))}."
    )
    if untested := list(compress(q.attributes, ~q.values[is_read].any(axis=0))):
        notes.append(f"None of these items needs {listed(untested)}, so its mastery is inferred from the others'.")
    return whole


def _without_untaken_items(
    x: np.ndarray,
    is_read: np.ndarray,
    is_ignored: np.ndarray,
    table: Table,
    q: QMatrix,
    items: tuple[str, ...],
    notes: list[str],
) -> tuple[np.ndarray, QMatrix, tuple[str, ...]]:
    """The responses, Q-matrix and names of the items that are not ignored and that somebody answered."""
    is_answered = x[:64].max(axis=0) > MISSING  # the first rows usually settle it
    is_answered = is_answered if is_answered.all() else x.max(axis=0) > MISSING
    if not is_answered.any():
        raise UserError(f"{table.source} holds no answers: every cell is missing.")
    is_kept = is_read.copy()
    is_kept[is_read] = is_answered
    if is_kept.all():
        return x, q, items
    kept = q.take(is_kept)
    if ignored := list(compress(items, is_ignored)):
        notes.append(f"Left out the row of {q.source} for {listed(ignored)}, whose column is ignored.")
    if untaken := list(compress(items, ~is_kept & ~is_ignored)):
        notes.append(f"Left out {counted(len(untaken), 'item')} that nobody in {table.source} took: {listed(untaken)}.")
    if unneeded := [name for name in q.attributes if name not in kept.attributes]:
        notes.append(f"Left out the attribute {listed(unneeded)}, which none of the remaining items needs.")
    return np.ascontiguousarray(x[:, is_answered]), kept, tuple(compress(items, is_kept))


def _step_counts(scores: np.ndarray, items: tuple[str, ...], table: Table) -> np.ndarray:
    """If the Q-matrix does not list the steps, an item has as many as its highest score."""
    counts = scores.max(axis=0).clip(min=1).astype(np.intp)
    for item, column, highest in zip(items, scores.T, counts, strict=True):
        if highest > 1 and (unused := np.setdiff1d(range(1, highest), column)).size:
            raise UserError(
                f"{table.source}: item {item} has the score {highest}, but nobody scored {unused[0]}. If "
                f"{highest} stands for no answer, {table.how_to_mark_missing()}. If not, close that gap."
            )
    return counts


def account_for_constant_items(x: np.ndarray, items: tuple[str, ...], table: Table, notes: list[str]) -> None:
    # As an unsigned byte MISSING is 255, so the least is 0 only if someone failed. Most items vary in the first rows.
    for part in (x[:64], x):
        passed, failed = part.max(axis=0) == 1, part.view(np.uint8).min(axis=0) == 0
        if (passed & failed).all():
            return
    names = np.array(items)
    if len(unanswered := names[~passed & ~failed]):
        item, _, step = str(unanswered[0]).rpartition(":")
        cure = f"Remove its row from the Q-matrix, and {table.how_to_leave_out(str(unanswered[0]))}."
        if step.isdecimal() and f"{item}:1" in items:
            cure = "Nobody passed the step before it. Remove its row from the Q-matrix."
        raise UserError(f"{table.source}: nobody answered item {listed(unanswered)}. {cure}")
    for constant, outcome in ((names[~failed], "passed"), (names[~passed], "failed")):
        if len(constant):
            notes.append(
                f"Everyone who answered {outcome} {counted(len(constant), 'item')} ({listed(constant)}). "
                "Such an item is kept, but tells nothing about mastery."
            )
