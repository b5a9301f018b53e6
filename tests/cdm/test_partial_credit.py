"""Partial credit and attributes with levels, in resampling, scoring, simulation and the checks of a model."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard, null_space

from studyrunner import cdm
from studyrunner.cdm.estimation.bootstrap import later_steps, resample
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.hierarchical_prior import draw_parameters
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.design import make_design
from studyrunner.errors import UserError
from studyrunner.files.read import read
from tests.shared import reference, shared

Q = np.array([[1, 0], [0, 1], [1, 1]] * 3)
STEPS = np.array([1, 2, 3, 2, 1, 2, 3, 2, 1])


def scores_of(persons, seed):
    """Drawn without the code under test: a master passes each step with a chance of 0.85, and others with 0.25."""
    rng = np.random.default_rng(seed)
    profiles = rng.random((persons, 2)) < 0.5
    chance = np.where((profiles[:, None] >= Q).all(axis=2), 0.85, 0.25)
    return np.minimum(rng.geometric(1 - chance) - 1, STEPS).astype(float), profiles


@pytest.fixture(scope="module")
def fit():
    scores = scores_of(1500, 1)[0]
    scores[:500, 2] = np.nan
    return cdm.fit(scores, Q, partial_credit=True)


@pytest.mark.parametrize("posterior", [False, True])
def test_a_resample_redraws_which_steps_are_reached(fit, posterior):
    steps, original, drawn = fit.data.steps, fit.data.responses, []
    resample(fit.solution, lambda _, x: drawn.append(x.copy()), 20, np.random.default_rng(1), posterior=posterior)
    assert later_steps(original).tolist() == np.flatnonzero(steps.number > 1).tolist()
    for responses in drawn:
        assert (steps.split(steps.scores(responses)) == responses).all()
        assert ((responses < 0) == (original < 0))[:, steps.first].all()
        assert ((responses < 0) != (original < 0))[:, steps.number > 1].any(axis=0).all()
    assert (np.array(drawn) == 1).mean(axis=(0, 1)) == pytest.approx((original == 1).mean(axis=0), abs=0.02)


def test_a_resample_keeps_to_a_rule_that_skips_an_item_after_a_wrong_answer():
    responses, drawn = cdm.simulate(cdm.draw_profiles(500, 2, rng=1), Q, 0.2, 0.2, rng=2), []
    responses[responses[:, 3] == 0, 4] = -1
    resample(cdm.fit(responses, Q).solution, lambda _, x: drawn.append(x.copy()), 5, np.random.default_rng(1))
    for again in drawn:
        assert ((again[:, 4] >= 0) == (again[:, 3] == 1)).all()
        assert (again[:, 3] != responses[:, 3]).any()


def test_a_resample_draws_each_group_from_its_own_population():
    profiles = np.vstack([cdm.draw_profiles(600, 2, mastery=rate, rng=1) for rate in (0.2, 0.8)])
    responses, design, drawn = cdm.simulate(profiles, Q, 0.1, 0.1, rng=2), make_design(Q > 0, groups=2), []
    solution = estimate(design, responses, patterns=pack(responses, design.classes, np.array([600, 600])))
    resample(solution, lambda _, x: drawn.append(x.reshape(2, -1).mean(axis=1)), 20, np.random.default_rng(1))
    assert np.mean(drawn, axis=0) == pytest.approx(responses.reshape(2, -1).mean(axis=1), abs=0.01)


def levelled(persons, seed):
    q = np.array([[1, 0], [2, 0], [0, 1], [0, 2], [2, 1], [1, 2]] * 3)
    profiles = cdm.draw_profiles(persons, 2, highest_level=2, correlation=0.3, rng=seed)
    return cdm.simulate(profiles, q, 0.1, 0.1, levels=True, rng=seed + 1), q, profiles


@pytest.fixture(scope="module")
def with_levels():
    return cdm.fit(*levelled(2000, 1)[:2], levels=True)


def category_probabilities(success, steps):
    """For each item, (categories, classes): pass the steps below the score, and fail the next."""
    for own in np.split(success, steps.first[1:]):
        yield np.array([own[:x].prod(axis=0) * (1 - own[x] if x < len(own) else 1) for x in range(len(own) + 1)])


def test_raw_scores_are_scored_by_bayes_rule_on_the_categories(fit):
    new = scores_of(5, 2)[0].astype(int)
    tables = category_probabilities(fit.solution.success[0], fit.data.steps)
    joint = np.prod([table[column] for table, column in zip(tables, new.T, strict=True)], axis=0) * fit.solution.prior
    expected = joint / joint.sum(axis=1, keepdims=True) @ fit.design.class_profiles
    assert cdm.score(fit.calibration, new).mastery == pytest.approx(expected)
    with pytest.raises(UserError, match="a score"):
        cdm.score(fit, new + 1)


def test_a_profile_is_written_in_levels(with_levels):
    q = levelled(1, 1)[1]
    ideal = (np.array([[2, 1], [0, 2]])[:, None] >= q).all(axis=2).astype(int)
    scores = cdm.score(with_levels, ideal)
    table = scores.to_frame()
    assert table.profile.tolist() == ["21", "02"]
    assert scores.level.tolist() == [[2, 1], [0, 2]]
    assert table["decision_A2>=1"].tolist() == ["mastered", "mastered"]
    assert table["decision_A2>=2"].tolist() == ["not mastered", "mastered"]


def test_only_steps_and_levels_need_version_2_and_a_saved_fit_scores_as_the_fit_does(fit, with_levels, tmp_path):
    path, binary = tmp_path / "fit.json", scores_of(300, 3)[0] > 0
    for model, new, version in [
        (fit, scores_of(9, 3)[0], 2),
        (with_levels, levelled(9, 3)[0], 2),
        (cdm.fit(binary, Q), binary, 1),
    ]:
        model.save(path)
        assert json.loads(path.read_text())["version"] == version
        pd.testing.assert_frame_equal(cdm.score(cdm.load(path), new).to_frame(), cdm.score(model, new).to_frame())


@pytest.mark.parametrize(
    "change", [{"steps": {"a": 2}}, {"steps": {"a": 10**9}}, {"steps": 3}, {"levels": {"A1": [1, 2]}}, {"levels": {}}]
)
def test_a_saved_fit_whose_scales_do_not_match_is_refused(fit, tmp_path, change):
    fit.save(path := tmp_path / "fit.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match="not a saved fit"):
        cdm.load(path)


def test_shares_of_persons_and_the_draws_behind_them_are_weighted():
    profiles = cdm.draw_profiles(400, 2, rng=1)
    responses, weight = cdm.simulate(profiles, Q, 0.2, 0.2, rng=2), 1 + 4 * profiles[:, 0]
    weighted, repeated = cdm.fit(responses, Q, weight=weight), cdm.fit(responses.repeat(weight, axis=0), Q)
    ours, theirs = (cdm.score(each.calibration, each.data) for each in (weighted, repeated))
    for name in ("rates", "profile_accuracy", "attribute_accuracy", "undecided"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=0.002)
    draws = draw_parameters(weighted.solution, 40, np.random.default_rng(1))
    assert draws.classes.mean(axis=0) @ weighted.design.class_profiles == pytest.approx(theirs.rates, abs=0.04)


def test_simulated_scores_stop_at_the_first_failure():
    scores = cdm.simulate(np.ones((40_000, 1)), [[1], [1]], 0.1, [0.2, 0.5, 0.4, 0.1], steps=[3, 1], rng=1)
    assert np.bincount(scores[:, 0]) / 40_000 == pytest.approx([0.2, 0.4, 0.16, 0.24], abs=0.01)
    assert scores[:, 1].mean() == pytest.approx(0.9, abs=0.01)


def test_levels_are_drawn_with_their_shares():
    profiles = cdm.draw_profiles(40_000, 2, highest_level=[3, 1], mastery=[0.6, 0.3], rng=1)
    assert np.bincount(profiles[:, 0]) / 40_000 == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.01)
    assert np.bincount(profiles[:, 1]) / 40_000 == pytest.approx([0.7, 0.3], abs=0.01)
    chained = cdm.draw_profiles(500, 2, highest_level=2, hierarchy=[(0, 1)], rng=1)
    assert {tuple(row) for row in chained.tolist()} == {(0, 0), *itertools.product((1, 2), (0, 1, 2))}


@pytest.mark.parametrize(
    ("profiles", "q", "options", "message"),
    [
        ([[1]], [[2]], {}, "levels=True"),
        ([[2]], [[1]], {}, "levels=True"),
        ([[0.5]], [[1]], {"levels": True}, "whole numbers"),
        ([[1]], [[1], [1], [1]], {"steps": [2, 2]}, "a row for each item or for each step"),
    ],
)
def test_simulate_refuses_what_nothing_declares(profiles, q, options, message):
    with pytest.raises(UserError, match=message):
        cdm.simulate(profiles, q, 0.1, 0.1, **options)


def test_a_fit_simulates_scores_and_levels(fit, with_levels):
    scores = cdm.simulate_from(fit, 20_000, rng=1).responses
    assert scores.mean(axis=0) == pytest.approx(scores_of(20_000, 5)[0].mean(axis=0), abs=0.08)
    responses, profiles = cdm.simulate_from(with_levels, [[2, 1]] * 500, rng=1)
    assert profiles.tolist() == [[2, 1]] * 500
    assert responses.mean(axis=0) == pytest.approx([0.9, 0.9, 0.9, 0.1, 0.9, 0.1] * 3, abs=0.06)


def test_agreement_takes_a_level_for_a_category(with_levels):
    found = cdm.agreement([[0], [1], [2], [2]], [[0], [2], [2], [1]], "A1", levels=True)
    assert (found["agreement"][0], found["kappa"][0]) == pytest.approx((0.5, (0.5 - 6 / 16) / (1 - 6 / 16)))
    found = cdm.agreement(with_levels, levelled(2000, 1)[2])
    assert found["target"] == ["profile", "attribute", "A1", "A2"]
    assert found["agreement"][0] == pytest.approx(with_levels.scores.profile_accuracy, abs=0.02)


def test_classify_refuses_steps_and_levels(fit, with_levels):
    for data, name in [(fit.data, "partial credit"), (with_levels.data, "levels")]:
        with pytest.raises(UserError, match=name):
            cdm.classify(data)


def test_m2_of_scores_equals_one_from_the_table_of_every_pattern():
    q, counts = Q[[0, 1, 0, 1, 0, 1, 2]], [2, 1, 1, 1, 1, 3, 1]
    scores = cdm.simulate(cdm.draw_profiles(1000, 2, rng=1), q, 0.25, 0.2, steps=counts, rng=2)
    fit, (a, b) = cdm.fit(scores, q, partial_credit=True), np.triu_indices(len(q))
    patterns = np.array(list(itertools.product(*(range(count + 1) for count in counts))))

    def products(x):
        return x[:, a] * np.where(a == b, 1, x[:, b])

    def chances(point):
        tables = category_probabilities(point[:-3][fit.design.latent_group[0].T], fit.data.steps)
        by_class = np.prod([table[x] for table, x in zip(tables, patterns.T, strict=True)], axis=0)
        return by_class @ np.append(1 - point[-3:].sum(), point[-3:])

    point = np.append(fit.solution.probabilities, fit.solution.prior[0, 1:])
    slopes = [(chances(point + h) - chances(point - h)) @ products(patterns) for h in 1e-5 * np.eye(len(point))]
    free = null_space(np.array(slopes), rcond=1e-7)
    gaps = (products(scores).mean(axis=0) - chances(point) @ products(patterns)) @ free
    covariance = free.T @ np.cov(products(patterns).T, aweights=chances(point), ddof=0) @ free
    result = cdm.model_fit(fit)
    assert (result.m2, result.m2_df) == pytest.approx((1000 * gaps @ np.linalg.solve(covariance, gaps), len(gaps)))


def test_m2_allows_for_clusters_of_copies():
    """Four copies of each person would make a plain M2 four times as large."""
    scores = scores_of(1500, 4)[0]
    plain = cdm.model_fit(cdm.fit(scores, Q, partial_credit=True))
    copied = cdm.model_fit(cdm.fit(scores.repeat(4, axis=0), Q, partial_credit=True, cluster=np.arange(6000) // 4))
    assert (copied.m2_df, copied.srmsr) == pytest.approx((plain.m2_df, plain.srmsr), rel=1e-3)
    assert copied.m2 == pytest.approx(plain.m2, rel=0.1)


@pytest.mark.parametrize("design", ["weight", "cluster", "jackknife"])
def test_m2_under_a_design_keeps_a_true_model_and_rejects_a_false_one(design):
    rng, q = np.random.default_rng(1), np.tile(Q, (2, 1))
    responses = cdm.simulate(cdm.draw_profiles(6000, 2, rng=rng), q, 0.2, 0.2, rng=rng)
    weight = 1 + 3 * (responses[:, 0] != responses[:, 1])  # chosen by the answers, so unweighted margins would misfit
    kept = rng.random(6000) < 1 / weight
    school = np.arange(kept.sum()) % 100
    options = {"weight": {}, "cluster": {"cluster": school}, "jackknife": {"jackknife": (school // 2, school % 2)}}
    true, false = (
        cdm.model_fit(cdm.fit(responses[kept], rows, weight=weight[kept], **options[design]))
        for rows in (q, np.vstack([q[:2, ::-1], q[2:]]))
    )
    assert true.m2_p_value > 0.01
    assert false.m2_p_value < 1e-6
    assert cdm.model_fit(cdm.fit(responses[kept], q)).m2_p_value < 1e-6


def test_m2_is_the_same_from_a_jackknife_and_from_balanced_replicates_of_its_zones():
    scores, weight = scores_of(600, 1)[0], 1 + np.arange(600) % 7
    zone, half = np.arange(600) // 40, np.arange(600) % 2
    balanced = weight[:, None] * (1 + hadamard(16)[zone + 1] * (half - 0.5)[:, None])
    first, second = (
        cdm.model_fit(cdm.fit(scores, Q, partial_credit=True, weight=weight, **design)).m2
        for design in ({"jackknife": (zone, half)}, {"replicate_weights": balanced, "fay": 0.5})
    )
    assert first == pytest.approx(second)


@pytest.mark.parametrize(
    ("name", "model"),
    [("sim_steps20", "dina"), ("sim_steps20", "gdina"), ("sim_steps20", "acdm"), ("sim_levels30", "dina")],
)
def test_fits_agree_with_gdina(name, model):
    files = (shared("data", name, file) for file in ("responses.csv", "q.csv"))
    fit = cdm.fit(read(*files, levels=name == "sim_levels30"), model=model, starts=1)
    theirs = reference(name, "models.csv", index_col="model").loc[model]
    assert fit.loglik > theirs.loglik - 0.001
    assert fit.n_parameters == theirs.n_parameters
    if model == "dina":
        ends = ["guess", "slip"]
        assert fit.items[ends].to_numpy() == pytest.approx(
            reference(name, "dina_items.csv")[ends].to_numpy(), abs=0.002
        )
    if srmsr := {("sim_steps20", "dina"): 0.0169007, ("sim_steps20", "gdina"): 0.0168441}.get((name, model)):
        assert cdm.model_fit(fit).srmsr == pytest.approx(srmsr, abs=1e-6)  # from modelfit in GDINA 2.11.0


def test_models_of_steps_and_of_levels_are_compared_and_reduced(fit, with_levels):
    for dina in (fit, with_levels):
        general = cdm.fit(dina.data, model="gdina", starts=1)
        assert cdm.compare_models(dina, general, resamples=19).columns()["p_value"][0] > 0.05
        reduction = cdm.reduce_items(general, ["dina", "dino"], resamples=5)
        assert {reduction.suggested[item] for item in reduction.items} == {"dina"}
        assert cdm.fit(dina.data, model=reduction.suggested, starts=1).loglik == pytest.approx(dina.loglik, abs=0.01)


def test_tests_that_cannot_allow_for_a_design_are_refused():
    scores = scores_of(200, 1)[0]
    fit = cdm.fit(scores, Q, partial_credit=True, cluster=np.arange(200) // 10)
    with pytest.raises(UserError, match=r"likelihood-ratio test .* 20 clusters"):
        cdm.compare_models(fit, fit)
    with pytest.raises(UserError, match=r"Wald test .* 20 clusters"):
        cdm.reduce_items(fit)
