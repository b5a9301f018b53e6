"""Which methods run when none is named: those whose error rates can be trusted on the data in hand."""

import math

import numpy as np

from studyrunner.cdm.differential.methods import run
from studyrunner.cdm.differential.outcome import Outcome, quadratic_form
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.results import ALPHA, chi_square_p

PERSONS_A_PARAMETER = 10


def default_methods(sample: Sample) -> list[str]:
    """Two Wald tests and two purified ones, less those that would not hold their size. `mh_profile` is a stand-in."""
    parameters = sample.design.n_item_parameters + sample.design.classes - 1
    # A bias in the variances moves a χ² by its df, whose spread grows only as their root.
    needed = round(PERSONS_A_PARAMETER * parameters * math.sqrt(len(sample.sizes) - 1))
    small = f"a group has fewer than {needed:,} persons"
    if sample.sizes.min() >= needed:
        methods = ["wald_q_aware", "wald_complete"]
    elif sample.design.is_gated:
        methods = ["wald_q_aware"]
        sample.notes.append(_left_out("wald_complete", f"{small}, and it would miss DIF that wald_q_aware finds"))
    else:
        methods = ["mh_profile"]
        reason = f"{small}, and under this model they would flag fair items; dina and dino need fewer"
        sample.notes.append(_left_out("wald_q_aware and wald_complete", reason))
    if mastery_p_value(sample, run(sample, methods[0])) >= ALPHA:
        return [*methods, "mh_purified", "logistic_purified"]
    reason = "the groups differ in mastery, and matching on the total score would flag fair items"
    sample.notes.append(_left_out("mh_purified and logistic_purified", reason))
    return methods


def _left_out(methods: str, reason: str) -> str:
    return f"Left out {methods}: {reason}. A method that is named always runs."


def mastery_p_value(sample: Sample, outcome: Outcome) -> float:
    """Whether the groups' mean posterior mastery differs, in a fit to the fair items that is blind to the groups."""
    is_fair = ~(outcome.p_value < ALPHA) & (outcome.fits is None or ~outcome.fits.differs)
    solution = sample.pooled(sample.responses, is_fair if is_fair.any() else ~is_fair)
    by_class = solution.design.masters(solution.within_class[0])
    mastery = np.concatenate([tile @ by_class for _, tile in solution.posterior_tiles()])[solution.patterns.pattern]
    mastery -= mastery.mean(axis=0)
    sums = np.add.reduceat(mastery, sample.sizes.cumsum() - sample.sizes)
    statistics, ranks = quadratic_form(sums, sample.sizes[:, None, None] * (mastery.T @ mastery) / len(mastery))
    return float(chi_square_p(statistics.sum(), ranks[1:].sum())) if ranks.any() else 1.0
