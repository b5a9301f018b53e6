"""The default test of DIF from start to end: its fits, its tests and the columns that it gives.

If every item is fair, the answers x predict the group only through proficiency θ:

    P(group | x, θ) = P(group | θ) = π(θ),

the propensity score of Rosenbaum and Rubin (1983). So group is regressed on estimates of θ, and each item is tested for
what it adds. The test is this package's own, and docs/dif.md describes it. The models are fitted to all groups as one
and only supply covariates, so the test does not rest on their being true, or on their being at a maximum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.comparisons import Comparison, comparisons
from studyrunner.cdm.differential.propensity.covariates import LEAST_DF, varies
from studyrunner.cdm.differential.propensity.discrete import row_p_values, with_own_rows, without_anchors
from studyrunner.cdm.differential.propensity.effects import effect_sizes, guess_slip_differences
from studyrunner.cdm.differential.propensity.factors import FactorModel, fit_factors
from studyrunner.cdm.differential.propensity.matcher import CLASSES_BETTER, Matcher
from studyrunner.cdm.differential.propensity.purification import purify
from studyrunner.cdm.differential.propensity.score_test import ScoreTests, baseline
from studyrunner.cdm.differential.sample import PERSONS_PER_PROFILE, Sample, once
from studyrunner.cdm.differential.verdicts import changed_rows, rows_differ, verdict_columns
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.qmatrix.search import smooth_structure
from studyrunner.cdm.results import ALPHA, Columns, holm
from studyrunner.phrases import listed

MANY_DIFFER = 1 / 3  # of the candidate anchors: with more flagged, the rest may agree only in having the same DIF
# One group's fits serve for all if they have so many fewer cross-loading items, as one could be chance, and so many
# persons, as a smaller group's loadings are too uncertain.
FEWER_CROSS_LOADINGS, LEAST_FITTED = 2, 100
MOST_STRUCTURED = 800  # profiles; with more, a fit with a structure is too slow
DROPPED_ANSWERS = "The groups omit so differently that answers were dropped at random until they omitted alike."
FITTED_SEPARATELY = (
    "Over a third of the items differ, so no anchors could be trusted. As mastery is discrete in these data, each "
    "group was fitted alone instead, and the tests are those of wald_complete."
)
ROWS_ARE_SHARED = (
    "Under a survey design the groups share one Q-matrix, so an item that asks for other attributes in some group is "
    "also said to have different parameters."
)
NO_SURE_ANCHORS = (
    "Over a third of the items differ, so the data cannot say which are the fair ones: each effect is measured from "
    "the items that agree best. Name anchors if some are known to be fair."
)


@dataclass(frozen=True, repr=False, kw_only=True)
class PropensityOutcome(Outcome):
    """With partial credit, `Outcome`'s own arrays are by item, and these are by step."""

    tests: ScoreTests
    by_step: Columns  # the effect sizes
    rows: np.ndarray  # (groups, items, attributes): a group's own only where the item is flagged
    pooled_guess_slip: np.ndarray  # (items, 2): guess and 1 − slip, of all groups together


@once
def propensity_test(sample: Sample) -> PropensityOutcome:
    """One answer for each item: the test, its effect size and class, and for a flagged item the verdict."""
    data, n_groups, steps = sample.data, len(sample.sizes), sample.steps
    tests, guess_slip = ScoreTests.empty(len(data.items), n_groups), np.full((len(data.items), 2), np.nan)
    used, between_rows = np.tile(data.q, (n_groups, 1, 1)), np.zeros(len(data.items))
    for comparison in comparisons(sample.responses, sample.group, sample.tested, steps, sample.survey, sample.rng):
        places = np.flatnonzero(comparison.items)
        candidates, tested = _candidates_and_tested(sample, comparison)
        if tested.any():
            solution, matcher = _match(sample, comparison, candidates)
            tests.put(places[tested], _test(sample, comparison, matcher, tested))
            by_group, at = solution.probabilities[solution.design.guess_slip_groups], places[tested]
            guess_slip[at] = np.average(by_group, axis=0, weights=solution.expected.persons.sum(axis=1))[tested]
            between_rows[at] = matcher.classes.largest_difference[tested]
            used[:, at] = solution.design.q[..., tested, :]

    # A flagged item's rows explain it. Rows that served only to classify persons are shown, but are no verdict.
    is_flagged = (holm(tests.p_value[steps.first]) < ALPHA)[steps.item]
    rows = np.tile(sample.common_q if (used != data.q).any() else data.q, (n_groups, 1, 1))
    if is_flagged.any():
        own = sample.own_rows(is_flagged)
        differs = rows_differ(own)
        rows[:, differs] = used[:, differs] = own[:, differs]
    if is_flagged.any() and sample.survey:
        sample.notes.append(ROWS_ARE_SHARED)
    if changes := changed_rows(data, used):
        sample.notes.append(f"These rows of the Q-matrix were changed, on the evidence that qcheck asks for. {changes}")

    verdicts = verdict_columns(data, rows, is_flagged, tests.df > 0)
    sizes, focal, main = effect_sizes(tests, is_flagged, between_rows, steps)
    guess, success = guess_slip_differences(tests, guess_slip)[1][np.arange(len(focal)), focal].T
    by_step = {**sizes, "delta_guess": guess, "delta_slip": -success, "attributes": verdicts["attributes"]}
    if n_groups > 2:
        names = np.array([*data.groups, None], object)
        pair = np.where(tests.df > 0, [focal, baseline(tests.shares)], -1)
        by_step["focal_group"], by_step["reference_group"] = names[pair]
    effects = {"verdict": verdicts["verdict"][main]}
    if data.steps:
        effects["step"] = np.where(tests.df > 0, steps.number, np.nan)[main]
    effects |= {name: column[main] for name, column in by_step.items()}
    statistic, df, p_value = tests.take(main)[:3]
    return PropensityOutcome(
        statistic, df, p_value, effects, tests=tests, by_step=by_step, rows=rows, pooled_guess_slip=guess_slip
    )


def _candidates_and_tested(sample: Sample, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Which of the comparison's items may be anchors, and which can be tested. An item's steps go together."""
    steps, items = sample.steps, comparison.items[sample.steps.first]
    counts = steps.counts[items]
    q = np.logical_or.reduceat(sample.data.q, steps.first)[items]
    candidates = np.logical_or.reduceat(varies(comparison.responses.T), counts.cumsum() - counts)
    candidates &= sample.candidate_anchors[steps.first][items]
    tested = comparison.tested[steps.first][items]
    is_unmatched = tested & (q & (q[candidates].sum(axis=0) <= candidates[:, None])).any(axis=1)
    if is_unmatched.any():
        names = listed(np.array(steps.items)[items][is_unmatched])
        sample.notes.append(
            f"No {'other item' if sample.anchors is None else 'anchor'} that the groups share asks for some attribute "
            f"of {names}, so DIF there cannot be told from a difference in mastery."
        )
    if (too_few := (comparison.groups.df < LEAST_DF) & (comparison.groups.centred > 0).any(axis=1)).any():
        sample.notes.append(
            f"Too few clusters or zones carry the comparison of {listed(np.array(sample.data.groups)[too_few])} with "
            "the other groups, so DIF cannot be told from differences between clusters. Merge small groups."
        )
    return candidates.repeat(counts), (tested & ~is_unmatched).repeat(counts)


def _match(sample: Sample, comparison: Comparison, candidates: np.ndarray) -> tuple[Solution, Matcher]:
    """Both models under the given Q-matrix; or, if the class model predicts better, under the rows of the search.

    Where the factor model predicts better, the search would mostly follow the class model's misfit, and the
    factor model needs no exact rows.
    """
    given, item = sample.data.q[comparison.items], sample.steps.item[comparison.items]
    is_later = sample.steps.number[comparison.items] > 1

    def matched(solution: Solution, q: np.ndarray, factors: FactorModel | None = None) -> tuple[Solution, Matcher]:
        factors = factors or fit_factors(comparison.responses, q, comparison.weights, is_later)
        return solution, Matcher(comparison, ClassModel.of(solution, q), factors, candidates, item)

    factors, persons = _fit_factors(comparison, given, is_later)
    solution, matcher = matched(_fit_classes(sample, comparison, given, persons), given, factors)
    if matcher.weight <= CLASSES_BETTER:
        return solution, matcher
    common = sample.common_q[comparison.items]
    if comparison.is_whole and (joint := with_own_rows(sample)):
        return matched(joint, given | common)
    if (common == given).all():
        return solution, matcher
    return matched(_fit_classes(sample, comparison, common), given | common)


def _fit_factors(comparison: Comparison, q: np.ndarray, is_later: np.ndarray) -> tuple[FactorModel, np.ndarray | None]:
    """The factor model of all persons; or that of one group, and its persons, if it keeps far closer to `q`.

    Items whose DIF has one cause, as when some of a group do not reach them, are correlated. A fit to all persons can
    then make an attribute of that cause, and explain their DIF away as impact on it.
    """
    responses, weights, is_member = comparison.responses, comparison.weights, comparison.groups.centred > 0
    best, persons = fit_factors(responses, q, weights, is_later), None
    two_largest = is_member[np.argsort(-is_member.sum(axis=1))[:2]]
    for members in two_largest if best.cross_loading_items >= FEWER_CROSS_LOADINGS else ():
        if members.sum() >= LEAST_FITTED:
            own = fit_factors(responses[members], q, None if weights is None else weights[members], is_later)
            if best.cross_loading_items - own.cross_loading_items >= FEWER_CROSS_LOADINGS:
                best, persons = own.applied_to(responses, weights), members
    return best, persons


def _fit_classes(sample: Sample, comparison: Comparison, q: np.ndarray, persons: np.ndarray | None = None) -> Solution:
    """The class model of all groups as one, with parameters that are estimated from all persons or from `persons`.

    The profiles get a structure if there are fewer persons than two groups would need for free probabilities.
    """
    responses, profiles = comparison.responses, len(sample.design.profiles)

    def fit(design: Design, rows: np.ndarray | slice = slice(None), **options: Any) -> Solution:
        weights = None if comparison.weights is None else comparison.weights[rows]
        return estimate(
            design, responses[rows], patterns=pack(responses[rows], design.classes, weights=weights), **options
        )

    is_free = len(responses) >= 2 * PERSONS_PER_PROFILE * profiles or profiles > MOST_STRUCTURED
    if is_free and persons is None and comparison.is_whole and (q == sample.data.q).all():
        return fit(sample.design, start=sample.pooled.parameters, max_iterations=1)
    design = sample.design_of(q, "free" if is_free else smooth_structure(sample.design), comparison.items)
    fitted = fit(design, slice(None) if persons is None else persons, tolerance=tolerances.ROUGH)
    return fitted if persons is None else fit(design, start=fitted.parameters, max_iterations=1)


def _test(sample: Sample, comparison: Comparison, matcher: Matcher, tested: np.ndarray) -> ScoreTests:
    """The purified tests of the `tested` items, or those that `discrete` gives where they are better."""
    if comparison.has_dropped_answers:
        sample.notes.append(DROPPED_ANSWERS)
    tests, anchors = purify(matcher, tested)
    p_values = np.where(matcher.is_first[tested], tests.p_value, np.nan)
    differing = np.count_nonzero((holm(p_values) < ALPHA) & matcher.candidates[tested])
    if differing > MANY_DIFFER * matcher.count(matcher.candidates):
        wald = without_anchors(sample, matcher.factors.easiness) if comparison.is_whole else None
        if wald:
            tests.put(np.flatnonzero(wald.df[tested]), wald.take(np.flatnonzero(tested & (wald.df > 0))))
        sample.notes.append(FITTED_SEPARATELY if wald else NO_SURE_ANCHORS)
    if matcher.classes.by_group.any():
        np.minimum(tests.p_value, row_p_values(sample, matcher, anchors)[tested], out=tests.p_value)
    return tests
