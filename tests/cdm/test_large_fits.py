"""Fits with many classes or persons: shared products, single precision and threads change no result."""

import numpy as np
import pandas as pd
import pytest

from studyrunner import cdm
from studyrunner.cdm import parallel
from studyrunner.cdm.estimation import large, parts
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.large import EStep, Tiles
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.parallel import Team
from tests.cdm import twins


def random_q(rng, items, attributes):
    q = rng.random((items, attributes)) < 1.5 / attributes
    q[np.arange(items), np.arange(items) % attributes] = True
    return q


@pytest.mark.parametrize(("precision", "error"), [(np.float32, 2e-6), (np.float64, 1e-11), (None, 1e-11)])
@pytest.mark.parametrize("seed", range(12))
def test_each_kernel_equals_its_numpy_twin_on_any_classes(monkeypatch, seed, precision, error):
    monkeypatch.setattr(large, "PRODUCT_WORK", {precision: 1e-9} if precision else {})
    monkeypatch.setattr(large, "SHARING_CLASSES", 1)
    monkeypatch.setattr(parts, "PART_WORK", 1e3)
    monkeypatch.setattr(large, "PART_WORK", 1e-6)
    rng, groups = np.random.default_rng(seed), 1 + seed % 3
    q, sizes = random_q(rng, rng.integers(8, 40), rng.integers(2, 9)), rng.integers(1, 300, groups)
    design = make_design(q, ["dina", "gdina"][seed % 2], groups=groups, separate=rng.random(len(q)) < 0.2)
    model = design.arrays._replace(latent_group=design.latent_group.take(rng.integers(design.classes, size=37), axis=1))
    responses = rng.choice(np.int8([-1, 0, 1]), (sizes.sum(), len(q)), p=[0.2, 0.4, 0.4])
    counted = rng.integers(1, 4, sizes.sum())
    with Team() as team:
        e_step = EStep(Tiles(pack(responses, 37, sizes, weights=counted), responses, q), model, team)
        expected = e_step.expected
        expected.probabilities[:] = rng.uniform(0.1, 0.9, len(expected.probabilities))
        expected.prior[:] = rng.dirichlet(np.ones(37), groups)
        expected.prior[:, 0] = 1e-30  # an empty class must still have its KKT ratio
        e_step()  # the scratch is left ready for the next step
        loglik = e_step()
    assert e_step.precision is precision
    answers, total = np.zeros_like(expected.answers), 0
    for group, rows in enumerate(np.split(np.arange(len(responses)), sizes.cumsum()[:-1])):
        table = model.latent_group[group].T
        own = twins.e_step(responses[rows.repeat(counted[rows])], expected.probabilities[table], expected.prior[group])
        total += own[0]
        np.add.at(answers, table, own[2].transpose(0, 2, 1))
        np.testing.assert_allclose(expected.persons[group], own[1].sum(axis=0), rtol=error)
        np.testing.assert_allclose(expected.squares[group], (own[1] ** 2).sum(axis=0), rtol=2 * error, atol=1e-30)
    assert loglik == pytest.approx(total, rel=error)
    np.testing.assert_allclose(expected.answers, answers, rtol=error, atol=1e-25)


@pytest.mark.parametrize(
    "options", [{}, {"model": "gdina"}, {"model": "llm"}, {"structure": "higher_order"}, {"structure": "independent"}]
)
def test_single_precision_ends_at_the_maximum_of_double_precision(monkeypatch, options):
    monkeypatch.setattr(large, "COUNTS_AT_ONCE", 0)
    q = np.vstack([np.eye(8, dtype=bool)] * 3 + [random_q(np.random.default_rng(1), 16, 8)])
    responses = twins.simulated(2, 1500, options.get("model", "dina"), missing=0.1, q=q)[0]
    fit = cdm.fit(responses, q, starts=1, **options)
    monkeypatch.setattr(large, "PRODUCT_WORK", {})
    exact = cdm.fit(responses, q, starts=1, **options)
    assert fit.converged
    assert fit.loglik == pytest.approx(exact.loglik, abs=1e-4)
    loglik, _, counts = twins.e_step(responses, fit.solution.success[0], fit.solution.prior[0])
    assert fit.loglik == pytest.approx(loglik, abs=1e-8)
    np.testing.assert_allclose(fit.solution.counts[0], counts, atol=1e-8)


@pytest.mark.parametrize("items", [200, 2400])
def test_a_test_too_long_for_a_precision_is_fitted_in_the_next(items):
    q = np.tile(np.eye(8, dtype=bool), (items // 8, 1))
    responses = twins.simulated(3, 200, q=q, noise=(0.3, 0.4))[0]
    found = estimate(make_design(q), responses)
    assert found.converged
    assert found.loglik == pytest.approx(twins.e_step(responses, found.success[0], found.prior[0])[0], abs=1e-7)


def test_subnormal_numbers_survive_a_fit():
    q = np.tile(np.eye(8, dtype=bool), (4, 1))
    estimate(make_design(q), twins.simulated(4, 500, q=q)[0])
    assert np.float64(5e-324) * np.float64(2) > 0


@pytest.mark.parametrize(("persons", "attributes"), [(60_000, 5), (6000, 9)])
def test_a_fit_is_the_same_on_any_number_of_cores(monkeypatch, persons, attributes):
    q = np.tile(np.eye(attributes, dtype=bool), (6, 1))
    responses, shared, found = twins.simulated(5, persons, q=q)[0], [], []
    share = Team.share
    monkeypatch.setattr(Team, "share", lambda team, work, rooms: shared.append(len(rooms)) or share(team, work, rooms))
    for cores in (1, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
        found.append(cdm.fit(responses, q).solution)
        assert max(shared) == cores
    assert found[0].loglik == found[1].loglik
    np.testing.assert_array_equal(found[0].parameters, found[1].parameters)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_fit_inside_a_job_starts_no_threads_of_its_own(monkeypatch, workers):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    seen = []

    def job():
        seen.append(parallel.cores())
        yield 1

    parallel.run_jobs([job(), job()], 2, workers, None)
    assert (seen, parallel.cores()) == ([1, 1], 4)


@pytest.mark.parametrize("kind", ["groups", "growth", "weights", "fixed", "hierarchy", "steps"])
def test_every_kind_of_fit_is_the_same_with_shared_products(monkeypatch, kind):
    q, rng = np.tile(np.eye(4 if kind == "growth" else 8, dtype=bool), (4, 1)), np.random.default_rng(6)
    x = pd.DataFrame(twins.simulated(6, 1200, q=q)[0], index=np.arange(1200) % (600 if kind == "growth" else 1200))
    x, q = x.add_prefix("i"), pd.DataFrame(q.astype(int), index=[f"i{item}" for item in range(len(q))])
    options = {
        "groups": lambda: {"group": rng.integers(3, size=1200)},
        "growth": lambda: {"occasion": np.repeat([1, 2], 600)},
        "weights": lambda: {"weight": rng.exponential(size=1200)},
        "fixed": lambda: {"fixed": cdm.fit(x.iloc[:500, :24], q[:24])},
        "hierarchy": lambda: {"hierarchy": [(0, 1)]},
        "steps": lambda: {"partial_credit": True},
    }[kind]()
    if kind == "steps":
        x["i0"] += x["i0"] * x["i8"]
    monkeypatch.setattr(large, "PRODUCT_WORK", {np.float32: 1e-9, np.float64: 1e-9})
    shared, products = [], Tiles.products
    monkeypatch.setattr(Tiles, "products", lambda *given: shared.append(True) or products(*given))
    fit = cdm.fit(x, q, starts=1, **options)
    assert shared
    monkeypatch.setattr(large, "PRODUCT_WORK", {})
    assert fit.loglik == pytest.approx(cdm.fit(x, q, starts=1, **options).loglik, abs=1e-4)
