"""Forms: sets of persons among whom the items answered say nothing of the group.

Complete data are one form, and a booklet is one.
"""

import numpy as np
from scipy.special import chdtrc

from studyrunner.cdm._kernels.tallies import add_answers
from studyrunner.cdm.data import MISSING

MOST_FORMS = 64
SMALLEST_BOOKLET = 30


def tabulate(responses: np.ndarray, cell: np.ndarray, n_cells: int) -> np.ndarray:
    """Numbers of right and of wrong answers, (2, cells, items)."""
    counts = np.zeros((2, n_cells, responses.shape[1]), np.int32)
    add_answers(responses, cell, counts[0], counts[1])
    return counts.astype(float)


def find_forms(answered: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    """Each person's form, from which items they answered, (persons, items).

    A pattern that many persons share is a booklet, and a form of its own. The other persons are split in two, again
    and again, for as long as having answered some item, or the number answered, is related to the group.
    """
    packed = np.ascontiguousarray(np.packbits(answered, axis=1))
    _, pattern, sizes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True)
    is_booklet = sizes >= max(SMALLEST_BOOKLET, 2 * len(group) / MOST_FORMS)
    form = np.where(is_booklet, is_booklet.cumsum() - 1, MISSING)[pattern]
    n_forms = int(is_booklet.sum())
    pending = [np.flatnonzero(form == MISSING)] if not is_booklet.all() else []
    while pending:
        persons = pending.pop(0)
        has_room = n_forms + len(pending) + 2 <= MOST_FORMS
        side = _telling_split(answered[persons], group[persons], n_groups) if has_room else None
        if side is None:
            form[persons] = n_forms
            n_forms += 1
        else:
            pending += [persons[side], persons[~side]]
    return form


def _telling_split(answered: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray | None:
    """The split most related to the group, if Pearson's χ² finds it at 0.05 after Bonferroni's correction."""
    length = answered.sum(axis=1)
    splits = np.column_stack([answered, length[:, None] > np.quantile(length, [0.1, 0.3, 0.5, 0.7, 0.9])])
    observed = tabulate(splits.view(np.int8), group, n_groups)
    expected = observed.sum(axis=0) * observed.sum(axis=1, keepdims=True) / len(group)
    pearson = ((observed - expected) ** 2 / np.maximum(expected, 1e-12)).sum(axis=(0, 1))
    best = pearson.argmax()
    return splits[:, best] if chdtrc(n_groups - 1, pearson[best]) < 0.05 / len(pearson) else None


def overlap(form: np.ndarray, group: np.ndarray) -> float:
    """The share of the variation in group that is left within forms: 0 if each form holds one group only."""
    counts = np.zeros((form.max() + 1, group.max() + 1))
    np.add.at(counts, (form, group), 1)
    within = len(group) - (counts**2 / counts.sum(axis=1, keepdims=True)).sum()
    return float(within / (len(group) - (counts.sum(axis=0) ** 2).sum() / len(group)))


def thinned(responses: np.ndarray, group: np.ndarray, anchors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each person also loses the anchors that a random person of every other group left out, so all omit alike."""
    omitted, result = (responses == MISSING) & anchors, responses.copy()
    for g in range(group.max() + 1):
        lenders = rng.choice(np.flatnonzero(group == g), len(group))
        result[omitted[lenders] & (group != g)[:, None]] = MISSING
    return result
