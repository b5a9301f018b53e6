"""The rows of the Q-matrix in which a group differs from the others."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, ndtr

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import refit_as
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.qmatrix.candidates import expected_gains, with_rows
from studyrunner.cdm.qmatrix.gains import gain_moments
from studyrunner.cdm.qmatrix.search import MATERIAL_EFFECT, Search, State, parameter_penalty, smooth_structure
from studyrunner.cdm.results import ALPHA


def groups_disagree(pooled: Solution, by_group: Sequence[np.ndarray], suggested: np.ndarray) -> bool:
    """Whether some row gains more in one group than in another, under the `pooled` fit to all groups as one.

    The rows are the `suggested` Q-matrix's, and for the other items the row with the largest expected gain. Each
    has a χ² test that the groups' mean gains are equal, with Bonferroni's correction. Unlike `departures`, this
    takes no further fit.
    """
    rows, expected = expected_gains(pooled, parameter_penalty(len(pooled.responses)))
    best = rows[np.arange(len(rows)), expected.argmax(axis=1)]
    row = np.where((suggested != pooled.design.q).any(axis=1), numbers(suggested), best)
    n, sums, squares = gain_moments(pooled, np.arange(len(row)), row, by_group)
    mean, square = sums.sum(axis=0) / n.sum(axis=0).clip(1), squares.sum(axis=0) / n.sum(axis=0).clip(1)
    statistic = ((sums - n * mean) ** 2 / n.clip(1)).sum(axis=0) / (square - mean**2).clip(1e-12)
    return bool((chdtrc(len(by_group) - 1, statistic) < ALPHA / len(row)).any())


def departures(pooled: Solution, by_group: Sequence[np.ndarray], separable: np.ndarray, structure: str) -> np.ndarray:
    """(groups, items): a group's own row as a binary number, or 0 where it has the common row.

    `pooled` is the fit of the given Q-matrix to all groups as one, and only `separable` (items,) can differ. Each
    group is fitted alone, so that a difference in an item's parameters is no reason for another row. The search runs
    under the smooth attribute structure, and if the groups then differ, goes on under `structure`.
    """
    given = pooled.design
    search, smooth = Search(given, [len(responses) for responses in by_group], separable), smooth_structure(given)
    design = with_rows(given, search.given, smooth)
    state = search.run(
        State(search.given, [estimate(design, responses, tolerance=tolerances.SEARCH) for responses in by_group])
    )
    if structure != smooth and (state.rows != state.common).any():
        state = search.run(search.with_structure(state, structure))
    if (state.rows != state.common).any() and (state.common != search.given).any():
        pooled = refit_as(pooled, with_rows(given, state.common), tolerances.SEARCH)
    return np.array([np.where(_is_confirmed(state, pooled, g), own, 0) for g, own in enumerate(state.rows)])


def _is_confirmed(state: State, pooled: Solution, group: int) -> np.ndarray:
    """(items,): whether a group has a row of its own that does not suit the groups of the common row just as well.

    Where the model is only roughly right, two rows can be about equally wrong, and each would win by chance in some
    group. So the persons' mean gains from the row are compared between the groups, under a `pooled` fit of the common
    rows, by Benjamini and Hochberg's procedure over all items and focal groups. An item that tells nothing in a
    group, as when nobody there has its attributes, fits any row about equally, and has none of its own.
    """
    rows, common = state.rows, state.common
    guess, success = state.solutions[group].probabilities[state.solutions[group].design.guess_slip_groups[0].T]
    is_own = (rows[group] != common) & (success - guess > MATERIAL_EFFECT)
    if len(item := np.flatnonzero(is_own)):
        moments = gain_moments(pooled, item, rows[group, item], [solution.responses for solution in state.solutions])
        sides = np.array([rows[:, item] == rows[group, item], rows[:, item] == common[item]])
        answered, sums, squares = (sides * moments[:, None]).sum(axis=2)
        n = answered.clip(1)
        mean, square = sums / n, squares / n
        p_value = ndtr((mean[1] - mean[0]) / np.sqrt(((square - mean**2).clip(0) / n).sum(axis=0) + 1e-300))
        ordered = np.sort(p_value)
        levels = ALPHA * np.arange(1, len(item) + 1) / (len(common) * (len(rows) - 1))
        is_clear = p_value <= ordered[ordered <= levels].max(initial=-1)
        is_own[item] = is_clear & (answered[1] > 1)
    return is_own
