"""The regression of mastery on covariates."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.cdm.survey import Survey
from studyrunner.errors import UserError

Q = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))


def sample(persons, q=Q, noise=0.2, seed=1):
    """Only the first attribute depends on `hours`, and only the second on `sex`."""
    rng = np.random.default_rng(seed)
    hours, girl = rng.normal(10, 2, persons), rng.random(persons) < 0.5
    shared = np.where(rng.random((persons, 1)) < 0.4, rng.random((persons, 1)), rng.random((persons, 2)))
    profiles = shared < expit(np.column_stack([0.7 * (hours - 10), girl - 0.5]))
    covariates = {"hours": hours, "sex": np.where(girl, "girl", "boy")}
    return cdm.simulate(profiles, q, noise, noise, rng=rng), covariates, profiles


def test_with_perfect_items_it_is_the_logistic_regression_of_the_true_attributes():
    import statsmodels.api as sm

    responses, covariates, profiles = sample(600, noise=0.002)
    table = cdm.fit(responses, Q, covariate=covariates).regression
    terms = np.column_stack([np.ones(600), covariates["hours"], covariates["sex"] == "girl"])
    assert table["term"].tolist() == ["intercept", "hours", "sex=girl"] * 2
    for k, name in enumerate(("A1", "A2")):
        own, known = table[table["attribute"] == name], sm.Logit(profiles[:, k], terms).fit(disp=0, cov_type="HC0")
        assert own["estimate"].to_numpy() == pytest.approx(known.params, abs=0.002)
        assert own["se"].to_numpy() == pytest.approx(known.bse, rel=0.005)
        assert own["p_value"].to_numpy() == pytest.approx(known.pvalues, abs=0.005)
        assert own[["lower", "upper"]].to_numpy() == pytest.approx(np.exp(known.conf_int()), rel=0.01)


def test_effects_are_neither_shrunk_by_poor_items_nor_borrowed_from_another_attribute():
    q = np.array([[1, 0]] * 3 + [[0, 1]] * 3 + [[1, 1]] * 6)
    responses, covariates, _ = sample(40_000, q, noise=0.25)
    table = cdm.fit(responses, q, covariate=covariates).regression.query("term != 'intercept'")
    assert (table["se"] < 0.04).all()
    assert (abs(table["estimate"] - [0.7, 0, 0, 1]) < 3 * table["se"]).all()


@pytest.mark.parametrize("model", ["dina", "llm"])
def test_errors_are_those_of_refitting_both_steps_with_other_weights(model):
    """Two replicates that barely move the weights turn the design's variance into a squared derivative."""
    _, covariates, profiles = sample(1500)
    rng = np.random.default_rng(2)
    covariates["hours"][:200] = np.nan
    data = check(cdm.simulate(profiles, Q, 0.25, 0.2, model=model, rng=rng), Q, covariate=covariates)
    weight, change = rng.uniform(0.5, 1.5, 1500), rng.choice([-0.1, 0.1], 1500)
    replicates = weight[:, None] * (1 + np.outer(change, [1, -1]))

    def regression(survey):
        return cdm.fit(replace(data, survey=survey), model=model, starts=1).regression

    up, down = (regression(Survey(own))["estimate"] for own in replicates.T)
    errors = regression(Survey(weight, replicates=replicates))["se"]
    assert errors.to_numpy() == pytest.approx(abs(up - down) / 2, abs=2e-4)


def test_missing_covariates_are_counted_and_the_items_rest_on_everyone():
    responses, covariates, _ = sample(500)
    covariates["hours"][:30], covariates["sex"][20:40] = np.nan, ""
    fit = cdm.fit(responses, Q, covariate=covariates)
    assert any("leaves out 40 persons" in note and "hours: 30, sex: 20" in note for note in fit.notes)
    assert fit.loglik == cdm.fit(responses, Q).loglik
    assert len(fit.to_dict()["regression"]) == 6


def test_a_category_in_which_everyone_masters_gets_no_odds_ratio():
    responses, _, profiles = sample(800, noise=0.05)
    track = np.where(np.arange(800) % 2, "a", "b").astype(object)
    track[np.flatnonzero(profiles[:, 0])[:60]] = "c"
    fit = cdm.fit(responses, Q, covariate={"track": track})
    empty = fit.regression[fit.regression["p_value"].isna()]
    assert empty[["attribute", "term"]].to_numpy().tolist() == [["A1", "track=c"]]
    assert any("no estimate of track=c on A1" in note for note in fit.notes)


def test_a_category_of_schools_has_the_degrees_of_freedom_of_its_own_schools():
    responses, school = sample(900)[0], np.arange(900) % 30
    kind = np.select([school == 0, school <= 3], ["private", "rural"], "city")
    fit = cdm.fit(responses, Q, covariate={"kind": kind}, cluster=school)
    table = fit.regression.set_index("term")
    assert table.loc["kind=private", "se"].isna().all()
    assert any("no standard error of kind=private" in note for note in fit.notes)
    rural = table.loc["kind=rural"]
    assert (np.log(rural["upper"] / rural["odds_ratio"]) / rural["se"]).to_numpy() == pytest.approx(4.303, abs=1e-3)


@pytest.mark.parametrize(
    ("covariate", "options", "message"),
    [
        ({"a": np.ones(200)}, {}, "a is the same for everyone"),
        ({"a": np.arange(200), "b": 3 - np.arange(200)}, {}, "b follows from those before it"),
        ({"a": [f"s{i % 40}" for i in range(200)]}, {}, "40 terms, and 200 persons allow 20"),
        ({"a": np.full(200, np.nan)}, {}, "Nobody has every covariate"),
        ({"a": np.arange(200)}, {"estimator": "mcmc"}, "mcmc cannot"),
        ({"a": np.arange(200)}, {"group": np.arange(200) % 2}, "as a covariate"),
    ],
)
def test_what_cannot_be_regressed_is_refused(covariate, options, message):
    with pytest.raises(UserError, match=message):
        cdm.fit(sample(200)[0], Q, covariate=covariate, **options)
