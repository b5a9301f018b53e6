"""Calibrating new items against an earlier fit."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from studyrunner import cdm
from studyrunner.errors import UserError

Q = pd.DataFrame(np.tile([[1, 0], [0, 1], [1, 1]], (4, 1)), [f"i{j}" for j in range(12)], ["add", "carry"])
OLD, NEW = Q[:9], Q[3:]


def answers(q, persons, mastery, seed):
    profiles = cdm.draw_profiles(persons, 2, correlation=0.4, mastery=mastery, rng=seed)
    return pd.DataFrame(cdm.simulate(profiles, q, 0.2, 0.15, rng=seed + 1), columns=q.index)


@pytest.fixture(scope="module")
def earlier():
    return cdm.fit(answers(OLD, 2000, 0.4, 1), OLD)


@pytest.mark.parametrize("model", ["dina", "gdina", "acdm", "llm", "rrum"])
@pytest.mark.parametrize("structure", ["free", "independent"])
def test_shared_items_keep_their_model_and_probabilities_exactly(model, structure, tmp_path):
    earlier = cdm.fit(answers(OLD, 500, 0.4, 1), OLD, model=model, starts=1)
    earlier.save(tmp_path / "old.json")
    fit = cdm.fit(answers(NEW, 500, 0.7, 3), NEW, fixed=tmp_path / "old.json", structure=structure, starts=2)
    kept = fit.probabilities.merge(earlier.probabilities, on=["item", "mastered"])
    assert fit.converged
    assert len(set(kept["item"])) == 6
    assert (kept["probability_x"] == kept["probability_y"]).all()
    assert (kept["se_x"] == 0).all()
    assert fit.n_parameters == 6 + {"free": 3, "independent": 2}[structure]
    fit.save(tmp_path / "new.json")
    saved = cdm.load(tmp_path / "new.json")
    assert saved.draws is None
    assert cdm.score(saved, fit.data).mastery == pytest.approx(fit.scores.mastery)


def test_the_rest_maximises_the_likelihood_with_the_errors_of_its_scores(earlier):
    x = answers(NEW, 3000, 0.7, 3)
    fit, known = cdm.fit(x, NEW, fixed=earlier, standard_errors="complete"), earlier.items[3:]
    ideal = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) @ NEW.to_numpy().T == NEW.sum(axis=1).to_numpy()

    def logliks(v):
        success = np.where(ideal, 1 - np.append(known["slip"], v[3:6]), np.append(known["guess"], v[:3]))
        logs = x.to_numpy() @ np.log(success).T + (1 - x.to_numpy()) @ np.log(1 - success).T
        return np.log(np.exp(logs) @ np.append(v[6:], 1 - v[6:].sum()))

    best = minimize(lambda v: -logliks(v).sum(), np.full(9, 0.2), bounds=[(0.01, 0.3)] * 9, tol=1e-12)
    scores = np.array([logliks(best.x + h) - logliks(best.x - h) for h in 1e-6 * np.eye(9)]) / 2e-6
    new = fit.items[6:]
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-3)
    assert np.append(new["guess"], new["slip"]) == pytest.approx(best.x[:6], abs=2e-4)
    errors = np.sqrt(np.linalg.inv(scores @ scores.T).diagonal())
    assert np.append(new["guess_se"], new["slip_se"]) == pytest.approx(errors[:6], rel=0.005)
    assert any("take them as known" in note for note in fit.notes)


def test_with_every_item_fixed_mastery_has_a_smaller_error_and_groups_and_covariates_work(earlier):
    x, sex = answers(OLD, 1000, 0.7, 3), np.tile(["boy", "girl"], 500)
    fit = cdm.fit(x, OLD, fixed=earlier, covariate={"sex": sex})
    assert fit.n_parameters == 3
    assert (fit.attributes["mastery_se"] < cdm.fit(x, OLD).attributes["mastery_se"]).all()
    rates = cdm.fit(x, OLD, fixed=earlier, group=sex).maximum.profile_probabilities @ fit.design.profiles
    odds = rates / (1 - rates)
    assert fit.regression["odds_ratio"][1::2].to_numpy() == pytest.approx(odds[1] / odds[0], rel=0.02)


def test_fixed_items_link_two_occasions_that_share_none(earlier):
    forms = [answers(Q[:6], 1500, 0.3, 5), answers(Q[6:], 1500, 0.6, 7)]
    rows, occasion = pd.concat(forms).rename_axis("id"), np.repeat([1, 2], 1500)
    with pytest.raises(UserError, match="No item on add links"):
        cdm.fit(rows, Q, occasion=occasion)
    fit = cdm.fit(rows, Q, occasion=occasion, fixed=earlier)
    assert fit.n_parameters == 6 + 15
    assert fit.growth["growth"].to_numpy() == pytest.approx([0.3, 0.3], abs=0.07)
    assert fit.stability.empty


@pytest.mark.parametrize(
    "function",
    [cdm.item_fit, cdm.model_fit, cdm.qcheck, cdm.reduce_items, lambda fit: cdm.compare_models(fit, fit)],
)
def test_checks_that_would_free_the_items_refuse_it(earlier, function):
    with pytest.raises(UserError, match="fixed"):
        function(cdm.fit(answers(NEW, 300, 0.5, 3), NEW, fixed=earlier))


def test_what_does_not_go_with_the_earlier_fit_is_refused(earlier):
    x = answers(NEW, 200, 0.5, 3)
    with pytest.raises(UserError, match="None of the items"):
        cdm.fit(x.to_numpy(), NEW.to_numpy(), fixed=earlier)
    with pytest.raises(UserError, match="i3 asks for carry in the Q-matrix, but for add"):
        cdm.fit(x, NEW.set_axis(["carry", "add"], axis=1), fixed=earlier)
    with pytest.raises(UserError, match="Use that fit's hierarchy"):
        cdm.fit(x, NEW, fixed=cdm.fit(x, NEW, model="gdina", starts=1), hierarchy=[("add", "carry")])
    with pytest.raises(UserError, match="mcmc cannot"):
        cdm.fit(x, NEW, fixed=earlier, estimator="mcmc")
    with pytest.raises(UserError, match="is a dict"):
        cdm.fit(x, NEW, fixed={})
