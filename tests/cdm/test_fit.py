import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from studyrunner import cdm
from studyrunner.cdm.estimation import active_set, tolerances
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.information import covariance
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.items import MODELS
from studyrunner.errors import UserError
from tests.cdm import twins
from tests.cdm.twins import fitted_table, simulated
from tests.shared import dataset


@pytest.mark.parametrize("model", [*MODELS, ["dina", "dino", "gdina", "lcdm", "acdm", "llm", "rrum"] * 3])
def test_known_parameters_are_recovered(model):
    responses, q, table, profiles = simulated(1, 40_000, model, missing=0.1)
    fit = cdm.fit(responses, q, model=model, starts=1)
    np.testing.assert_allclose(fitted_table(fit), table, atol=0.04)
    np.testing.assert_allclose(fit.attributes.mastery, profiles.mean(axis=0), atol=0.015)
    assert fit.loglik == pytest.approx(twins.e_step(responses, fitted_table(fit), fit.profiles.probability.values)[0])


@pytest.mark.parametrize("seed", range(28))
def test_em_never_falls_and_ends_at_a_maximum(seed):
    model = list(MODELS)[seed % 7]
    responses, q, *_ = simulated(seed, [150, 1000][seed % 2], model, missing=0.2 * (seed % 3 == 0))
    structure = ["free", "free", "higher_order", "independent"][seed % 4]
    plan = make_design(q, model, structure=structure, monotone=seed % 5 == 0)
    path = [estimate(plan, responses, max_iterations=steps).loglik for steps in range(1, 25)]
    assert np.diff(path).min() > -1e-8
    solution = estimate(plan, responses)
    assert solution.converged
    assert estimate(plan, responses, start=solution.parameters, tolerance=1e-9).loglik - solution.loglik < 2e-4
    assert 1e-4 - 1e-7 < solution.success.min() <= solution.success.max() < 1 - 1e-4 + 1e-7


@pytest.mark.parametrize("name", ["WALD", "FINAL", "STATISTIC", "COMPARISON", "SEARCH", "ROUGH"])
def test_a_tolerance_bounds_what_em_leaves_of_the_likelihood(name):
    tolerance = getattr(tolerances, name)
    for seed, model in enumerate(["dina", "gdina", "acdm"] * 4):
        responses, q, *_ = simulated(seed, 1000, model)
        solution = estimate(make_design(q, model), responses, tolerance=tolerance)
        best = estimate(solution.design, responses, start=solution.parameters, tolerance=1e-10)
        assert best.loglik - solution.loglik < tolerance / 10


def test_higher_order_fit_is_the_maximum_that_a_general_optimiser_finds():
    responses, q, *_ = simulated(2, 800)
    fit = cdm.fit(responses, q, structure="higher_order")
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    profiles = twins.every_profile(3)

    def loss(parameters):
        p = special.expit(parameters[:3] + parameters[3:] * nodes[:, None])
        prior = weights / weights.sum() @ np.where(profiles[None], p[:, None], 1 - p[:, None]).prod(axis=2)
        return -twins.e_step(responses, fitted_table(fit), prior)[0]

    best = optimize.minimize(loss, [0, 0, 0, 1, 1, 1])
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-3)
    np.testing.assert_allclose(fit.attributes[["intercept", "slope"]].T.values.ravel(), best.x, atol=0.01)
    assert fit.n_parameters == 2 * 21 + 6


def test_independent_attributes_multiply():
    fit = cdm.fit(*simulated(3, 20_000, correlation=0, mastery=[0.3, 0.5, 0.8])[:2], structure="independent")
    mastery = fit.attributes.mastery.to_numpy()
    np.testing.assert_allclose(mastery, [0.3, 0.5, 0.8], atol=0.015)
    np.testing.assert_allclose(fit.profiles.probability, np.where(twins.every_profile(3), mastery, 1 - mastery).prod(1))


def test_a_hierarchy_counts_only_what_it_leaves_identifiable():
    responses, q, table, _ = simulated(4, 20_000, "gdina", hierarchy=[(0, 1), (1, 2)], mastery=0.7)
    fit = cdm.fit(responses, q, model="gdina", hierarchy=[("A1", "A2"), ("A2", "A3")], starts=1)
    assert fit.profiles.profile.tolist() == ["000", "100", "110", "111"]
    assert fit.n_parameters == (q.sum(axis=1) + 1).sum() + 3
    np.testing.assert_allclose(fitted_table(fit), table[:, [0, 4, 6, 7]], atol=0.04)


@pytest.mark.parametrize("model", ["dina", "gdina", "acdm", "llm", "rrum"])
def test_monotone_fits_never_punish_mastery(model):
    responses, q, *_ = simulated(5, 300)
    responses[:, 2] = 1 - responses[:, 2]
    profiles = twins.every_profile(3)
    above = (profiles[:, None] >= profiles).all(axis=2)

    def worst(fit):
        return (fitted_table(fit)[:, :, None] - fitted_table(fit)[:, None])[:, above].min()

    free, monotone = (cdm.fit(responses, q, model=model, monotone=flag) for flag in (False, True))
    assert worst(free) < -0.1
    assert any("Non-masters do better than masters on item3" in note for note in free.notes)
    assert worst(monotone) > -1e-7


@pytest.mark.parametrize(
    ("model", "structure"), [("gdina", "free"), ("llm", "higher_order"), ("rrum", "independent"), ("acdm", "free")]
)
def test_standard_errors_are_the_outer_product_of_numerical_scores(model, structure):
    responses, q, *_ = simulated(6, 3000, model, missing=0.2, q=twins.blueprint(3, 2))
    fit = cdm.fit(responses, q, model=model, structure=structure, starts=1)

    def person_logliks(theta):
        at = estimate(fit.design, responses, start=theta, max_iterations=1)
        success, prior = at.success[0], at.prior[0]
        return np.log(
            np.exp((responses == 1) @ np.log(success) + (responses == 0) @ np.log1p(-success)) @ prior / prior.sum()
        )

    theta = fit.solution.parameters
    steps = np.eye(len(theta))[: -1 if structure == "free" else None] * 1e-5
    scores = np.column_stack([person_logliks(theta + step) - person_logliks(theta - step) for step in steps]) / 2e-5
    found = covariance(fit.solution).diagonal()
    np.testing.assert_allclose(found, np.linalg.inv(scores.T @ scores).diagonal()[: len(found)], rtol=1e-3)


def test_a_model_may_be_named_as_papers_write_it():
    assert cdm.fit(*simulated(3, 200)[:2], model="G-DINA", starts=1).model == "gdina"


def test_the_seed_reaches_bootstrapped_errors_and_persons_probabilities():
    data = simulated(3, 60)[:2]
    seeds = (None, None, 1, np.random.default_rng(2), np.random.default_rng(2))
    fits = [cdm.fit(*data, starts=1, standard_errors="bootstrap", rng=rng) for rng in seeds]
    for values in ([fit.items.guess_se[0] for fit in fits], [fit.scores.profile_accuracy for fit in fits]):
        assert values[0] == values[1] != values[2] != values[3] == values[4]


def test_a_fall_between_the_ends_and_a_bound_are_named():
    _, q, table, profiles = simulated(17, 4000, "acdm")
    table[2] = np.tile([0.5, 0.1, 0.6, 0.9], 2)  # the item asks for A2 and A3
    table[0] = 1
    fit = cdm.fit(cdm.draw_responses(profiles, table, rng=1), q, model="gdina", starts=1)
    fall, bound = (next(note for note in fit.notes if words in note) for words in ("Success falls", "its bound"))
    assert "further attribute on item3. On item3, " in fall
    assert "with none of its attributes, and " in fall
    assert "% with A3." in fall
    assert "on 1 item (item1)" in bound
    assert fit.items.falls[2]
    assert not fit.items.falls[q.sum(axis=1) == 1].any()
    assert fit.items.query("at_bound").item.tolist() == ["item1"]


@pytest.mark.parametrize("kind", ["complete", "itemwise", "bootstrap"])
def test_no_probability_has_an_impossible_standard_error(kind):
    fit = cdm.fit(*simulated(18, 250, "gdina", correlation=0.9)[:2], model="gdina", starts=1, standard_errors=kind)
    errors = fit.probabilities.se
    assert errors.max() <= 0.5
    assert errors.notna().mean() > 0.7


def test_lcdm_is_gdina_on_the_logit_scale():
    responses, q, *_ = simulated(7, 2000, "gdina")
    fit = cdm.fit(responses, q, model="lcdm")
    assert fit.loglik == pytest.approx(cdm.fit(responses, q, model="gdina").loglik)
    p00, p01, p10, p11 = special.logit(fit.probabilities.query("item == 'item3'").probability)
    effects = fit.coefficients.query("item == 'item3'").set_index("term").estimate.to_dict()
    assert effects == pytest.approx(
        {"intercept": p00, "A2": p10 - p00, "A3": p01 - p00, "A2:A3": p11 - p10 - p01 + p00}
    )


def test_profiles_that_no_item_tells_apart_share_their_probability_equally():
    q = np.tile([[1, 0], [1, 1]], (5, 1)).astype(bool)
    fit = cdm.fit(simulated(8, q=q)[0], q)
    shares = fit.profiles.set_index("profile").probability
    assert shares["00"] == shares["01"]
    assert fit.n_parameters == 20 + 3
    assert "01" not in set(fit.persons().profile)


def test_further_starts_get_past_a_local_maximum():
    responses, q, _ = dataset("sim_dif31")
    one, several = cdm.fit(responses, q, model="llm", starts=1), cdm.fit(responses, q, model="llm")
    assert several.loglik > one.loglik + 10
    assert any("local maxima" in note for note in several.notes)


def test_a_clear_maximum_takes_one_start_and_a_small_sample_several():
    responses, q, *_ = simulated(19, 2000, "gdina")
    large, small = cdm.fit(responses, q, model="gdina"), cdm.fit(responses[:150], q, model="gdina")
    assert len(large.start_logliks) == 1
    assert large.loglik == pytest.approx(cdm.fit(responses, q, model="gdina", starts=20).loglik, abs=1e-4)
    assert len(small.start_logliks) >= 5


def test_the_starts_that_are_asked_for_are_all_taken():
    responses, q, *_ = simulated(19, 2000, "gdina")
    fit = cdm.fit(responses, q, model="gdina", starts=7)
    assert fit.start_logliks == pytest.approx([fit.loglik] * 7, abs=0.05)


def test_an_item_whose_bounds_imply_one_another_is_fitted():
    """Under the log link, an item of the fraction test ends with more constraints met than it has parameters."""
    responses, q, _ = dataset("fraction")
    fit = cdm.fit(responses, q, model="rrum")
    assert fit.converged
    assert fit.loglik == pytest.approx(
        twins.e_step(fit.data.responses, fitted_table(fit), fit.profiles.probability.values)[0]
    )
    assert fit.probabilities.probability.between(0.9e-4, 1 - 0.9e-4).all()


def test_fifteen_attributes_still_get_their_further_starts():
    fit = cdm.fit(*dataset("timss2007")[:2], model="llm")
    assert len(fit.start_logliks) >= 5
    assert fit.loglik > fit.start_logliks[0] + 50


def test_a_flat_ridge_is_not_taken_for_local_maxima():
    fit = cdm.fit(*dataset("ecpe")[:2], model="gdina")
    assert len(fit.start_logliks) == 5
    assert not any("local maxima" in note for note in fit.notes)


def test_groups_with_their_own_items_are_separate_fits():
    (first, q, *_), (second, *_) = simulated(9, 500), simulated(10, 300)
    responses, plan = np.vstack([first, second]), make_design(q, groups=2, separate=np.ones(len(q), bool))
    joint = estimate(plan, responses, patterns=pack(responses, plan.classes, np.array([500, 300])))
    assert joint.loglik == pytest.approx(cdm.fit(first, q).loglik + cdm.fit(second, q).loglik, abs=1e-3)


def test_stated_accuracy_is_the_share_classified_rightly():
    responses, q, _, profiles = simulated(11, 20_000, noise=(0.2, 0.3))
    scores = cdm.fit(responses, q).scores
    assert scores.profile_accuracy == pytest.approx((scores.profile == profiles).all(axis=1).mean(), abs=0.01)
    np.testing.assert_allclose(scores.attribute_accuracy, (scores.profile == profiles).mean(axis=0), atol=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"model": "llm", "structure": "higher_order"}, {"model": "gdina", "hierarchy": [(0, 1)]}]
)
def test_a_saved_fit_scores_as_the_fit_does(tmp_path, options):
    responses, q, *_ = simulated(12, missing=0.1)
    fit = cdm.fit(responses, q, **options)
    fit.save(tmp_path / "a fit.json")
    pd.testing.assert_frame_equal(cdm.score(cdm.load(tmp_path / "a fit.json"), responses).to_frame(), fit.persons())
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["loglik"] == fit.loglik


VERSION_1 = {
    "format": "studyrunner fit",
    "version": 1,
    "attributes": ["add"],
    "hierarchy": [],
    "items": [{"item": "a", "model": "dina", "q": [1], "success": {"0": 0.2, "1": 0.9}}],
    "profiles": {"0": 0.6, "1": 0.4},
}


def test_format_version_1_opens_and_scores_by_bayes_rule(tmp_path):
    (tmp_path / "fit.json").write_text(json.dumps(VERSION_1))
    persons = cdm.score(
        cdm.load(tmp_path / "fit.json"), pd.DataFrame({"id": ["007", "008"], "a": [1, None]})
    ).to_frame()
    assert persons.id.tolist() == ["007", "008"]
    assert persons.mastery_add.tolist() == pytest.approx([0.36 / (0.36 + 0.12), 0.4])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "newer"), ({"format": "other"}, "not a saved fit"), ({"profiles": {"0": 2, "1": 1}}, "range")],
)
def test_other_files_are_refused(tmp_path, change, message):
    (tmp_path / "fit.json").write_text(json.dumps(VERSION_1 | change))
    with pytest.raises(UserError, match=message):
        cdm.load(tmp_path / "fit.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "dinah"}, "no model 'dinah'"),
        ({"model": ["dina"]}, "21 items but 1 models"),
        ({"model": {"other": "dino"}}, "no such item"),
        ({"structure": "tree"}, "no attribute structure"),
        ({"hierarchy": [("A1", "A2"), ("A2", "A1")]}, "circle through A1, A2"),
        ({"hierarchy": [("A1", "B")]}, "names 'B'"),
        ({"hierarchy": [("A1", "A2")], "structure": "independent"}, "cannot go with"),
        ({"starts": 0}, "at least 1"),
        ({"estimator": "mcmc", "structure": "higher_order"}, "free profile probabilities"),
        ({"estimator": "mcmc", "priors": {"guess": (0, 1)}}, "two numbers above 0"),
        ({"estimator": "mcmc", "draws": 10**9}, "Ask for fewer"),
        ({"priors": {"guess": (2, 8)}}, "belong to the sampler"),
        ({"draws": 7000}, "Only the estimator mcmc takes a choice of draws"),
        ({"burn_in": 0, "chains": 2}, "mcmc takes a choice of burn-in or chains"),
        ({"estimator": "mcmc", "starts": 3}, "em takes a choice of starts"),
        ({"estimator": "mcmc", "standard_errors": "bootstrap"}, "em takes a choice of standard errors"),
    ],
)
def test_a_wrong_choice_is_named(options, message):
    with pytest.raises(UserError, match=message):
        cdm.fit(*simulated(13, 100)[:2], **options)


@pytest.mark.parametrize("groups", [1, 2])
def test_leaving_empty_classes_aside_reaches_the_same_maximum(monkeypatch, groups):
    q = np.vstack([np.eye(9)] * 4).astype(bool)
    responses, plan = simulated(14, 400, q=q, correlation=0.7)[0], make_design(q, groups=groups)
    assert active_set.has_active_set(plan, 400)
    patterns = pack(responses, plan.classes, np.full(groups, 400 // groups))
    held = estimate(plan, responses, patterns=patterns)
    monkeypatch.setattr(active_set, "LEAST_CLASSES", 10**6)
    assert held.converged
    assert held.loglik == pytest.approx(estimate(plan, responses, patterns=patterns).loglik, abs=1e-3)


def test_a_start_far_from_a_long_tests_data_overflows_nothing():
    q = np.vstack([np.eye(8)] * 62).astype(bool)
    start = cdm.fit(simulated(1, 40, q=q, noise=(0.01, 0.01), correlation=0.9)[0], q, starts=1).solution
    with np.errstate(over="raise"):
        found = estimate(
            start.design, simulated(2, 40, q=q, noise=(0.01, 0.01), correlation=0)[0], start=start.parameters
        )
    assert found.converged
    assert (found.expected.persons > 0.5).sum() > 30


def test_classes_that_a_start_leaves_out_come_back():
    q = np.vstack([np.eye(9)] * 4).astype(bool)
    start = cdm.fit(simulated(15, 400, q=q, correlation=0.9)[0], q, starts=1).solution
    responses = simulated(16, 400, q=q, correlation=0.0)[0]
    found = estimate(start.design, responses, start=start.parameters)
    loglik, posterior, counts = twins.e_step(responses, found.success[0], found.prior[0])
    assert found.loglik == pytest.approx(loglik, abs=1e-8)
    np.testing.assert_allclose(found.counts[0], counts, atol=1e-8)
    # Lindsay's condition for the maximum of a mixture: no class's likelihood ratios average above 1.
    assert (posterior.mean(axis=0) / found.prior[0]).max() < 1.005


@pytest.mark.parametrize("model", ["dina", "llm"])
def test_errors_of_a_small_sample_are_near_the_real_spread(model):
    gaps, errors = [], []
    for seed in range(30):
        responses, q, table, _ = simulated(seed, 110, model, q=twins.blueprint(3, 4), noise=(0.15, 0.25))
        items = cdm.fit(responses, q, model=model, starts=1).table("items")
        gaps.append([items["guess"] - table[:, 0], items["slip"] - 1 + table[:, -1]])
        errors.append([items["guess_se"], items["slip_se"]])
    assert np.mean(errors) == pytest.approx(np.sqrt(np.square(gaps).mean(axis=0)).mean(), rel=0.15)
    assert 0.93 < (np.abs(gaps) < 1.96 * np.array(errors)).mean() < 0.975
