"""The sampler for items of any model, and priors for single items."""

import numpy as np
import pytest
from scipy import special, stats

from studyrunner import cdm
from studyrunner.cdm.data import check
from studyrunner.cdm.estimation.mcmc import sample
from studyrunner.cdm.estimation.priors import check_priors
from studyrunner.cdm.models.arrays import LOGIT
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.item_model import ItemModel
from studyrunner.cdm.models.items import MODELS
from studyrunner.errors import UserError
from tests.cdm import twins
from tests.cdm.twins import simulated

SHORT = {"estimator": "mcmc", "draws": 300, "burn_in": 100, "chains": 2, "rng": 1}
PROFILES = twins.every_profile(3).astype(float)
LINKS = {"identity": (np.asarray, np.asarray), "logit": (special.logit, special.expit), "log": (np.log, np.exp)}


def from_beta_priors(rng, size, link, shares, guess=(1, 1), slip=(1, 1)):
    """(size, profiles): success under the default kind of prior, drawn directly. `shares` is (size, profiles)."""
    ends = np.column_stack([rng.beta(*guess, 9 * size), 1 - rng.beta(*slip, 9 * size)])
    low, high = LINKS[link][0](ends[ends[:, 0] < ends[:, 1]][:size]).T[:, :, None]
    return LINKS[link][1](low + shares * (high - low))


def from_normal_priors(rng, size, link, terms, mean, sd):
    """(size, profiles): by rejection of what is not monotone or leaves the bounds. `terms` is (terms, profiles)."""
    success = LINKS[link][1](rng.normal(mean, sd, (200 * size, len(mean))) @ terms)
    upper, lower = np.nonzero((PROFILES[:, None] >= PROFILES).all(axis=2))
    is_kept = (success[:, upper] >= success[:, lower]).all(axis=1) & (abs(success - 0.5) < 0.4999).all(axis=1)
    return success[is_kept][:size]


def lcdm_test(rng, size):
    a, b, c = PROFILES.T
    inner = rng.random((100 * size, 6))
    shares = np.column_stack([0 * inner[:, 0], inner, 1 + 0 * inner[:, 0]])
    upper, lower = np.nonzero((PROFILES[:, None] >= PROFILES).all(axis=2))
    of_three = shares[(shares[:, upper] >= shares[:, lower]).all(axis=1)][:size]
    of_two = rng.random((size, 2)) @ [a * (1 - b), b * (1 - a)] + a * b
    truths = [
        from_beta_priors(rng, size, "logit", of_three),
        from_beta_priors(rng, size, "logit", of_two, guess=(2, 6)),
        from_normal_priors(rng, size, "logit", [a * 0 + 1, b, c, b * c], [-1, 1, 1, 0], [1, 2, 2, 2]),
        from_normal_priors(rng, size, "logit", [a * 0 + 1, c], [0, 2], [2, 0.5]),
    ]
    priors = {"guess[item2]": (2, 6), "intercept[item3]": (-1, 1), "main": {"item3": (1, 2), "item4": (2, 0.5)}}
    return "lcdm", [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 0, 1]], priors, truths


def mixed_test(rng, size):
    a, b, c = PROFILES.T
    truths = [
        from_beta_priors(rng, size, "identity", rng.dirichlet([1, 1, 1], size) @ [a, b, c]),
        from_beta_priors(rng, size, "log", rng.dirichlet([1, 1], size) @ [a, c], slip=(2, 5)),
        from_normal_priors(rng, size, "logit", [a * 0 + 1, a, b, c], [0, 0.5, 0.5, 0.5], [2, 1, 1, 1]),
        from_beta_priors(rng, size, "identity", b * c, guess=(3, 9)),
    ]
    priors = {"slip[item2]": (2, 5), "main[item3]": (0.5, 1), "guess[item4]": (3, 9)}
    return ["acdm", "rrum", "llm", "dina"], [[1, 1, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]], priors, truths


@pytest.mark.parametrize("test", [lcdm_test, mixed_test])
def test_simulation_based_calibration_gives_uniform_ranks(test):
    """Talts and others (2018): a truth drawn from the prior ranks uniformly among its posterior's draws.

    The log-likelihood is ranked too. Without it, a sampler that ignored the data would pass (Modrák and others, 2023).
    """
    rng, ranks = np.random.default_rng(1), []
    model, q, chosen, truths = test(rng, 250)
    design = make_design(np.array(q, dtype=bool), model, monotone=True)
    priors, groups = check_priors(chosen, check(np.eye(4), q), design), design.latent_group[0][design.class_of].T
    for table in np.stack(truths, axis=1):
        shares = rng.dirichlet(np.ones(8))
        responses = cdm.draw_responses(PROFILES[rng.choice(8, 30, p=shares)].astype(int), table, rng=rng)
        responses[rng.random(responses.shape) < 0.15] = -1
        drawn = sample(design, responses, draws=19 * 21, burn_in=60, chains=1, priors=priors, rng=rng, workers=1)
        truth = np.empty(design.n_latent_groups + 8)
        truth[groups], truth[design.n_latent_groups + design.class_of] = table, shares
        values = np.vstack([truth, drawn.thinned[::11]])
        success, prior = values[:, groups], values[:, design.n_latent_groups + design.class_of]
        joint = np.exp((responses == 1) @ np.log(success) + (responses == 0) @ np.log1p(-success)) * prior[:, None]
        values = np.column_stack([values, np.log(joint.sum(axis=2)).sum(axis=1)])
        ranks.append((values[1:] < values[0]).sum(axis=0))
    p_values = [stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue for column in np.transpose(ranks)]
    assert min(p_values) > 0.01 / len(p_values)


def test_posterior_means_and_sds_are_near_those_of_em_in_a_large_sample(monkeypatch):
    monkeypatch.setitem(MODELS, "count", ItemModel(terms=lambda own: {"number": sum(own.values())}, link=LOGIT))
    q, models = twins.blueprint(3, 3), ["lcdm", "gdina", "acdm", "llm", "rrum", "dino", "count"]
    models = [models[item % 7] for item in range(len(q))]
    rng = np.random.default_rng(2)
    table = cdm.success_table(q, 0.2, 0.2, model=[name.replace("count", "llm") for name in models], rng=rng)
    is_count = np.array(models) == "count"
    table[is_count] = special.expit(3 * (q @ PROFILES.T / q.sum(axis=1, keepdims=True))[is_count] - 1.5)
    responses = cdm.draw_responses(cdm.draw_profiles(8000, 3, rng=rng), table, rng=rng)
    em = cdm.fit(responses, q, model=models, monotone=True)
    sampled = cdm.fit(responses, q, model=models, **SHORT | {"draws": 1500})
    for name, column in [("coefficients", "estimate"), ("probabilities", "probability")]:
        ours, theirs = sampled.table(name), em.table(name)
        assert np.mean(abs(ours[column] - theirs[column]) / theirs["se"]) < 0.15
        assert np.median(ours["se"] / theirs["se"]) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("hierarchy", [None, [(0, 1)]])
def test_every_draw_is_monotone_though_an_item_is_keyed_wrongly(hierarchy):
    responses, q, *_ = simulated(3, 100, "gdina", q=twins.blueprint(3, 3))
    responses[:, -1] = 1 - responses[:, -1]
    fit = cdm.fit(responses, q, model="lcdm", hierarchy=hierarchy, **SHORT)
    for item, function in enumerate(fit.design.item_functions):
        (upper, lower), success = np.nonzero(function.includes), fit.sample.success(item)
        assert (success[:, upper] >= success[:, lower] - 1e-12).all()
    assert fit.design.monotone
    assert len(fit.persons()) == 100


def test_the_coefficients_are_the_means_and_sds_of_their_chains():
    responses, q, *_ = simulated(3, 100, "gdina", q=np.tile([[1, 1], [1, 0], [0, 1]], (3, 1)))
    fit = cdm.fit(responses, q, model="lcdm", **SHORT)
    names = ["intercept[item1]", "effect[item1,A1]", "effect[item1,A2]", "effect[item1,A1:A2]"]
    assert fit.posterior.parameter[:4].tolist() == names
    np.testing.assert_allclose(fit.coefficients.estimate[:4], [fit.chains[name].mean() for name in names])
    np.testing.assert_allclose(fit.coefficients.se[:4], [fit.chains[name].std(ddof=1) for name in names])
    assert fit.attributes.mastery_se[1] == pytest.approx(fit.chains["mastery[A2]"].std(ddof=1))
    none, first, second, both = (fit.chains[f"class[{label}]"] for label in ("00", "10", "01", "11"))
    phi = (none * both - first * second) / np.sqrt((none + first) * (none + second) * (both + first) * (both + second))
    assert fit.correlations.phi_se[0] == pytest.approx(phi.std(), rel=0.15)
    assert fit.items.guess_se[0] == pytest.approx(special.expit(fit.chains[names[0]]).std(ddof=1))


@pytest.mark.parametrize("model", ["dina", "dino", "rrum"])
def test_the_prior_of_an_item_comes_before_that_of_the_test(model):
    priors = {"guess": (2000, 8000), "guess[item2]": (4000, 6000), "slip": {"item3": (3000, 7000)}}
    fit = cdm.fit(*simulated(5, 60)[:2], model=model, priors=priors, **SHORT)
    np.testing.assert_allclose([*fit.items.guess[:3], fit.items.slip[2]], [0.2, 0.4, 0.2, 0.3], atol=0.01)


def test_priors_that_contradict_monotonicity_give_flat_items():
    fit = cdm.fit(*simulated(5, 60)[:2], model="lcdm", priors={"guess": (1e20, 1), "slip": (1e20, 1)}, **SHORT)
    np.testing.assert_allclose(fit.items.guess + fit.items.slip, 1, atol=1e-4)
    assert not fit.converged


def partial_credit(persons):
    """Items of two steps each, some not given."""
    passed, q, *_ = simulated(6, persons, "gdina", q=np.tile([[1, 0], [0, 1], [1, 1]], (3, 1)).repeat(2, axis=0))
    scores = passed[:, ::2] * (1.0 + passed[:, 1::2])
    scores[np.random.default_rng(1).random(scores.shape) < 0.1] = np.nan
    return check(scores, q[::2], partial_credit=True)


def test_the_prior_of_an_item_holds_for_its_steps():
    priors = {"intercept": {"item1:2": (-2, 0.01), "item1": (-1, 0.01), "item2": (0.5, 0.01)}}
    fit = cdm.fit(partial_credit(80), model="lcdm", priors=priors, **SHORT)
    np.testing.assert_allclose(
        fit.coefficients.query("term == 'intercept'").estimate[:4], [-1, -2, 0.5, 0.5], atol=0.01
    )


def test_attributes_with_levels_are_sampled():
    rng, q = np.random.default_rng(4), np.tile([[1, 0], [2, 0], [0, 1], [0, 2], [1, 2], [2, 1]], (3, 1))
    reached = (rng.integers(3, size=(2000, 1, 2)) >= q) & (q > 0)
    responses = rng.random((2000, len(q))) < 0.15 + 0.7 * reached.sum(axis=2) / (q > 0).sum(axis=1)
    fit = cdm.fit(responses, q, levels=True, model="lcdm", **SHORT)
    np.testing.assert_allclose(fit.profiles.probability, np.full(9, 1 / 9), atol=0.025)
    np.testing.assert_allclose(fit.items[["guess", "slip"]].mean(), 0.15, atol=0.01)


def test_predictive_checks_of_the_lcdm_with_steps_equal_a_numpy_version():
    data, rng, exceeded = partial_credit(150), np.random.default_rng(2), []
    design, responses = make_design(data.q, "lcdm"), data.responses
    options = {"draws": 4000, "burn_in": 300, "chains": 1, "priors": check_priors(None, data, design), "rng": 1}
    drawn = sample(design, responses, powers=[1], with_pseudo_counts=True, **options)
    tables = np.hstack([drawn.success(item) for item in range(18)])[:, design.latent_group[0].T]

    def q1(answers, members, success):
        asked, right = (answers >= 0).T @ members, (answers == 1).T @ members
        return ((right - asked * success) ** 2 / (asked * success * (1 - success) + 1e-300)).sum(axis=1)

    for success, prior in zip(tables[::2], drawn.draws[0, ::2, -4:], strict=True):
        posterior = twins.e_step(responses, success, prior)[1]
        own = np.eye(4)[(posterior.cumsum(axis=1) < rng.random((150, 1))).sum(axis=1)]
        again = np.where(responses[:, ::2].repeat(2, axis=1) < 0, -1, rng.random(responses.shape) < own @ success.T)
        again[:, 1::2][again[:, ::2] == 0] = -1
        soft = q1(again, twins.e_step(again, success, prior)[1], success) >= q1(responses, posterior, success)
        exceeded.append([q1(again, own, success) >= q1(responses, own, success), soft])
    np.testing.assert_allclose(drawn.checks[:, 1, 0], np.mean(exceeded, axis=0), atol=0.045)


def test_a_predictive_check_finds_an_attribute_missing_from_a_row():
    responses, q, *_ = simulated(7, 1000, q=np.tile([[1, 0], [0, 1], [1, 1]], (4, 1)))
    q[2] = [1, 0]
    fit = cdm.fit(responses, q, model="lcdm", **SHORT)
    p_values = cdm.item_fit(fit, "ppmc_q1", draws=300, burn_in=100, rng=1).to_frame().p_value
    assert np.flatnonzero(p_values < 0.01).tolist() == [2]


@pytest.mark.parametrize(
    ("model", "priors", "message"),
    [
        ("lcdm", {"guess": {"item99": (1, 1)}}, "'item99', but there is no such item"),
        ("lcdm", {"slope": (0, 1)}, "no prior for 'slope'"),
        ("lcdm", {"main": (0, 0)}, "an SD of at least"),
        ("lcdm", {"main": (np.nan, 1)}, "a mean within"),
        ("lcdm", {"guess": (1, (2, 3))}, "two numbers above 0"),
        ("lcdm", {"profiles[item1]": 2}, "one number above 0"),
        ("lcdm", {"guess[item1]": (2, 8), "main[item1]": (0, 1)}, "item1 has priors both on"),
        ("lcdm", {"interaction[item1]": (0, 1)}, "item1 has no interaction"),
        ("lcdm", {"guess": (2, 8), "main": (0, 1)}, "No item takes the prior for guess"),
        ("llm", {"interaction": (0, 1)}, "No item takes the prior for interaction"),
        ("dina", {"main": (0, 1)}, "No item takes the prior for main"),
        ("dina", {"main[item1]": (0, 1)}, "guess and slip only"),
        ("dina", [(2, 8)], "given by name"),
    ],
)
def test_a_faulty_or_idle_prior_is_refused(model, priors, message):
    with pytest.raises(UserError, match=message):
        cdm.fit(*simulated(1, 60)[:2], model=model, priors=priors, **SHORT)


def test_a_model_whose_success_cannot_rise_is_refused(monkeypatch):
    monkeypatch.setitem(MODELS, "odd", ItemModel(terms=lambda own: {"odd": sum(own.values()) % 2}))
    with pytest.raises(UserError, match="the terms of odd do not allow that"):
        cdm.fit(*simulated(1, 60)[:2], model="odd", **SHORT)


@pytest.mark.parametrize("design", [{"weight": np.arange(1.0, 61)}, {"cluster": np.arange(60) // 3}])
def test_the_sampler_refuses_a_survey_design(design):
    with pytest.raises(UserError, match=r"mcmc cannot allow for .* Use the estimator em"):
        cdm.fit(*simulated(1, 60)[:2], **SHORT, **design)
