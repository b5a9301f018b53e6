"""Which methods run when none is named: those whose error rates can be trusted on the data in hand."""

import numpy as np

from studyrunner.cdm.differential.methods import run
from studyrunner.cdm.differential.outcome import quadratic_form
from studyrunner.cdm.differential.q_aware import ATTRIBUTES
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.results import ALPHA, chi_square_p

PERSONS_A_PARAMETER = 10
MASTERY_ALPHA = 0.01


def default_methods(sample: Sample) -> list[str]:
    """`wald_q_aware`, and of `wald_complete`, `mh_purified` and `logistic_purified` those that hold their size."""
    methods = ["wald_q_aware"]
    needed = PERSONS_A_PARAMETER * (sample.design.n_item_parameters + sample.design.classes - 1)
    if sample.sizes.min() >= needed:
        methods.append("wald_complete")
    else:
        sample.notes.append(
            f"wald_complete was left out: with fewer than {needed:,} persons in a group it misses DIF that "
            "wald_q_aware finds. Name it as a method to run it anyway."
        )
    if mastery_p_value(sample) >= MASTERY_ALPHA:
        methods += ["mh_purified", "logistic_purified"]
    else:
        sample.notes.append(
            "mh_purified and logistic_purified were left out: the groups differ in mastery, and matching on the "
            "total score then flags fair items. Name them as methods to run them anyway."
        )
    return methods


def mastery_p_value(sample: Sample) -> float:
    """Whether the groups' mean posterior mastery differs, in a fit to the fair items that is blind to the groups."""
    outcome = run(sample, "wald_q_aware")
    is_fair = ~(outcome.p_value < ALPHA) & (outcome.effects["verdict"] != ATTRIBUTES)
    solution = sample.pooled(is_fair if is_fair.any() else ~is_fair)
    plan, within = solution.design, solution.profile_probabilities[0]
    within = within / solution.expected.prior[0, plan.class_of]
    by_class = np.column_stack([np.bincount(plan.class_of, within * column) for column in plan.profiles.T])
    mastery = np.concatenate([tile @ by_class for _, tile in solution.posterior_tiles()])[solution.patterns.pattern]
    mastery -= mastery.mean(axis=0)
    sums = np.add.reduceat(mastery, sample.sizes.cumsum() - sample.sizes)
    statistics, ranks = quadratic_form(sums, sample.sizes[:, None, None] * (mastery.T @ mastery) / len(mastery))
    return float(chi_square_p(statistics.sum(), ranks[1:].sum())) if ranks.any() else 1.0
