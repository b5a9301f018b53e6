"""How large an item's DIF is, on the scale of its probability of success."""

import numpy as np
from scipy.special import chdtri, stdtrit

from studyrunner.cdm.differential.propensity.score_test import ScoreTests, baseline
from studyrunner.cdm.results import ALPHA
from studyrunner.cdm.scales import Steps

# Where each class begins: Dorans and Holland's (1993) bounds for the standardised difference in proportions.
DIF_CLASSES = {"negligible": 0.0, "moderate": 0.05, "large": 0.10}
# A difference in guess or slip with a larger standard error is not given, since its interval is wider than 0 to 1.
LARGEST_DELTA_ERROR = 0.3


def differences(tests: ScoreTests, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's a + b (m − m̄) less the baseline's, and its standard error, (items, groups).

    `distance` (items,) is m − m̄. A group that was not compared has NaN.
    """
    weights = np.vander(distance, 2, increasing=True)
    values = np.einsum("jgs,js->jg", tests.estimates, weights)
    errors = np.sqrt(np.einsum("js,jgst,jt->jg", weights, tests.covariance, weights).clip(0))
    base = np.arange(len(values))[:, None], baseline(tests.shares)[:, None]
    variance = errors**2 + errors[base] ** 2 - 2 * tests.correlation * errors * errors[base]
    is_focal = (tests.shares > 0) & (np.arange(values.shape[1]) != base[1])
    return np.where(is_focal, values - values[base], np.nan), np.where(is_focal, np.sqrt(variance.clip(0)), np.nan)


def critical_values(tests: ScoreTests, intervals: np.ndarray | int = 1) -> np.ndarray:
    """(items, groups): Student's t for so many 95% `intervals` at once (Bonferroni), against the baseline."""
    df = np.minimum(tests.design_df, np.take_along_axis(tests.design_df, baseline(tests.shares)[:, None], axis=1))
    return -stdtrit(df.clip(1, 1e12), ALPHA / 2 / np.reshape(intervals, (-1, 1)))


def effect_sizes(
    tests: ScoreTests, is_flagged: np.ndarray, between_rows: np.ndarray, steps: Steps
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Each step's effect, its interval, root mean square and class; the focal group of each; and each item's main step.

    That group is the one which stands out most clearly from the rest, and its intervals hold for all focal groups and
    steps at once. The root mean square is against the rest too, so that a small reference group cannot inflate
    it. Different rows give a difference that is no line in m, whose root mean square is `between_rows` (items,).
    An item's main step has the largest DIF among those that differ beyond chance or, if none does, the clearest.
    """
    items, scale = np.arange(len(tests.df)), tests.deviation[:, None, None] ** np.arange(2)  # 1 for a, and SD(m) for b
    squares, variances = (tests.estimates * scale) ** 2, np.einsum("jgss->jgs", tests.covariance) * scale**2
    wald = np.nan_to_num(squares / (variances + 1e-12)).sum(axis=2)
    clearest = items, wald.argmax(axis=1)
    # Chance alone gives b² its variance.
    size = np.sqrt(squares[clearest][:, 0] + (squares - variances)[clearest][:, 1].clip(0)) / (
        1 - tests.shares[clearest]
    )
    is_tested, n_steps = tests.shares.any(axis=1) & (tests.df > 0), steps.counts[steps.item]
    size = np.where(is_tested, np.maximum(size, between_rows).clip(max=1), np.nan)
    is_clear = wald[clearest] > chdtri(2, ALPHA / n_steps)
    main = np.lexsort((-wald[clearest], -np.where(is_clear, size, 0), ~is_tested, steps.item))[steps.first]
    counts = is_flagged & (is_clear | (items == main[steps.item]))
    grade = counts * (np.searchsorted(list(DIF_CLASSES.values()), np.nan_to_num(size), side="right") - 1)

    uniform, error = differences(tests, np.zeros(len(items)))
    focal = np.where(np.isnan(uniform), -1, wald).argmax(axis=1)
    effect = uniform[items, focal]
    intervals = n_steps * np.maximum(np.count_nonzero(tests.shares, axis=1) - 1, 1)
    margin = (critical_values(tests, intervals) * error)[items, focal]
    columns = {
        "dif_class": np.where(is_tested, np.array(list(DIF_CLASSES), object)[grade], np.array(None)),
        "effect": effect.clip(-1, 1),
        "lower": (effect - margin).clip(-1, 1),
        "upper": (effect + margin).clip(-1, 1),
        "rms_effect": size,
    }
    return columns, focal, main


def guess_slip_differences(tests: ScoreTests, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The line a + b (m − m̄) where m is the guess and 1 − slip of all groups together, `pooled` (items, 2).

    Returns the baseline group's values (items, 1, 2), and the differences from it with their standard errors
    (items, groups, 2).
    """
    deltas, errors = np.stack([differences(tests, m - tests.centre) for m in pooled.T], axis=3)
    base = (pooled - np.einsum("jg,jge->je", tests.shares, np.where(errors < LARGEST_DELTA_ERROR, deltas, 0)))[
        :, None
    ].clip(0, 1)
    return base, np.where(errors < LARGEST_DELTA_ERROR, (base + deltas).clip(0, 1) - base, np.nan), errors
