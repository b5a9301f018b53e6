"""What the marginal likelihood gains when one item's success probabilities change, found without a refit."""

from collections.abc import Sequence

import numpy as np

from studyrunner.cdm._kernels.candidates import NO_RULE, log_ratios
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import Patterns, pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.models.arrays import BOUND
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.qmatrix.candidates import item_models

TABLE_FLOATS = 2**21  # candidates × profiles that are in memory at once: 16 MiB a table. It changes no result

Effect = tuple[np.ndarray, float] | None
Groups = Sequence[tuple[np.ndarray, Patterns]]  # each one's responses, also packed


def row_gains(solution: Solution, item: np.ndarray, row: np.ndarray, *, effect: Effect = None) -> np.ndarray:
    """The gain in log-likelihood from giving each `item` that `row`, while all else stays as in `solution`.

    Parameters
    ----------
    solution
        A fit to one group.
    item, row
        (candidates,): places of items, and rows as binary numbers.
    effect
        For each candidate an attribute outside its row, as a binary number; and how much more often that attribute's
        masters are to succeed than the others of their latent group.

    Returns
    -------
    numpy.ndarray
        (candidates,)

    Notes
    -----
    The new probabilities P' come from one M-step. Person i gains log Σ_c P(c | x_i) P'(x_ij | c) / P(x_ij | c). A
    refit can only add to the total, unless the item is monotone or its model has terms: P' ignores both constraints.
    """
    return _summed_gains(solution, item, row, [(solution.responses, solution.patterns)], effect, moments=1)[0, 0]


def gain_moments(solution: Solution, item: np.ndarray, row: np.ndarray, by_group: Sequence[np.ndarray]) -> np.ndarray:
    """(3, groups, candidates): in each group's responses, the answers, their summed gains and their summed squares."""
    groups = [(responses, pack(responses, solution.design.classes)) for responses in by_group]
    answers = np.array([(responses[:, item] >= 0).sum(axis=0) for responses in by_group])
    return np.concatenate([answers[None], _summed_gains(solution, item, row, groups, None, moments=2)])


def _summed_gains(
    solution: Solution, item: np.ndarray, row: np.ndarray, groups: Groups, effect: Effect, moments: int
) -> np.ndarray:
    """(moments, groups, candidates): the sums of the persons' gains, and with two moments, of their squares."""
    design = solution.design
    filled, counts = solution.profile_counts[0]
    profiles, class_of = numbers(design.profiles[filled]), design.class_of[filled]
    rule = item_models(design).rules[item, np.bitwise_count(row)]
    classes, place = np.unique(class_of, return_inverse=True)
    success, within = solution.success[0], solution.within_class[0, filled]
    sums = np.zeros((moments, len(groups), len(item)))
    width = max(1, TABLE_FLOATS // len(filled))
    for part in (slice(first, first + width) for first in range(0, len(item), width)):
        latent_group, own = _latent_groups(profiles, row[part], rule[part]), counts[item[part]]
        answered = own.sum(axis=1)
        new = _pooled_rate(latent_group, own[:, 1], answered)
        if effect:
            is_master = profiles & effect[0][part, None] > 0
            new += effect[1] * (is_master - _pooled_rate(latent_group, answered * is_master, answered))
        by_class = place + len(classes) * np.arange(len(new))[:, None]
        new = np.bincount(by_class.ravel(), (np.clip(new, BOUND, 1 - BOUND) * within).ravel()).reshape(len(new), -1)
        old = success[item[part, None], classes]
        ratios = np.stack([(1 - new) / (1 - old), new / old], axis=1)
        for g, (responses, patterns) in enumerate(groups):
            for tile, posterior in posterior_tiles(patterns, success, solution.prior[0]):
                posterior, answers = posterior.take(classes, axis=1), responses.take(patterns.person[tile], axis=0)
                sums[:, g, part] += log_ratios(posterior, answers, patterns.weight[tile], item[part], ratios, moments)
    return sums


def _latent_groups(profiles: np.ndarray, row: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """(candidates, profiles): each profile's latent group under each row. No two candidates share a number."""
    reduced, rule = profiles & row[:, None], rule[:, None]
    latent_group = np.where(rule == NO_RULE, reduced, rule >> np.bitwise_count(reduced) & 1)
    return latent_group + np.arange(len(row))[:, None] * (latent_group.max() + 1)


def _pooled_rate(latent_group: np.ndarray, part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """For each profile, the total of `part` over that of `whole` in its latent group."""
    parts, wholes = (np.bincount(latent_group.ravel(), values.ravel()) for values in (part, whole))
    return (parts / np.maximum(wholes, 1e-300))[latent_group]
