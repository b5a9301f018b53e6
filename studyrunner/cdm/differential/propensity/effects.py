"""How large an item's DIF is, on the scale of its probability of success."""

import numpy as np
from scipy.special import ndtri

from studyrunner.cdm.differential.propensity.score_test import ScoreTests
from studyrunner.cdm.results import ALPHA

# Where each class begins: Dorans and Holland's (1993) bounds for the standardised difference in proportions.
DIF_CLASSES = {"negligible": 0.0, "moderate": 0.05, "large": 0.10}
# A difference in guess or slip with a larger standard error is not given, since its interval is wider than 0 to 1.
LARGEST_DELTA_ERROR = 0.3


def baseline(tests: ScoreTests) -> np.ndarray:
    """(items,): the reference group, or where that was not compared on the item, the first group that was."""
    return (tests.shares > 0).argmax(axis=1)


def differences(tests: ScoreTests, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's a + b (m − m̄) less the baseline's, and its standard error, (items, groups).

    `distance` (items,) is m − m̄. Two groups' departures from the mean correlate as two multinomial counts do. A group
    that was not compared has NaN.
    """
    weights = np.vander(distance, 2, increasing=True)
    values = np.einsum("jgs,js->jg", tests.estimates, weights)
    errors = np.sqrt(np.einsum("js,jgst,jt->jg", weights, tests.covariance, weights).clip(0))
    base = np.arange(len(values))[:, None], baseline(tests)[:, None]
    odds = tests.shares / (1 - tests.shares)
    variance = errors**2 + errors[base] ** 2 + 2 * np.sqrt(odds * odds[base]) * errors * errors[base]
    is_focal = (tests.shares > 0) & (np.arange(values.shape[1]) != base[1])
    return np.where(is_focal, values - values[base], np.nan), np.where(is_focal, np.sqrt(variance), np.nan)


def effect_sizes(
    tests: ScoreTests, is_flagged: np.ndarray, between_rows: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each item's effect, its interval, its root mean square and its class; and the focal group that they are of.

    That group is the one which stands out most clearly from the rest, and its intervals hold for all focal groups at
    once (Bonferroni). The root mean square is against the rest too, so that a small reference group cannot inflate
    it. Different rows give a difference that is no line in m, whose root mean square is `between_rows` (items,).
    """
    items, scale = np.arange(len(tests.df)), tests.deviation[:, None, None] ** np.arange(2)  # 1 for a, and SD(m) for b
    squares, variances = (tests.estimates * scale) ** 2, np.einsum("jgss->jgs", tests.covariance) * scale**2
    wald = np.nan_to_num(squares / (variances + 1e-12)).sum(axis=2)
    clearest = items, wald.argmax(axis=1)
    # Chance alone gives b² its variance.
    size = np.sqrt(squares[clearest][:, 0] + (squares - variances)[clearest][:, 1].clip(0)) / (
        1 - tests.shares[clearest]
    )
    size = np.where(tests.df > 0, np.maximum(size, between_rows).clip(max=1), np.nan)
    grade = is_flagged * (np.searchsorted(list(DIF_CLASSES.values()), np.nan_to_num(size), side="right") - 1)

    uniform, error = differences(tests, np.zeros(len(items)))
    focal = np.where(np.isnan(uniform), -1, wald).argmax(axis=1)
    effect = uniform[items, focal]
    margin = -ndtri(ALPHA / 2 / np.maximum(np.count_nonzero(tests.shares, axis=1) - 1, 1)) * error[items, focal]
    columns = {
        "dif_class": np.where(tests.df > 0, np.array(list(DIF_CLASSES), object)[grade], np.array(None)),
        "effect": effect.clip(-1, 1),
        "lower": (effect - margin).clip(-1, 1),
        "upper": (effect + margin).clip(-1, 1),
        "rms_effect": size,
    }
    return columns, focal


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
