"""DIF under a survey design, with partial credit, and with attributes that have levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from studies import dif_assessments as study
from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.cdm.differential.propensity import covariates, distribution
from studyrunner.cdm.differential.propensity.classes import ClassModel
from studyrunner.cdm.differential.propensity.factors import fit_factors
from studyrunner.cdm.differential.sampling import Sampling
from studyrunner.cdm.survey import Survey
from studyrunner.errors import UserError
from studyrunner.report import dif as report
from tests.shared import shared

USUAL = {"world": "graded", "gap": "all", "items": 12, "steps": 1, "dif_items": 0, "dif_size": 0.15, "dif_steps": [1]}
USUAL |= {"schools": 40, "pupils": 25, "groups": "schools", "item_effects": 0.0, "errors": "cluster"}


def draw(seed=0, **changes):
    return study.generate(np.random.default_rng(seed), **USUAL | changes)[0]


def run(sitting, **options):
    is_partial = bool(sitting.scores.max() > 1)
    return cdm.dif(sitting.scores, sitting.q, sitting.group, partial_credit=is_partial, **sitting.design | options)


@pytest.mark.parametrize("errors", ["cluster", "jackknife", "fay"])
def test_the_changes_give_the_surveys_own_covariance(errors):
    sitting = draw(errors=errors)
    survey = check(sitting.scores, sitting.q, **sitting.design).survey
    changes = Sampling.of(survey).changes(sitting.scores.T * survey.weight)
    np.testing.assert_allclose(changes @ changes.T, survey.covariance(sitting.scores.astype(float)))


def test_degrees_of_freedom_count_the_clusters_that_carry_a_comparison():
    school = np.arange(500) // 10
    sampling = Sampling.of(Survey(np.ones(500), school))
    assert sampling.effective_df(school % 2 - 0.5) == pytest.approx(49)
    assert sampling.effective_df((school < 5) - 0.1) == pytest.approx(4.9, abs=0.4)  # Welch's, for 5 against 45


def test_the_deviates_of_a_few_clusters_are_standard_normal_and_independent():
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=(20_000, 1, 7, 4)) @ rng.normal(size=(4, 4))
    centred = clusters - clusters.mean(axis=2, keepdims=True)
    t = distribution.independent_z(clusters.sum(axis=2), centred.mT @ centred * 7 / 6, np.ones((20_000, 1, 2), bool))
    z = distribution.normal_from_t(t, 6.0)[:, 0]
    np.testing.assert_allclose(2 * stats.norm.sf(np.abs(z[:, 0])), stats.ttest_1samp(clusters[:, 0, :, 0].T, 0).pvalue)
    assert stats.kstest((z**2).sum(axis=1), stats.chi2(4).cdf).pvalue > 0.01


def test_whole_weights_give_the_effects_of_repeated_rows(monkeypatch):
    sitting = draw(dif_items=1, errors="none")
    counts = 1 + 3 * sitting.group * sitting.scores[:, 0]
    repeated = run(sitting, count=counts, anchors=range(3, 9)).to_frame().effect
    # Covariates enter by their significance, so the weighted sample is made to count as that of the repeated rows.
    monkeypatch.setattr(covariates.Groups, "weighting_effect", 1 / counts.mean())
    weighted = run(sitting, weight=counts, anchors=range(3, 9)).to_frame().effect
    assert min(weighted[0], repeated[0]) > 0.15  # the counts give this item DIF, and two covariates all but tie for it
    np.testing.assert_allclose(weighted[1:], repeated[1:], atol=0.003)


def test_informative_sampling_makes_items_seem_unfair_only_without_the_weights():
    sitting = draw(groups="pupils", pupils=400)
    assert run(sitting, weight=None).to_frame().flagged[:3].any()
    assert not run(sitting).to_frame().flagged.any()


@pytest.mark.parametrize(("errors", "groups"), [("cluster", "schools"), ("jackknife", "three"), ("fay", "schools")])
def test_schools_that_are_good_at_single_items_are_no_dif(errors, groups):
    sittings = [draw(seed, errors=errors, groups=groups, item_effects=1.0) for seed in range(20)]
    assert 0.015 < np.mean([run(sitting).to_frame().p_value < 0.05 for sitting in sittings]) < 0.085
    assert np.mean([cdm.dif(s.scores, s.q, s.group).to_frame().p_value < 0.05 for s in sittings[:8]]) > 0.15


def test_the_order_of_persons_and_those_without_a_group_change_nothing():
    sitting = draw(dif_items=1)
    has_group = np.arange(len(sitting.group)) % 7 > 0
    frame = (
        pd.DataFrame(sitting.scores)
        .add_prefix("x")
        .assign(**sitting.design, group=np.where(has_group, sitting.group, np.nan))
    )
    q = pd.DataFrame(sitting.q, index=frame.columns[:12])
    all_rows, shuffled = (
        cdm.dif(rows, q, "group", weight="weight", cluster="cluster").to_frame()
        for rows in (frame, frame[has_group].sample(frac=1, random_state=0))
    )
    np.testing.assert_allclose(all_rows[["p_value", "lower"]], shuffled[["p_value", "lower"]], atol=1e-3)
    assert list(all_rows.flagged) == list(sitting.shift[:, 0] != 0)


def test_a_small_group_that_all_pass_an_easy_item_is_not_flagged():
    sitting, rng = draw(errors="none"), np.random.default_rng(1)
    group = rng.permutation(1000) < 20
    sitting.scores[:, 0] = group | (rng.random(1000) < 0.9)
    assert cdm.dif(sitting.scores, sitting.q, group, weight=rng.uniform(1, 2, 1000)).to_frame().p_value[0] > 0.05


def test_a_group_that_is_one_school_is_not_tested():
    sitting = draw(pupils=50)
    result = cdm.dif(sitting.scores, sitting.q, sitting.design["cluster"] == 3, **sitting.design)
    assert result.to_frame().p_value.isna().all()
    assert any(note.startswith("Too few clusters") for note in result.notes)
    assert not (result.mastery.upper - result.mastery.lower < 0.99)[3:].any()


@pytest.mark.parametrize("errors", ["cluster", "jackknife", "fay"])
def test_mastery_is_the_populations_with_intervals_that_allow_for_schools(errors):
    sitting = draw(world="dina", errors=errors, pupils=60)
    table, ignored = run(sitting).mastery, cdm.dif(sitting.scores, sitting.q, sitting.group).mastery
    assert (table.mastery < ignored.mastery - 0.04).all()  # the able were oversampled
    assert ((table.lower < sitting.mastery.ravel()) & (sitting.mastery.ravel() < table.upper)).sum() >= 5
    assert (table.upper - table.lower).mean() > 2 * (ignored.upper - ignored.lower).mean()


@pytest.mark.parametrize(
    ("changes", "cause"), [({}, "40 clusters"), ({"errors": "none", "steps": 2}, "partial credit")]
)
def test_other_methods_are_refused_by_name(changes, cause):
    def own(responses):
        raise AssertionError("It must not be run.")

    with pytest.raises(UserError, match=f"mh.*own cannot allow for .*{cause}.*propensity"):
        run(draw(**changes), methods=["propensity", "mh", own])


@pytest.mark.parametrize("world", ["dina", "graded"])
@pytest.mark.parametrize("step", [1, 2, 3])
def test_an_item_gets_one_answer_that_names_its_step(world, step):
    sitting = draw(world=world, errors="none", pupils=150, steps=3, dif_items=1, dif_steps=[step])
    result = run(sitting)
    flagged = result.to_frame().query("flagged")
    assert list(flagged.index) == list(np.flatnonzero(sitting.shift.any(axis=1)))
    assert list(flagged.step) == [step]
    np.testing.assert_allclose(result.steps.query("item in @flagged.item").effect, sitting.shift.min(axis=0), atol=0.06)
    assert f"in step {step}, from a score of {step - 1} to {step}" in result.verdicts.explanation[flagged.index[0]]


def test_a_step_is_predicted_without_itself_and_the_later_steps():
    sitting = draw(errors="none", steps=3, pupils=10)
    fit = cdm.fit(sitting.scores, sitting.q, partial_credit=True)
    responses, q, steps = fit.data.responses, fit.data.q, np.arange(3, 6)
    classes, factors = ClassModel.of(fit.solution, q), fit_factors(responses, q, None, fit.data.steps.number > 1)
    by_classes = classes.predict_steps(np.ones(36, bool), steps, responses.T[steps])
    by_traits = factors.scores(np.ones(36, bool)).predict_steps(steps)
    for s, step in enumerate(steps):
        anchors, reached = ~np.isin(np.arange(36), steps[s + 1 :]), responses[:, step] >= 0
        expected = classes.predict(anchors, step[None], responses.T[step[None]])[1][0]
        np.testing.assert_allclose(by_classes[s, reached], expected[reached], atol=1e-4)
        np.testing.assert_allclose(by_traits[s, reached], factors.scores(anchors).predict(step[None])[0, reached])


def test_an_items_own_steps_are_no_anchors_for_it():
    sitting = draw(errors="none", steps=2)
    q = np.column_stack([sitting.q, np.arange(12) == 11])
    result = cdm.dif(sitting.scores, q, sitting.group, partial_credit=True, anchors=["item1", "item2", "item3"])
    assert result.items == tuple(f"item{j}" for j in range(4, 13))
    assert list(result.verdicts.verdict) == ["no difference"] * 8 + ["not tested"]


def test_steps_in_linked_forms_under_a_design_reach_the_report():
    sitting = draw(steps=2, groups="three", items=18, schools=60, pupils=60)
    scores, group = sitting.scores.astype(float), sitting.group
    scores[:, ::2] = scores[:, ::2].clip(max=1)
    scores[(group == 2) & (np.arange(len(group)) % 2 == 0), 1] = scores[
        (group == 2) & (np.arange(len(group)) % 2 == 0), 1
    ].clip(max=1)
    scores[group[:, None] == np.arange(18) // 6] = np.nan
    result = cdm.dif(scores, sitting.q, group, partial_credit=True, **sitting.design)
    table = result.to_frame()
    assert list(table.df) == [2, 4] * 9
    assert table.query("flagged")[["item", "step", "focal_group"]].values.tolist() == [["item2", 2, "2"]]
    assert "main difference is in step 2" in report.page(result).html()


def test_attributes_with_levels_are_tested_and_shown_in_levels():
    rng = np.random.default_rng(0)
    q = np.tile([[1, 0], [2, 0], [0, 1], [0, 2], [1, 2], [2, 1]], (3, 1))
    group, their_q = np.arange(4000) % 2, q.copy()
    their_q[0] = 2, 0
    levels = rng.binomial(2, 0.6 - 0.15 * group[:, None], (4000, 2))
    has = (levels[:, None] >= np.where(group[:, None, None], their_q, q)).all(axis=2)
    result = cdm.dif(
        rng.random(has.shape) < np.where(has, 0.85, 0.15), q, group, levels=True, methods=["propensity", "lr"]
    )
    flagged = result.to_frame().query("flagged")
    assert list(flagged.item) == ["item1", "item1"]
    assert flagged.attributes.iloc[0] == "0: A1>=1; 1: A1>=2"
    truth = [(levels[group == g, k] >= level).mean() for g in (0, 1) for k in (0, 1) for level in (1, 2)]
    np.testing.assert_allclose(result.mastery.mastery, truth, atol=0.025)


def test_real_schools_that_a_coin_puts_in_groups_are_seldom_flagged():
    folder, rng = shared("data", "timss2011_survey"), np.random.default_rng(0)
    frame, q = pd.read_csv(folder / "responses.csv"), pd.read_csv(folder / "q.csv", index_col="item")
    data, school = check(frame, q, weight="weight", jackknife=("zone", "half")), pd.factorize(frame.school)[0]
    tosses = rng.integers(2, size=(4, school.max() + 1))
    assert 0.02 < np.mean([cdm.dif(data, group=toss[school]).to_frame().p_value < 0.05 for toss in tosses]) < 0.08
