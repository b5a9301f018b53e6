"""The default errors and intervals, beside a binomial's, the plain sandwich, and the truth."""

import numpy as np
import pytest
from scipy import stats

from studyrunner import cdm
from studyrunner.cdm.estimation import louis, observed, standard_errors

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [0, 1, 1], [1, 0, 1]], bool)


def graded(persons, q=Q):
    """Answers that follow no model of ours, with missing cells."""
    rng = np.random.default_rng(3)
    traits = rng.normal(size=(persons, 3)) + 0.6 * rng.normal(size=(persons, 1))
    x = (1.5 * traits @ q.T / q.sum(axis=1) + rng.logistic(size=(persons, len(q))) > 0).astype(np.int8)
    x[rng.random(x.shape) < 0.1] = -1
    return x


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "gdina", "group": np.arange(20_000) % 3},
        {"model": "llm"},
        {"model": ["rrum", "acdm", "dino"] * 5},
        {"structure": "higher_order"},
        {"structure": "independent"},
    ],
    ids=lambda options: str(list(options)),
)
def test_the_adjustments_fade_in_a_large_sample(options):
    """The plain sandwich is tested against refits in test_influence."""
    x = graded(20_000)
    default, plain = (cdm.fit(x, Q, starts=1, standard_errors=kind, **options) for kind in (None, "sandwich"))
    assert default.standard_errors == "observed"
    np.testing.assert_allclose(default.probabilities.se, plain.probabilities.se, rtol=0.02)
    np.testing.assert_allclose(default.coefficients.se, plain.coefficients.se, rtol=0.03)
    np.testing.assert_allclose(default.mastery.errors, plain.mastery.errors, rtol=0.02)
    np.testing.assert_allclose(default.correlations.phi_se, plain.correlations.phi_se, rtol=0.02, atol=1e-8)


@pytest.mark.parametrize("right", [0, 1, 30, 100])
def test_with_known_classes_the_interval_is_wilsons(right):
    """Forty sharp items leave no doubt who the 100 masters are."""
    q, masters = np.ones((41, 1), bool), np.arange(200)[:, None] < 100
    x = cdm.simulate(masters, q, 0.05, 0.05, rng=1)
    x[:100, 0] = np.arange(100) < right
    row = cdm.fit(x, q).probabilities.iloc[1]
    expected = stats.binomtest(right, 100).proportion_ci(method="wilson")
    np.testing.assert_allclose([row.lower, row.upper], expected, atol=0.003)
    posterior = stats.beta(right + 1, 101 - right)
    assert row.se == pytest.approx(np.hypot(posterior.std(), posterior.mean() - right / 100), rel=0.08)


@pytest.mark.parametrize(("model", "lowest", "highest"), [("dina", 0.25, 0.4), ("dina", 0.05, 0.15), ("llm", 0.1, 0.3)])
def test_intervals_cover_with_a_hundred_persons_and_no_refit(model, lowest, highest, monkeypatch):
    monkeypatch.delattr(standard_errors, "estimate")
    rng, covered = np.random.default_rng(8), []
    for _ in range(80):
        q, (guess, slip) = cdm.draw_q(24, 4, rng=rng), rng.uniform(lowest, highest, (2, 24))
        table = cdm.success_table(q, guess, slip, model=model, rng=rng)
        x = cdm.draw_responses(cdm.draw_profiles(100, 4, correlation=0.5, rng=rng), table, rng=rng)
        items = cdm.fit(x, q, model=model, starts=2).table("items")
        for name, truth in (("guess", guess), ("slip", slip)):
            covered.append((items[f"{name}_lower"] <= truth) & (truth <= items[f"{name}_upper"]))
    assert 0.93 <= np.mean(covered) <= 0.97


def test_a_latent_group_that_nobody_is_in_may_be_anything():
    rng, q = np.random.default_rng(2), np.array([[1, 0], [0, 1]] * 15 + [[1, 1]], bool)
    profiles = np.array([[0, 0], [1, 0], [1, 1]], bool)[rng.integers(3, size=300)]
    table = cdm.fit(cdm.simulate(profiles, q, 0.05, 0.05, rng=rng), q, model="gdina").probabilities.tail(4)
    widths = (table.upper - table.lower).set_axis(table.mastered)
    assert widths["01"] > 0.99
    assert widths.drop("01").max() < 0.2


@pytest.mark.parametrize("model", ["gdina", "acdm"])
def test_sections_runs_and_pooled_classes_change_little(model, monkeypatch):
    q = np.tile(Q, (6, 1))
    x = cdm.simulate(cdm.draw_profiles(1500, 3, correlation=0.5, rng=1), q, 0.3, 0.3, model=model, rng=2)
    whole = cdm.fit(x, q, model=model, starts=1)
    expected = whole.probabilities.se, whole.mastery.errors
    monkeypatch.setattr(louis, "LONG_SECTION", 70)
    monkeypatch.setattr(observed, "MOST_CLASSES", 6)
    monkeypatch.setattr(louis, "RUN", 500)
    parts = cdm.fit(x, q, model=model, starts=1)
    assert 0 < np.abs(parts.probabilities.se / expected[0] - 1).mean() < 0.02
    np.testing.assert_allclose(parts.mastery.errors, expected[1], rtol=0.1)


def test_other_kinds_have_walds_intervals_with_the_designs_degrees_of_freedom():
    x = graded(600)
    for options, quantile in (({"standard_errors": "complete"}, 1.96), ({"cluster": np.arange(600) % 6}, 2.5706)):
        items = cdm.fit(x, Q, **options).items
        np.testing.assert_allclose(items.slip_upper, items.slip + quantile * items.slip_se, atol=1e-5)
        np.testing.assert_allclose(items.guess_lower, (items.guess - quantile * items.guess_se).clip(0), atol=1e-5)


def test_the_samplers_intervals_are_its_quantiles():
    fit = cdm.fit(graded(200), Q, estimator="mcmc", draws=300, burn_in=50, chains=2, rng=1)
    ends = np.quantile(fit.chains["slip[item2]"], [0.025, 0.975])
    np.testing.assert_allclose(fit.items.loc[1, ["slip_lower", "slip_upper"]].astype(float), ends, atol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_intervals_of_groups_cover_with_poor_items(weighted):
    rng, covered = np.random.default_rng(5), []
    for _ in range(100):
        x = cdm.simulate(cdm.draw_profiles(200, 3, correlation=0.5, rng=rng), Q, 0.32, 0.32, rng=rng)
        weight = rng.uniform(0.5, 1.5, 200) if weighted else None
        groups = cdm.fit(x, Q, group=np.arange(200) % 2, weight=weight).table("groups")
        covered.append((groups["lower"] < 0.5) & (groups["upper"] > 0.5))
    assert 0.92 < np.mean(covered) < 0.99


def test_where_mastery_is_known_a_groups_interval_is_wilsons():
    profiles, group = cdm.draw_profiles(2000, 3, mastery=0.1, rng=1), np.arange(2000) % 2
    groups = cdm.fit(cdm.simulate(profiles, Q, 0.002, 0.002, rng=2), Q, group=group).groups
    expected = stats.binomtest(int(profiles[group == 0, 0].sum()), 1000).proportion_ci(method="wilson")
    np.testing.assert_allclose(groups.loc[0, ["lower", "upper"]].astype(float), expected, atol=5e-4)


@pytest.mark.parametrize("options", [{}, {"cluster": np.arange(1500) % 50}])
def test_the_errors_do_not_depend_on_the_number_of_threads(options, monkeypatch):
    x, found = graded(1500), []
    monkeypatch.setattr(louis, "RUN", 200)
    for threads in (1, 3):
        monkeypatch.setattr(louis, "cores", lambda threads=threads: threads)
        fit = cdm.fit(x, Q, model="gdina", starts=1, **options)
        found.append(np.append(fit.probabilities.se, fit.mastery.errors))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("options", [{"weight": np.ones(100)}, {"cluster": np.arange(100) % 25}])
def test_a_harmless_design_does_not_lower_the_coverage_of_a_small_sample(options):
    rng, covered = np.random.default_rng(3), []
    for _ in range(30):
        q = cdm.draw_q(28, 7, rng=rng)
        x = cdm.simulate(cdm.draw_profiles(100, 7, rng=rng), q, 0.2, 0.2, rng=rng)
        items = cdm.fit(x, q, starts=1, **options).table("items")
        covered += [(items[f"{name}_lower"] < 0.2) & (items[f"{name}_upper"] > 0.2) for name in ("guess", "slip")]
    assert 0.93 < np.mean(covered) < 0.98


def test_in_a_small_sample_copies_in_a_cluster_add_little_precision():
    x = cdm.simulate(cdm.draw_profiles(40, 3, rng=1), Q, 0.2, 0.2, rng=2)
    once, copied = cdm.fit(x, Q), cdm.fit(x.repeat(3, axis=0), Q, cluster=np.arange(120) // 3)
    assert any("few persons" in note for note in copied.notes)
    assert np.nanmedian(copied.probabilities["se"] / once.probabilities["se"]) == pytest.approx(1, abs=0.15)


@pytest.mark.filterwarnings("error")
def test_a_singular_information_is_inverted_without_a_warning():
    assert np.isfinite(observed._invert(np.ones((200, 200), np.complex64))).all()
