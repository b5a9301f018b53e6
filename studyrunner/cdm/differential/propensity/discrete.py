"""What the class model can add where the data show that mastery is discrete.

An item that asks for other attributes in some group differs only for the few persons who have one row's attributes and
not the other's, which a test of overall shifts can miss; under its own rows it can still help to classify persons. And
where most items have DIF, those that agree best need not be the fair ones, but discrete classes need no anchors.
"""

import numpy as np
from scipy.special import ndtr

from studyrunner.cdm.differential.model_based import wald
from studyrunner.cdm.differential.model_based.fits import free_fits
from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.factors import fit_factors
from studyrunner.cdm.differential.propensity.matcher import Matcher, class_weight
from studyrunner.cdm.differential.propensity.score_test import (
    ScoreTests,
    baseline_correlation,
    group_shares,
    widest_gap,
)
from studyrunner.cdm.differential.sample import PERSONS_PER_PROFILE, Sample
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.qmatrix.gains import row_gains

DISCRETE = 0.8  # the class model's weight from which it is trusted. Continuous traits give under 0.4, and DINA near 1
CONFIRMED = 1.96  # the z by which the score test must see the difference that the two rows predict: 0.025, one-sided
LEAST_DISCRIMINATION = 0.05  # 1 − slip − guess, by which b is divided, so that a flat item gets no huge slope


def with_own_rows(sample: Sample) -> Solution | None:
    """A fit in which the groups have the rows that the search gives them, if those differ and mastery is discrete."""
    if not _is_possible(sample):
        return None
    rows = sample.own_rows(sample.tested)
    if (rows == rows[0]).all() or not _is_discrete(sample, rows):
        return None
    design = sample.joint_design(np.zeros_like(sample.tested), rows)
    return estimate(design, sample.responses, patterns=sample.patterns, tolerance=tolerances.ROUGH)


def without_anchors(sample: Sample, centre: np.ndarray) -> ScoreTests | None:
    """Wald's tests of the groups' separate fits, if mastery is discrete. `centre` (items,) is the mean success."""
    if (
        sample.anchors is not None
        or not _is_possible(sample)
        or not _is_discrete(sample, sample.own_rows(sample.tested))
        or not free_fits(sample).has_complete_covariance
    ):
        return None
    outcome = wald.compare(sample)
    guess_slip, groups = outcome.guess_slip, np.arange(len(sample.sizes))
    assert guess_slip
    shares = group_shares(sample.answers.T * guess_slip.known.all(axis=2))
    from_mean = (np.eye(len(groups)) - shares[:, None]) * (shares > 0)[:, :, None]  # (items, groups, groups)
    own = guess_slip.covariance.reshape(len(shares), len(groups), 2, len(groups), 2)[:, groups, :, groups]

    # A difference in guess and one in 1 − slip are two points of the line a + b (m − m̄).
    guess, success = np.einsum("jg,jge->ej", shares, guess_slip.values)
    rise = np.maximum(success - guess, LEAST_DISCRIMINATION)
    masters = ((centre - guess) / rise).clip(0, 1)
    line = np.array([[1 - masters, masters], [-1 / rise, 1 / rise]]).transpose(2, 0, 1)[:, None]
    estimates = (line @ (from_mean @ guess_slip.values)[..., None])[..., 0]
    covariance = line @ np.einsum("jgh,hjst->jgst", from_mean**2, own) @ line.mT
    z, deviation = estimates[..., 0] / np.sqrt(covariance[..., 0, 0] + 1e-12), rise * np.sqrt(masters * (1 - masters))
    tests = outcome.statistic, outcome.df, outcome.p_value
    rest = widest_gap(estimates, deviation), baseline_correlation(shares), np.full(shares.shape, np.inf)
    return ScoreTests(*tests, z, shares, estimates, covariance, centre, deviation, *rest)


def _is_possible(sample: Sample) -> bool:
    """These tests need a simple random sample that is large, and are of items with one step."""
    if sample.data.survey or sample.data.steps:
        return False
    return bool(sample.sizes.min() >= PERSONS_PER_PROFILE * len(sample.design.profiles))


def _is_discrete(sample: Sample, rows: np.ndarray) -> bool:
    """Judged within the largest group, where no DIF can favour either model."""
    group = int(sample.sizes.argmax())
    responses, q = sample.by_group[group], rows[group]
    every, items = np.ones(len(q), bool), np.arange(len(q))
    by_classes = ClassModel.of(_fit_group(sample, group, q), q).predict(every, items, responses.T)[1]
    by_traits = fit_factors(responses, q).scores(every).predict(items)
    return class_weight(responses.T, by_classes, by_traits) >= DISCRETE


def _fit_group(sample: Sample, group: int, q: np.ndarray) -> Solution:
    return estimate(sample.design_of(q, "free"), sample.by_group[group], tolerance=tolerances.ROUGH)


def row_p_values(sample: Sample, matcher: Matcher, anchors: np.ndarray) -> np.ndarray:
    """(items,): against a common row, for the items on which the search gives some group its own; else 1.

    A wrong row gains c in log-likelihood with probability at most Φ(−√(2c)), which is multiplied by the number of
    groups and of single changes to a row. As that leans on the model, the propensity test must agree.
    """
    rows = sample.own_rows(sample.tested)
    p_values, common = np.ones(rows.shape[1]), numbers(sample.common_q)
    for group, own in enumerate(rows):
        if not len(items := np.flatnonzero(numbers(own) != common)):
            continue
        gains = -row_gains(_fit_group(sample, group, own), items, common[items])
        for item, gain in zip(items.tolist(), gains.clip(0), strict=True):
            direction = matcher.classes.departure(anchors, item, group)
            if matcher.test_outside(anchors, [item], direction).z[0, group] > CONFIRMED:
                p_values[item] = min(p_values[item], ndtr(-np.sqrt(2 * gain)) * len(rows) * rows.shape[2])
    return p_values
