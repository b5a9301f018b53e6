"""Forms: sets of persons among whom the items answered say nothing of the group.

Scores mean the same only on the same items, so persons are compared within forms. Complete data are one form, and a
booklet is one.
"""

import numpy as np
from scipy.special import chdtrc

from studyrunner.cdm._kernels.tallies import count_answers
from studyrunner.cdm.data import MISSING
from studyrunner.cdm.results import ALPHA

MOST_FORMS = 64  # more forms remove more bias, but leave fewer persons in each to be compared
SMALLEST_BOOKLET = 30  # persons. A rarer pattern of answered items is taken to come from omissions
LENGTH_QUANTILES = 0.1, 0.3, 0.5, 0.7, 0.9  # of the number of items answered, at which a split is tried


def tabulate(responses: np.ndarray, stratum: np.ndarray, n_strata: int) -> np.ndarray:
    """Numbers of right and of wrong answers, (2, strata, items), from each person's `stratum`."""
    return count_answers(responses, stratum, n_strata).astype(float)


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
        side = _best_split(answered[persons], group[persons], n_groups) if has_room else None
        if side is None:
            form[persons] = n_forms
            n_forms += 1
        else:
            pending += [persons[side], persons[~side]]
    return form


def _best_split(answered: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray | None:
    """The split most related to the group, if Pearson's χ² finds it after Bonferroni's correction."""
    length = answered.sum(axis=1)
    splits = np.column_stack([answered, length[:, None] > np.quantile(length, LENGTH_QUANTILES)])
    observed = tabulate(splits.view(np.int8), group, n_groups)
    expected = observed.sum(axis=0) * observed.sum(axis=1, keepdims=True) / len(group)
    pearson = ((observed - expected) ** 2 / np.maximum(expected, 1e-12)).sum(axis=(0, 1))
    best = pearson.argmax()
    return splits[:, best] if chdtrc(n_groups - 1, pearson[best]) < ALPHA / len(pearson) else None


def group_counts(form: np.ndarray, group: np.ndarray, n_groups: int, weights: np.ndarray | None = None) -> np.ndarray:
    """(forms, groups): the number of persons, or the sum of their weights."""
    return np.bincount(form * n_groups + group, weights, minlength=(form.max() + 1) * n_groups).reshape(-1, n_groups)


def omit_alike(responses: np.ndarray, group: np.ndarray, anchors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each person also loses the anchors that a random person of every other group left out, so all omit alike."""
    omitted, result = (responses == MISSING) & anchors, responses.copy()
    for g in range(group.max() + 1):
        donors = rng.choice(np.flatnonzero(group == g), len(group))
        result[omitted[donors] & (group != g)[:, None]] = MISSING
    return result
