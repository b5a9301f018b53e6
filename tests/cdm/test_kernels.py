import numpy as np
import pytest
from scipy import optimize, stats

from studyrunner.cdm._kernels.divergence import divergence
from studyrunner.cdm._kernels.draws import draw_classes, uniform
from studyrunner.cdm._kernels.estep import e_step, log_and_invert
from studyrunner.cdm._kernels.gibbs import _ordered_betas, count_by_class
from studyrunner.cdm._kernels.patterns import TILE, encode
from studyrunner.cdm._kernels.quadratic import constrained_step
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles, workspace_at
from studyrunner.cdm.modelfit.m2 import overlap
from tests.cdm import twins


def problem(rng, persons, items, classes, missing):
    responses = (rng.random((persons, items)) < 0.5).astype(np.int8)
    responses[rng.random(responses.shape) < missing] = -1
    return responses, rng.uniform(0.01, 0.99, (items, classes)), rng.dirichlet(np.ones(classes))


@pytest.mark.parametrize("seed", range(40))
def test_e_step_equals_its_numpy_twin_at_any_shape(seed):
    rng = np.random.default_rng(seed)
    persons, items, classes = rng.integers(1, [700, 150 if seed % 2 else 9, 70])
    responses, success, prior = problem(rng, persons, items, classes, rng.choice([0, 0.3, 0.95]))
    patterns = encode(responses, seed % 8 + 1, np.array([persons]), seed % 3 > 0)
    work = workspace_at(patterns, success, prior)
    loglik, posterior, counts = twins.e_step(responses, success, prior)
    for _ in range(2):  # a workspace is left ready for the next step
        assert e_step(patterns, work, 0) == pytest.approx(loglik, abs=1e-8)
        np.testing.assert_allclose(work.counts[:, :classes], counts.reshape(-1, classes), atol=1e-9)
        np.testing.assert_allclose(work.persons[:classes], posterior.sum(axis=0), atol=1e-9)
    tiles = np.concatenate([tile for _, tile in posterior_tiles(patterns, success, prior)])
    np.testing.assert_allclose(tiles[patterns.pattern], posterior, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_blocks_of_classes_whose_likelihoods_lie_far_apart_are_put_on_one_scale(seed):
    rng = np.random.default_rng(seed)
    success = np.where(rng.random((900, 50)) < 0.5, 0.02, 0.98)
    responses = (rng.random((40, 900)) < success.T[rng.integers(50, size=40)]).astype(np.int8)
    responses[:10, 30:] = -1
    patterns, prior = pack(responses, 50), rng.dirichlet(np.ones(50))
    work = workspace_at(patterns, success, prior)
    loglik, _, counts = twins.e_step(responses, success, prior)
    assert e_step(patterns, work, 0) == pytest.approx(loglik, abs=1e-8)
    np.testing.assert_allclose(work.counts[:, :50], counts.reshape(-1, 50), atol=1e-9)


def test_a_long_test_at_the_bounds_does_not_underflow():
    responses = np.zeros((3, 1000), dtype=np.int8)
    success, prior = np.full((1000, 2), 1 - 1e-4), np.array([1e-30, 1.0])
    success[0, 0] = 0.5
    patterns = pack(responses, 2)
    expected = twins.e_step(responses, success, prior)[0]
    assert e_step(patterns, workspace_at(patterns, success, prior), 0) == pytest.approx(expected)


@pytest.mark.parametrize(("persons", "items"), [(1, 2), (700, 4), (20_000, 16)])
def test_overlap_equals_a_matrix_product(persons, items):
    answered, (a, b) = np.random.default_rng(1).random((persons, items)) < 0.55, np.triu_indices(items)
    inside = (answered[:, a] & answered[:, b]).astype(float)
    np.testing.assert_array_equal(overlap(answered, a, b), np.tril(inside.T @ inside))


def test_a_full_tile_of_logarithms_neither_overflows_nor_hides_a_nan():
    likelihoods, weight = np.full(TILE, np.nextafter(2.0**-900, 0)), np.ones(TILE)
    assert log_and_invert(likelihoods.copy(), weight) == pytest.approx(np.log(likelihoods).sum(), rel=1e-14)
    likelihoods[5] = np.nan
    assert np.isnan(log_and_invert(likelihoods, weight))


def test_equal_patterns_merge_within_a_group_only():
    responses = np.array([[1, 0], [1, 0], [1, -1], [1, 0], [0, 0], [1, 0]], dtype=np.int8)
    patterns = pack(responses, 4, np.array([3, 3]))
    assert patterns.weight.tolist() == [2, 1, 2, 1]
    assert patterns.bounds.tolist() == [0, 2, 4]
    assert patterns.pattern.tolist() == [0, 0, 1, 2, 3, 2]


def test_a_booklet_costs_only_its_own_chunks():
    responses, success, prior = problem(np.random.default_rng(5), 300, 120, 9, 0)
    responses[np.arange(120) // 12 != np.arange(300)[:, None] % 10] = -1
    patterns = encode(responses, 4, np.array([300]), True)
    assert patterns.nodes.shape[1] == 3
    expected = twins.e_step(responses, success, prior)[0]
    assert e_step(patterns, workspace_at(patterns, success, prior), 0) == pytest.approx(expected, abs=1e-8)


def test_classified_counts_equal_a_direct_count():
    rng = np.random.default_rng(1)
    responses, success, prior = problem(rng, 400, 17, 37, 0.2)
    classes, patterns = rng.integers(37, size=400), pack(responses, 37, merge=False)
    work = workspace_at(patterns, success, prior)
    count_by_class(patterns, classes, work.tally, work.counts)
    expected = np.stack([(responses == answer).T @ np.eye(37)[classes] for answer in (0, 1)], axis=1)
    np.testing.assert_array_equal(work.counts[:, :37], expected.reshape(34, 37))


def test_drawn_classes_follow_the_posterior():
    responses, success, prior = problem(np.random.default_rng(2), 1, 3, 41, 0)
    patterns, classes = pack(responses.repeat(200_000, axis=0), 41, merge=False), np.empty(200_000, np.intp)
    draw_classes(5, patterns, workspace_at(patterns, success, prior), classes)
    posterior = twins.e_step(responses, success, prior)[1][0]
    assert stats.chisquare(np.bincount(classes, minlength=41), posterior * len(classes)).pvalue > 0.01


def test_uniforms_are_splitmix64():
    # The reference implementation's first outputs from the seed 1234567.
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [uniform(1234567, counter) for counter in (1, 2, 3)] == [(value >> 11) / 2**53 for value in published]


@pytest.mark.parametrize("power", [1.0, 0.0, 2 / 3, -0.5, -1.0, -2.0, 2.0])
def test_divergence_equals_scipys(power):
    rng = np.random.default_rng(3)
    counts, success = rng.gamma(1, 20, (5, 2, 19)), rng.uniform(1e-4, 1 - 1e-4, (5, 19))
    expected = counts.sum(axis=1, keepdims=True) * np.stack([1 - success, success], axis=1)
    theirs = stats.power_divergence(counts.reshape(5, -1), expected.reshape(5, -1), axis=1, lambda_=power).statistic
    ours = np.empty(5)
    padded = np.pad(counts.reshape(10, 19), ((0, 0), (0, 2)))  # two empty classes
    divergence(padded, np.pad(success, ((0, 0), (0, 2)), constant_values=0.5), power, ours)
    np.testing.assert_allclose(ours, theirs, rtol=1e-11)


@pytest.mark.parametrize("seed", range(30))
def test_constrained_step_is_the_optimum(seed):
    rng = np.random.default_rng(seed)
    size, count = rng.integers(1, 7), rng.integers(1, 15)
    root, gradient = rng.normal(size=(size + 2, size)), rng.normal(size=size) * 5
    hessian, rules = root.T @ root, rng.normal(size=(count, size))
    slack, step = rng.exponential(size=count) * (rng.random(count) < 0.8), np.empty(size)
    constrained_step(hessian.copy(), gradient, rules, slack.copy(), step, np.full((2 * size + 3, size), np.nan))
    left = rules @ step + slack
    assert left.min() > -1e-9
    # At the optimum the remaining gradient is a non-negative sum of the active rules' outward normals.
    normals = np.vstack([-rules[left < 1e-8], np.zeros(size)])
    assert optimize.nnls(normals.T, gradient - hessian @ step)[1] < 1e-7


@pytest.mark.parametrize("seed", range(30))
def test_constraints_that_imply_one_another_give_a_step_inside_them(seed):
    """The corners of a cube give dependent constraints. Information that spans ten powers makes rounding block them."""
    rng = np.random.default_rng(seed)
    rules = -np.column_stack([np.ones(16), twins.every_profile(4)])
    weights = 10.0 ** rng.integers(-12, 7, 16)
    hessian, step = rules.T * weights @ rules + 1e-4 * np.eye(5), np.empty(5)
    gradient, slack = rng.normal(3, 1, 5), -rules @ (rng.exponential(size=5) * (rng.random(5) < 0.3))
    constrained_step(hessian.copy(), gradient, rules, slack.copy(), step, np.full((13, 5), np.nan))
    assert (rules @ step + slack).min() > -1e-5
    assert gradient @ step > -1e-5


def test_ordered_betas_keep_their_distribution_when_the_order_binds():
    rng, shape = np.random.default_rng(4), np.array([[10.0, 16.0], [14.0, 10.0]])
    pairs = [(0.2, 0.8)]
    for _ in range(20_000):
        pairs.append(_ordered_betas(rng, shape, *pairs[-1]))
    free = rng.beta(shape[:, 1], shape[:, 0], (400_000, 2))
    kept = free[free[:, 0] < free[:, 1]]
    np.testing.assert_allclose(np.mean(pairs, axis=0), kept.mean(axis=0), atol=0.003)
    np.testing.assert_allclose(np.cov(pairs, rowvar=False), np.cov(kept, rowvar=False), atol=3e-4)
