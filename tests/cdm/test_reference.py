"""Agreement with GDINA's values, within the tolerances that come with them."""

from functools import cache

import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.starts import start_from
from tests.shared import dataset, reference

GATED = [(name, "dina") for name in ("ecpe", "fraction", "sim_fit30", "timss2011", "verbal")]
GATED += [("ecpe", "dino"), ("sim_fit30", "dino")]
GENERAL = [("ecpe", model) for model in ("gdina", "acdm", "llm", "rrum")] + [("sim_fit30", "gdina")]
CHECKED = [(name, model) for name in ("ecpe", "sim_fit30") for model in ("dina", "gdina")]


@cache
def fitted(name, model, errors="complete"):
    return cdm.fit(*dataset(name)[:2], model=model, standard_errors=errors)


@pytest.mark.parametrize(("name", "model"), GATED + GENERAL)
def test_likelihood_and_criteria(name, model):
    fit, theirs = fitted(name, model), reference(name, "models.csv", index_col="model").loc[model]
    assert fit.converged
    assert fit.loglik > theirs.loglik - 0.001
    assert fit.n_parameters == theirs.n_parameters
    assert (fit.aic, fit.bic) == pytest.approx((theirs.aic, theirs.bic), abs=0.002)


@pytest.mark.parametrize(("name", "model"), GATED)
def test_guess_slip_and_standard_errors(name, model):
    theirs = reference(name, f"{model}_items.csv")
    np.testing.assert_allclose(fitted(name, model).items[["guess", "slip"]], theirs[["guess", "slip"]], atol=0.002)
    for kind in {column.rsplit("_")[-1] for column in theirs if "_se_" in column}:
        ours = fitted(name, model, kind).items[["guess_se", "slip_se"]]
        np.testing.assert_allclose(ours, theirs[[f"guess_se_{kind}", f"slip_se_{kind}"]], atol=0.0005)


@pytest.mark.parametrize(("name", "model"), GENERAL)
def test_success_probabilities(name, model):
    fit, theirs = fitted(name, model), reference(name, f"{model}_items.csv", dtype={"mastered": str})
    ours = fit.probabilities.assign(share=fit.solution.expected.answers.sum(axis=1) / fit.n_persons)
    both = ours.merge(theirs, on=["item", "mastered"])
    assert len(both) == len(theirs)
    held = both[both.share >= 0.02]
    np.testing.assert_allclose(held.probability_x, held.probability_y, atol=0.005)


@pytest.mark.parametrize(("name", "model"), CHECKED)
def test_profile_probabilities(name, model):
    theirs = reference(name, f"{model}_classes.csv", dtype={"profile": str}).sort_values("profile")
    np.testing.assert_allclose(fitted(name, model).profiles.probability, theirs.probability, atol=0.002)


def at_reference(name, model):
    fit = fitted(name, model)
    items = reference(name, f"{model}_items.csv", dtype={"mastered": str})
    if model == "dina":
        cells = np.column_stack([items.guess, 1 - items.slip]).ravel()
    else:
        cells = fit.probabilities[["item", "mastered"]].merge(items).probability.to_numpy()
    shares = reference(name, f"{model}_classes.csv", dtype={"profile": str}).sort_values("profile").probability
    start = start_from(fit.design, cells, shares.to_numpy()[None])
    return cdm.Fit(fit.data, estimate(fit.design, fit.data.responses, start=start, max_iterations=1))


@pytest.mark.parametrize(("name", "model"), CHECKED)
@pytest.mark.parametrize("statistic", ["q1", "g2", "pd"])
def test_item_fit(name, model, statistic):
    theirs = reference(name, f"{model}_item_fit.csv")
    classified = cdm.item_fit(at_reference(name, model), [f"em_{statistic}"]).to_frame()
    np.testing.assert_allclose(classified.statistic, theirs[statistic], rtol=0.01)
    np.testing.assert_array_equal(classified.df, theirs.df)
    stone = cdm.item_fit(fitted(name, model), [f"em_stone_{statistic}"], resamples=1).to_frame()
    np.testing.assert_allclose(stone.statistic, theirs[f"stone_{statistic}"], rtol=0.01)


@pytest.mark.parametrize(("name", "model"), CHECKED)
def test_model_fit(name, model):
    theirs = reference(name, f"{model}_model_fit.csv", index_col="measure").value
    ours = cdm.model_fit(fitted(name, model)).to_frame().set_index("measure").value
    np.testing.assert_allclose(ours[theirs.index], theirs, rtol=0.01)
    assert ours.m2_df == theirs.m2_df


def test_share_of_variance_explained():
    theirs = reference("ecpe", "gdina_pvaf.csv", dtype={"q_vector": str})
    both = cdm.qcheck(fitted("ecpe", "gdina")).candidates.merge(theirs, on=["item", "q_vector"])
    assert len(both) == len(theirs)
    np.testing.assert_allclose(both.pvaf_x, both.pvaf_y, atol=0.005)


def test_fifteen_attributes_reach_a_likelihood_no_lower_than_cdms():
    fit = cdm.fit(*dataset("timss2007")[:2], starts=1)
    assert fit.design.classes == 2174
    assert fit.loglik > -6328.7287  # CDM::din
    # Some slips are not identified. Only such a probability may lack an error, and its interval then says so.
    table = fit.probabilities
    assert (table.se.notna() | (table.upper - table.lower > 0.9)).all()
    assert table.se.notna().mean() > 0.8


def test_posterior_means_are_near_the_em_estimates():
    em = fitted("ecpe", "dina")
    sampled = cdm.fit(em.data, estimator="mcmc", draws=2000, burn_in=500, rng=1)
    for name in ("guess", "slip"):
        assert (abs(sampled.items[name] - em.items[name]) < 0.5 * em.items[f"{name}_se"]).all()
        np.testing.assert_allclose(sampled.items[f"{name}_se"], em.items[f"{name}_se"], rtol=0.15)


@pytest.mark.parametrize("name", ["fraction", "timss2011", "verbal"])
@pytest.mark.parametrize("model", ["dina", "gdina"])
def test_every_check_is_finite_on_real_data(name, model):
    fit = cdm.fit(*dataset(name)[:2], model=model, starts=1)
    whole = cdm.model_fit(fit)
    unidentified = {f"accuracy_{name}" for name in fit.attributes.query("not identified").attribute}
    assert set(whole.to_frame().query("value != value").measure) == unidentified
    assert not np.isinf(whole.to_frame().value).any()
    assert 0 < whole.srmsr < 0.15
    assert 0 < whole.rmsea2 < 0.15
    methods = [method for method in cdm.itemfit.METHODS if model == "dina" or method.startswith("em")]
    tests = cdm.item_fit(fit, methods, resamples=19, draws=100, burn_in=50, rng=1).to_frame()
    assert np.isfinite(tests[["statistic", "p_value", "rmsea", "mad"]]).all(axis=None)
    assert cdm.qcheck(fit).to_frame().pvaf.between(0, 1 + 1e-9).all()
    assert cdm.reduce_items(fit, resamples=2).to_frame().p_value.between(0, 1).all()
    assert fit.persons().filter(like="mastery").stack().between(0, 1).all()
