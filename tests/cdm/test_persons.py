import json

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm.estimation import hierarchical_prior
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.hierarchical_prior import draw_parameters
from studyrunner.cdm.fitting import classifier, scoring
from studyrunner.cdm.models.design import make_design
from studyrunner.errors import UserError
from tests.cdm import twins
from tests.cdm.twins import simulated
from tests.files.commands import command
from tests.shared import dataset


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dina", "gdina"])
def test_a_class_of_25_is_told_its_true_accuracy_and_so_are_new_persons(model):
    gaps, usual_gaps = [], []
    for seed in range(50):
        responses, q, _, profiles = simulated(seed, 125, model, noise=(0.1, 0.3))
        fit = cdm.fit(responses[:25], q, model=model, starts=1)
        own, new, usual = fit.scores, cdm.score(fit, responses[25:]), cdm.score(fit.calibration, fit.data)
        gaps.append(
            [
                own.profile_accuracy - (own.profile == profiles[:25]).all(axis=1).mean(),
                own.attribute_accuracy.mean() - (own.profile == profiles[:25]).mean(),
                new.profile_accuracy - (new.profile == profiles[25:]).all(axis=1).mean(),
            ]
        )
        usual_gaps.append(usual.profile_accuracy - (usual.profile == profiles[:25]).all(axis=1).mean())
    np.testing.assert_allclose(np.mean(gaps, axis=0), 0, atol=0.04)
    assert np.mean(usual_gaps) > 0.15


@pytest.mark.parametrize("model", ["dino", "gdina", "acdm", "llm", "rrum"])
def test_the_draws_of_a_large_sample_centre_on_the_estimates_with_their_errors(model):
    responses, q, *_ = simulated(1, 5000, model, missing=0.1)
    fit = cdm.fit(responses, q, model=model, starts=1)
    draws, errors = (
        draw_parameters(fit.solution, 60, np.random.default_rng(1)),
        fit.errors.of_probabilities,
    )
    assert np.mean(abs(draws.success.mean(axis=0) - fit.calibration.success) / errors) < 0.5
    assert np.median(draws.success.std(axis=0) / errors) == pytest.approx(1, abs=0.2)
    np.testing.assert_allclose(draws.classes.mean(axis=0), fit.solution.prior[0], atol=0.01)


def test_with_no_answers_the_sampler_returns_its_prior():
    """The prior is drawn here directly, as the module describes it."""
    rng, size = np.random.default_rng(2), 100_000
    solution = estimate(make_design(np.ones((1, 2), bool), "gdina"), np.full((3, 1), -1, np.int8), max_iterations=1)
    chains = [draw_parameters(solution, 200, rng) for _ in range(80)]  # one alone crosses the tails slowly
    cells, classes = np.vstack([chain.success for chain in chains]), np.vstack([chain.classes for chain in chains])
    easiness, log_gap, excess = (
        rng.normal(rng.normal(centre, spread, size), scale * np.sqrt(2 / rng.chisquare(2, size)))
        for centre, spread, scale in hierarchical_prior.HYPERPRIORS
    )
    logits = easiness + np.exp(log_gap.clip(-9, 9)) * (np.array([0 * excess, 0.5 + excess, 1 + 0 * excess]) - 0.5)
    success = np.quantile(1 / (1 + np.exp(-logits.clip(-30, 30))), [0.25, 0.5, 0.75], axis=1)
    np.testing.assert_allclose(np.quantile(cells[:, [0, 1, 3]], [0.25, 0.5, 0.75], axis=0), success, atol=0.04)
    first, second = np.exp(rng.normal(*hierarchical_prior.ATTRIBUTE_PRIOR, (2, size)))
    mixed = (first + second) * 0.5 ** rng.normal(*hierarchical_prior.ASSOCIATION_PRIOR, size)
    share = classes[:, solution.design.class_of[[1, 2]]].sum(axis=1).mean()
    assert share == pytest.approx(np.mean(mixed / (1 + mixed + first * second)), abs=0.01)


def test_the_draws_keep_to_monotonicity_and_independence():
    responses, q, *_ = simulated(3, 60, "gdina", correlation=0.9)
    fit = cdm.fit(responses, q, model="gdina", monotone=True, structure="independent", starts=1)
    draws, plan, profiles = fit.classifier.draws, fit.design, twins.every_profile(3)
    success = draws.success[:, plan.latent_group[0][plan.class_of]]
    above, below = np.nonzero((profiles[:, None] >= profiles).all(axis=2))
    assert (success[:, above] >= success[:, below]).all()
    shares = draws.classes[:, plan.class_of]
    rates = (shares @ profiles)[:, None]
    np.testing.assert_allclose(shares, np.where(profiles, rates, 1 - rates).prod(axis=2), atol=1e-3)


def test_probabilities_are_the_mean_of_the_posteriors_at_each_draw(monkeypatch):
    monkeypatch.setattr(scoring, "TILE_FLOATS", 8 * 17)  # several blocks of persons
    responses, q, *_ = simulated(4, 40, missing=0.2)
    responses[-1] = responses[0]
    fit = cdm.fit(responses, q)
    draws, plan = fit.classifier.draws, fit.design
    pairs = zip(draws.success[:, plan.latent_group[0].T], draws.classes + 1e-30, strict=True)
    posterior = np.mean([twins.e_step(responses, *pair)[1] for pair in pairs], axis=0)[:, plan.class_of]
    np.testing.assert_allclose(fit.scores.mastery, posterior @ twins.every_profile(3))
    np.testing.assert_array_equal(fit.scores.profile, twins.every_profile(3)[posterior.argmax(axis=1)])
    np.testing.assert_allclose(fit.attributes.mastery, fit.scores.mastery.mean(axis=0))
    assert scoring.expected_accuracy(fit.classifier, fit.scores) == pytest.approx(posterior.max(axis=1).mean())


def test_a_large_sample_keeps_the_estimates_unless_they_overstate():
    q = np.vstack([np.eye(6)] * 3).astype(bool)
    good, poor = (cdm.fit(simulated(5, 1500, q=q, noise=noise)[0], q) for noise in ((0.05, 0.1), (0.3, 0.35)))
    assert good.classifier.draws is None
    assert poor.scores.profile_accuracy < cdm.score(poor.calibration, poor.data).profile_accuracy - 0.04


def test_the_run_is_as_long_as_the_doubt_needs():
    lengths = []
    for noise in ((0.02, 0.05), (0.1, 0.3), (0.35, 0.4)):
        responses, q, *_ = simulated(9, 100, noise=noise)
        fit, other = (cdm.fit(responses, q, starts=1, rng=seed) for seed in (1, 2))
        lengths.append(len(fit.classifier.draws.success))
        if lengths[-1] < 200:  # two runs differ by √2 times the error of one
            assert np.std(fit.scores.mastery - other.scores.mastery) < 2 * classifier.MONTE_CARLO_ERROR
    assert lengths[0] == classifier.LEAST_DRAWS <= lengths[1] < lengths[2]


def test_a_saved_fit_keeps_its_share_of_missing_responses(tmp_path):
    responses, q, *_ = simulated(6, 200)
    responses[:100, :7] = -1
    cdm.fit(responses, q).save(tmp_path / "fit.json")
    assert cdm.load(tmp_path / "fit.json").missing == pytest.approx(1 / 6)


def test_nothing_is_drawn_for_the_estimates_or_for_an_ample_sample(monkeypatch):
    monkeypatch.delattr(classifier, "Chain")
    small = cdm.fit(*simulated(6, 25)[:2])
    assert "too small" in small.notes[0]
    assert len(small.items) == 21
    assert 0.7 < cdm.fit(*simulated(6, 5000)[:2]).scores.profile_accuracy < 1
    assert 0.9 < cdm.fit(*simulated(6, 1000, noise=(0.05, 0.15))[:2]).scores.profile_accuracy < 1


def test_mcmc_classifies_by_its_own_draws_when_given_priors():
    responses, q, *_ = simulated(7, 30)
    options = {"estimator": "mcmc", "draws": 500, "burn_in": 100, "chains": 2, "rng": 1}
    hopeless = cdm.fit(responses, q, priors={"guess": (490, 510), "slip": (490, 510), "profiles": 50}, **options)
    assert len(hopeless.classifier.draws.success) == 200
    assert hopeless.scores.undecided.min() == 1
    by_em = cdm.fit(responses, q).scores.profile_accuracy
    assert cdm.fit(responses, q, **options).scores.profile_accuracy == pytest.approx(by_em, abs=0.03)


def saved(tmp_path, q, guess, success):
    """A fit of two attributes with equally likely profiles, in the first release's format."""
    items = [
        {"item": f"item{j + 1}", "model": "dina", "q": row, "success": {"0" * sum(row): guess, "1" * sum(row): success}}
        for j, row in enumerate(q)
    ]
    content = {"format": "studyrunner fit", "version": 1, "attributes": ["a", "b"], "hierarchy": [], "items": items}
    (tmp_path / "fit.json").write_text(
        json.dumps(content | {"profiles": dict.fromkeys(["00", "01", "10", "11"], 0.25)})
    )
    return cdm.load(tmp_path / "fit.json")


def test_a_decision_needs_odds_of_four_to_one(tmp_path):
    model = saved(tmp_path, [[1, 0]] * 3 + [[0, 1]] * 3, 0.25, 0.75)  # each answer multiplies the odds by 3 or 1/3
    table = cdm.score(model, np.array([[1, 1, -1, 0, 0, 0], [1, 1, 0, 0, -1, -1]], np.int8)).to_frame()
    assert table.decision_a.tolist() == ["mastered", "undecided"]
    assert table.decision_b.tolist() == ["not mastered", "undecided"]
    assert table.profile.tolist() == ["10", "10"]


def test_an_attribute_that_the_answers_cannot_show_is_undecided():
    q = np.tile([[1, 0], [1, 1]], (6, 1)).astype(bool)
    fit = cdm.fit(simulated(8, 300, q=q, correlation=0.9, mastery=[0.5, 0.1])[0], q)
    table = cdm.score(fit, np.array([[0, 0] * 6, [1, 0] * 6, [1, 1] * 6])).to_frame()
    assert table.mastery_A2[0] < 0.2
    assert table.decision_A2.tolist() == ["undecided", "not mastered", "mastered"]


def test_a_person_with_no_answers_gets_no_profile(tmp_path):
    responses, q, *_ = simulated(9, 5000, mastery=0.9)
    fit, new = cdm.fit(responses, q), np.vstack([responses[:1], np.full((1, 21), -1, np.int8)])
    scores = cdm.score(fit, new)
    row = scores.to_frame().iloc[1]
    assert pd.isna(row[["profile", "profile_probability"]]).all()
    assert set(row.filter(like="decision")) == {"undecided"}
    assert scores.profile_accuracy == scores.profile_probability[0]
    assert np.isnan(cdm.score(fit, new[1:]).profile_accuracy)
    fit.save(tmp_path / "fit.json")
    pd.DataFrame(new, columns=fit.data.items).to_csv(tmp_path / "new.csv", index=False)
    printed = command("score", tmp_path / "new.csv", "--fit", tmp_path / "fit.json", "--missing=-1", "--format", "csv")
    assert printed.stdout.splitlines()[2].startswith("2,,,")


def test_a_small_sample_is_the_first_thing_said_by_fit_its_report_and_score(tmp_path):
    command("simulate", "-o", tmp_path, "--persons", 100)
    responses, fit, report = tmp_path / "responses.csv", tmp_path / "fit.json", tmp_path / "fit.html"
    said = command("fit", responses, "--q", tmp_path / "q.csv", "--save", fit, "--report", report).stderr
    first = next(line for line in said.splitlines()[1:] if not line.startswith("Compiling"))
    assert "too small" in first
    assert "use score" in first
    assert first in report.read_text(encoding="utf-8").split("<h2")[0]
    assert first in command("score", responses, "--fit", fit).stderr


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("success", lambda items: items[1:]),
        ("success", lambda items: [{label: [2] * len(draws) for label, draws in own.items()} for own in items]),
        ("classes", lambda classes: {label: draws[1:] for label, draws in classes.items()}),
        ("within_class", lambda shares: dict.fromkeys(shares, 0.5)),
    ],
)
def test_damaged_draws_are_refused(tmp_path, key, damage):
    cdm.fit(*simulated(10, 30)[:2], starts=1).save(path := tmp_path / "fit.json")
    content = json.loads(path.read_text())
    content["draws"][key] = damage(content["draws"][key])
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match="not a saved fit"):
        cdm.load(path)


def test_unidentified_attributes_get_no_accuracy_but_keep_their_decisions():
    fit = cdm.fit(*dataset("fraction")[:2])
    table = fit.attributes.set_index("attribute")
    assert table.accuracy.dropna().index.tolist() == ["alpha2", "alpha7"]  # the two with an item to themselves
    assert table.identified.equals(table.accuracy.notna())
    assert any("cannot identify alpha1, alpha3, alpha4, alpha5, alpha6, alpha8" in note for note in fit.notes)
    assert (table.undecided < 0.6).all()
