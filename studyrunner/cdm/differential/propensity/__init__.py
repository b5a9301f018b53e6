"""The default test of DIF, which holds its size whether mastery is discrete or a matter of degree.

If every item is fair, answers predict the group only through proficiency. So group is regressed on proficiency as
both kinds of model estimate it (`covariates`), and each item is tested for what it adds (`score`). The fits only supply
covariates, and are blind to the groups: no test rests on their being true, or on their being at a maximum.
"""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.comparisons import Comparison, comparisons
from studyrunner.cdm.differential.propensity.covariates import varies
from studyrunner.cdm.differential.propensity.discrete import row_p_values, with_own_rows, without_anchors
from studyrunner.cdm.differential.propensity.effects import at_ends, baseline, effect_sizes
from studyrunner.cdm.differential.propensity.factors import FactorModel, fit_factors
from studyrunner.cdm.differential.propensity.matcher import CLASSES_LEAD, Matcher
from studyrunner.cdm.differential.propensity.purification import purify
from studyrunner.cdm.differential.propensity.score import ShiftTests
from studyrunner.cdm.differential.sample import PERSONS_A_PROFILE, Sample
from studyrunner.cdm.differential.verdicts import changed_rows, verdict_columns
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import MANY_CLASSES, Solution, estimate
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.qmatrix.search import smooth_structure
from studyrunner.cdm.results import ALPHA, holm
from studyrunner.phrases import listed

MANY_DIFFER = 1 / 3  # of the candidate anchors: with more flagged, the rest may agree only in having the same DIF
MANY_STRAYS = 2  # items that load mostly outside their rows
LEAST_FITTED = 100  # persons, for one group's fit to serve for all
THINNED = "The groups omit so differently that answers were dropped at random until they omitted alike."
FITTED_ALONE = (
    "Over a third of the items differ, so no anchors could be trusted. As mastery is discrete in these data, each "
    "group was fitted alone instead, and the tests are those of wald_complete."
)
NO_SURE_ANCHORS = (
    "Over a third of the items differ, so the data cannot say which are the fair ones: each effect is measured from "
    "the items that agree best. Name anchors if some are known to be fair."
)


@dataclass(frozen=True)
class PropensityOutcome(Outcome):
    tests: ShiftTests = field(kw_only=True)
    rows: np.ndarray = field(kw_only=True)  # (groups, items, attributes): a group's own only where the item is flagged
    end_success: np.ndarray = field(kw_only=True)  # (items, 2): guess and 1 − slip, of all groups together


def compare(sample: Sample) -> PropensityOutcome:
    """One answer for each item: the test, its effect size and class, and for a flagged item the verdict."""
    data, n_groups = sample.data, len(sample.sizes)
    tests, ends = ShiftTests.empty(len(data.items), n_groups), np.full((len(data.items), 2), np.nan)
    used, between_rows = np.tile(data.q, (n_groups, 1, 1)), np.zeros(len(data.items))
    for comparison in comparisons(sample.responses, sample.group, sample.tested, sample.rng):
        places = np.flatnonzero(comparison.items)
        candidates, tested = _roles(sample, comparison)
        if tested.any():
            solution, matcher = _match(sample, comparison, candidates)
            tests.put(places[tested], _test(sample, comparison, matcher, tested))
            by_group, persons = (
                solution.probabilities[solution.design.guess_slip_groups],
                solution.expected.persons.sum(axis=1),
            )
            ends[places[tested]] = np.average(by_group, axis=0, weights=persons)[tested]
            between_rows[places[tested]] = matcher.classes.largest_gap[tested]
            used[:, places[tested]] = solution.design.q[..., tested, :]

    # A flagged item's rows explain it. Rows that served only to classify persons are shown, but are no verdict.
    is_flagged = holm(tests.p_value) < ALPHA
    rows = np.tile(sample.common_q if (used != data.q).any() else data.q, (n_groups, 1, 1))
    if is_flagged.any():
        own = sample.own_rows(is_flagged)
        differs = (own != own[0]).any(axis=(0, 2))
        rows[:, differs] = used[:, differs] = own[:, differs]
    if changes := changed_rows(data, used):
        sample.notes.append(f"These rows of the Q-matrix were changed, on the evidence that qcheck asks for. {changes}")

    verdicts = verdict_columns(data, rows, is_flagged, tests.df > 0)
    sizes, focal = effect_sizes(tests, is_flagged, between_rows)
    guess, success = at_ends(tests, ends)[1][np.arange(len(focal)), focal].T
    effects = {"verdict": verdicts["verdict"], **sizes, "delta_guess": guess, "delta_slip": -success} | verdicts
    if n_groups > 2:
        names = np.array([*data.groups, None], object)
        effects["focal_group"], effects["reference_group"] = names[np.where(tests.df > 0, [focal, baseline(tests)], -1)]
    columns = tests.statistic, tests.df, tests.p_value
    return PropensityOutcome(*columns, effects, tests=tests, rows=rows, end_success=ends)


def _roles(sample: Sample, comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Which of the comparison's items may be anchors, and which can be tested."""
    q, candidates = sample.data.q[comparison.items], varies(comparison.responses.T)
    if sample.anchors is not None:
        candidates &= sample.anchors[comparison.items]
    tested = comparison.tested[comparison.items]
    is_alone = tested & (q & (q[candidates].sum(axis=0) <= candidates[:, None])).any(axis=1)
    if is_alone.any():
        names = listed(np.array(sample.data.items)[comparison.items][is_alone])
        sample.notes.append(
            f"No {'other item' if sample.anchors is None else 'anchor'} that the groups share asks for some attribute "
            f"of {names}, so DIF there cannot be told from a difference in mastery."
        )
    return candidates, tested & ~is_alone


def _match(sample: Sample, comparison: Comparison, candidates: np.ndarray) -> tuple[Solution, Matcher]:
    """Both models under the given Q-matrix; or, where the class model leads, under the rows that the search finds.

    Where it does not lead, the search would mostly follow its misfit, and the factor model needs no exact rows.
    """
    given = sample.data.q[comparison.items]

    def matched(solution: Solution, q: np.ndarray, factors: FactorModel | None = None) -> tuple[Solution, Matcher]:
        factors = factors or fit_factors(comparison.responses, q[:, q.any(axis=0)])
        return solution, Matcher(
            comparison.responses, comparison.groups, ClassModel.of(solution, q), factors, candidates
        )

    factors, persons = _conforming(comparison, given[:, given.any(axis=0)])
    solution, matcher = matched(_pooled(sample, comparison, given, persons), given, factors)
    if matcher.weight <= CLASSES_LEAD:
        return solution, matcher
    common = sample.common_q[comparison.items]
    if comparison.is_whole and (joint := with_own_rows(sample)):
        return matched(joint, given | common)
    if (common == given).all():
        return solution, matcher
    return matched(_pooled(sample, comparison, common), given | common)


def _conforming(comparison: Comparison, q: np.ndarray) -> tuple[FactorModel, np.ndarray | None]:
    """The factor model of all persons; or, with its persons, that of one group, if it keeps far closer to `q`.

    Items whose DIF has one cause, as when some of a group do not reach them, go together. A fit to all persons can
    then make an attribute of that cause, and explain their DIF away as a gap in it.
    """
    responses, is_member = comparison.responses, comparison.groups.centred > 0
    factors, persons = fit_factors(responses, q), None
    strays = factors.strays(q)
    for own in is_member[np.argsort(-is_member.sum(axis=1))[:2]] if strays >= MANY_STRAYS else ():
        if own.sum() >= LEAST_FITTED and (model := fit_factors(responses[own], q)).strays(q) <= strays - MANY_STRAYS:
            factors, persons, strays = model.applied_to(responses), own, model.strays(q)
    return factors, persons


def _pooled(sample: Sample, comparison: Comparison, q: np.ndarray, persons: np.ndarray | None = None) -> Solution:
    """A fit to all groups as one. Thinly filled profiles get a structure, unless they are so many that it is slow."""
    responses, profiles = comparison.responses, len(sample.design.profiles)
    is_free = len(responses) >= 2 * PERSONS_A_PROFILE * profiles or profiles > 4 * MANY_CLASSES
    if is_free and persons is None and comparison.is_whole and (q == sample.data.q).all():
        return estimate(sample.design, responses, start=sample.blind.parameters, max_iterations=1)
    structure = "free" if is_free else smooth_structure(sample.design)
    plan = make_design(
        q, list(compress(sample.models, comparison.items)), structure=structure, hierarchy=sample.hierarchy
    )
    if persons is None:
        return estimate(plan, responses, tolerance=tolerances.ROUGH)
    return estimate(
        plan,
        responses,
        start=estimate(plan, responses[persons], tolerance=tolerances.ROUGH).parameters,
        max_iterations=1,
    )


def _test(sample: Sample, comparison: Comparison, matcher: Matcher, tested: np.ndarray) -> ShiftTests:
    if comparison.is_thinned:
        sample.notes.append(THINNED)
    found, anchors = purify(matcher, tested)
    differing = np.count_nonzero((holm(found.p_value) < ALPHA) & matcher.candidates[tested])
    if differing > MANY_DIFFER * matcher.candidates.sum():
        alone = without_anchors(sample, matcher.factors.easiness) if comparison.is_whole else None
        if alone:
            found.put(np.flatnonzero(alone.df[tested]), alone.take(np.flatnonzero(tested & (alone.df > 0))))
        sample.notes.append(FITTED_ALONE if alone else NO_SURE_ANCHORS)
    if matcher.classes.by_group.any():
        np.minimum(found.p_value, row_p_values(sample, matcher, anchors)[tested], out=found.p_value)
    return found
