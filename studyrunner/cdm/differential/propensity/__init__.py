"""The default test of DIF, which holds its size whether mastery is discrete or a matter of degree.

If every item is fair, answers predict the group only through proficiency. So group is regressed on proficiency as
both kinds of model estimate it (`covariates`), and each item is tested for what it adds (`score`). The fits only supply
covariates, and are blind to the groups: no test rests on their being true, or on their being at a maximum.
"""

from dataclasses import dataclass, field

import numpy as np

from studyrunner.cdm.data.cells import listed
from studyrunner.cdm.design import design
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.propensity.classes import TOLERANCE, ClassModel
from studyrunner.cdm.differential.propensity.comparisons import Comparison, comparisons
from studyrunner.cdm.differential.propensity.covariates import varies
from studyrunner.cdm.differential.propensity.discrete import row_p_values, with_own_rows, without_anchors
from studyrunner.cdm.differential.propensity.effects import at_ends, baseline, effect_sizes
from studyrunner.cdm.differential.propensity.factors import fit_factors
from studyrunner.cdm.differential.propensity.matcher import Matcher
from studyrunner.cdm.differential.propensity.score import ShiftTests
from studyrunner.cdm.differential.sample import PERSONS_A_PROFILE, Sample
from studyrunner.cdm.differential.verdicts import changed_rows, verdict_columns
from studyrunner.cdm.estimation import MANY_CLASSES, Solution, estimate
from studyrunner.cdm.qmatrix.search import smooth_structure
from studyrunner.cdm.results import ALPHA, holm

MANY_DIFFER = 1 / 3  # of the candidate anchors: with more set aside, the rest may agree only in having the same DIF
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
    has_own_rows = np.zeros(len(data.items), bool)
    for comparison in comparisons(sample.responses, sample.group, sample.tested, sample.rng):
        _test(sample, comparison, tests, ends, has_own_rows)
    is_flagged = holm(tests.p_value) < ALPHA
    rows = sample.own_rows(is_flagged)
    sizes, focal = effect_sizes(tests, is_flagged)
    guess, success = at_ends(tests, ends)[1][np.arange(len(focal)), focal].T
    verdicts = verdict_columns(data, rows, is_flagged, tests.df > 0)
    effects = {"verdict": verdicts["verdict"], **sizes, "delta_guess": guess, "delta_slip": -success} | verdicts
    if n_groups > 2:
        names = np.array([*data.groups, None], object)
        effects["focal_group"], effects["reference_group"] = names[np.where(tests.df > 0, [focal, baseline(tests)], -1)]
    if changes := changed_rows(data, sample.own_rows(is_flagged | has_own_rows)):
        sample.notes.append(f"These rows of the Q-matrix were changed, on the evidence that qcheck asks for. {changes}")
    return PropensityOutcome(
        tests.statistic, tests.df, tests.p_value, effects, tests=tests, rows=rows, end_success=ends
    )


def _test(
    sample: Sample, comparison: Comparison, tests: ShiftTests, ends: np.ndarray, has_own_rows: np.ndarray
) -> None:
    """Fill in the `tests` and the `ends` of the comparison's items, and mark those that it gave rows by group."""
    data, places = sample.data, np.flatnonzero(comparison.items)
    q = (data.q | sample.common_q)[places]  # an attribute too many costs the factor model little, and one too few much
    candidates = _candidates(sample, comparison.responses, q, places)
    is_alone = (q & (q[candidates].sum(axis=0) <= candidates[:, None])).any(axis=1)
    tested = comparison.tested[places] & ~is_alone
    if len(lone := places[comparison.tested[places] & is_alone]):
        sample.notes.append(
            f"No other item that the groups share asks for some attribute of {listed(np.array(data.items)[lone])}, "
            "so DIF there cannot be told from a difference in mastery."
        )
    if not tested.any():
        return
    if comparison.is_thinned:
        sample.notes.append(
            "The groups omit so differently that answers were dropped at random until they omitted alike."
        )

    solution = (with_own_rows(sample) if comparison.is_whole else None) or _pooled(sample, comparison.responses, places)
    factors = fit_factors(comparison.responses, q[:, q.any(axis=0)])
    matcher = Matcher(comparison.responses, comparison.groups, ClassModel.of(solution, q), factors)
    candidates &= ~matcher.classes.by_group
    found, anchors = matcher.purify(candidates, tested)
    if anchors.sum() < (1 - MANY_DIFFER) * candidates.sum():
        alone = without_anchors(sample, factors.easiness) if comparison.is_whole else None
        found = alone.take(np.flatnonzero(tested)) if alone else found
        sample.notes.append(FITTED_ALONE if alone else NO_SURE_ANCHORS)
    if matcher.classes.by_group.any():
        has_own_rows[places] = matcher.classes.by_group
        np.minimum(found.p_value, row_p_values(sample, matcher, anchors)[tested], out=found.p_value)
    tests.put(places[tested], found)
    by_group = solution.expected.p[solution.design.end_cells]
    ends[places[tested]] = np.average(by_group, axis=0, weights=solution.expected.members.sum(axis=1))[tested]


def _candidates(sample: Sample, responses: np.ndarray, q: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The items that may be anchors. If some are named, only those, and the items of attributes that they lack."""
    is_informative = varies(responses.T)
    if sample.anchors is None:
        return is_informative
    named = sample.anchors[places] & is_informative
    return named | is_informative & q[:, ~q[named].any(axis=0)].any(axis=1)


def _pooled(sample: Sample, responses: np.ndarray, places: np.ndarray) -> Solution:
    """A fit to all groups as one. Thinly filled profiles get a structure, unless they are so many that it is slow."""
    profiles = len(sample.design.profiles)
    is_free = len(responses) >= 2 * PERSONS_A_PROFILE * profiles or profiles > 4 * MANY_CLASSES
    structure = "free" if is_free else smooth_structure(sample.design)
    if is_free and responses is sample.responses and (sample.common_q == sample.data.q).all():
        return estimate(sample.design, responses, start=sample.blind.theta, max_steps=1)
    models = [sample.models[place] for place in places]
    plan = design(sample.common_q[places], models, structure=structure, hierarchy=sample.hierarchy)
    return estimate(plan, responses, tolerance=TOLERANCE)
