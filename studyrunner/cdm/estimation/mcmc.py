"""The Gibbs sampler's chains, and whether they have mixed.

A sweep draws each person's class from its posterior, then each item's guess and 1 − slip from Beta(a + right,
b + wrong) with guess < 1 − slip, and then the class probabilities from Dirichlet(prior + persons).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.estep import workspace
from studyrunner.cdm._kernels.gibbs import Chain, sweep
from studyrunner.cdm.estimation.draws import MOST_DRAWS
from studyrunner.cdm.estimation.patterns import chunk_width, pack
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.parallel import Progress, e_steps_between_reports, run_jobs
from studyrunner.errors import UserError

KEPT_CLASSES = 256  # with more, only the means of their probabilities are kept
LEAST_DRAWS = 10  # of a chain, so that its halves have variances
R_HAT_LIMIT, LEAST_ESS = 1.05, 100  # with 100 effective draws, a mean is known to a tenth of the posterior SD
MAX_KEPT = 2**27  # numbers: 1 GiB


@dataclass(frozen=True)
class Priors:
    """Beta parameters for guess and for slip, and the Dirichlet parameter of every profile."""

    guess: tuple[float, float] = (1.0, 1.0)
    slip: tuple[float, float] = (1.0, 1.0)
    profiles: float = 1.0

    @classmethod
    def of(cls, priors: Mapping[str, Any] | None) -> "Priors":
        shapes = {"guess": (2,), "slip": (2,), "profiles": ()}
        for name, value in (priors or {}).items():
            if name not in shapes:
                raise UserError(f"There is no prior for {name!r}. Choose from {', '.join(shapes)}.")
            numbers = np.asarray(value)
            if (
                numbers.shape != shapes[name]
                or numbers.dtype.kind not in "iuf"
                or not (0 < numbers.min() <= numbers.max() < np.inf)
            ):
                raise UserError(
                    f"The prior for {name} must be {'two numbers' if shapes[name] else 'one number'} above 0."
                )
        return cls(**(priors or {}))


@dataclass(frozen=True)
class Sample:
    design: Design
    priors: Priors
    draws: (
        np.ndarray
    )  # (chains, draws, parameters): each item's guess and 1 − slip, mastery rates, then any kept classes
    class_means: np.ndarray  # (classes,)
    checks: np.ndarray  # (2, 2, powers, items): the means of the sums that `sweep` describes
    thinned: np.ndarray  # (draws, 2 × items + classes): a few draws of every probability, evenly spread over the chains

    @cached_property
    def r_hat(self) -> np.ndarray:
        """(parameters,): split R-hat (Gelman and others, Bayesian Data Analysis, 3rd edition, section 11.4)."""
        return split_r_hat(self.draws)

    @property
    def notes(self) -> list[str]:
        if not (self.r_hat > R_HAT_LIMIT).any():
            return []
        return [f"The sampler has not converged: split R-hat is above {R_HAT_LIMIT}. Ask for more draws and burn-in."]


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """(parameters,), from draws (chains, draws, parameters)."""
    from arviz_stats.base import array_stats

    length = draws.shape[1] // 2  # the chains are halved here, since ArviZ would give a single one no R-hat
    halves = draws[:, : 2 * length].reshape(2 * len(draws), length, -1)
    return array_stats.rhat(halves, chain_axis=0, draw_axis=1, method="identity")


def effective_size(draws: np.ndarray) -> np.ndarray:
    """(parameters,): the effective sample size for each one's mean."""
    from arviz_stats.base import array_stats

    return array_stats.ess(draws, chain_axis=0, draw_axis=1, method="mean")


def sample(
    design: Design,
    responses: np.ndarray,
    *,
    draws: int,
    burn_in: int,
    chains: int,
    priors: Priors,
    rng: Any,
    powers: Sequence[float] = (),
    with_pseudo_counts: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Sample:
    """Keep `draws` of each chain, from scattered starts.

    With `powers`, each draw also gets a posterior predictive check by those power divergences: on the counts of the
    drawn classes and, if `with_pseudo_counts`, on pseudo-counts too.
    """
    if design.structure != "free" or not design.has_only_rules:
        raise UserError("The sampler takes DINA and DINO with free profile probabilities. Use EM for this model.")
    if chains < 1 or draws < LEAST_DRAWS or burn_in < 0:
        raise UserError(f"The sampler needs at least one chain, {LEAST_DRAWS} draws a chain, and no negative burn-in.")
    (persons, items), classes = responses.shape, design.classes
    item_parameters, kept = 2 * items, classes * (classes <= KEPT_CLASSES)
    shape = chains, draws, item_parameters + design.profiles.shape[1] + kept
    if np.prod(shape, dtype=float) > MAX_KEPT:
        raise UserError(f"{chains * draws:,} draws of {shape[2]} parameters would fill over 1 GiB. Ask for fewer.")
    mastery = design.masters() / design.class_sizes[:, None]
    patterns, width = pack(responses, classes, merge=False), chunk_width(persons, items, classes, responses.min() < 0)
    shapes = np.array([priors.guess[::-1], priors.slip], dtype=float)
    results, class_sums, sums = (
        np.empty(shape),
        np.zeros((chains, classes)),
        np.zeros((chains, 2, 2, len(powers), items)),
    )
    step, checked = e_steps_between_reports(persons, items, classes), np.array(powers, dtype=float)
    spacing = -(-chains * draws // MOST_DRAWS)
    thinned: list[list[np.ndarray]] = [[] for _ in range(chains)]

    def run(index: int, stream: np.random.Generator) -> Iterator[int]:
        work, replicated = workspace(-(-items // width) * 3**width + 1, persons, items, classes), responses.copy()
        start = np.append(
            stream.uniform([0.05, 0.6], [0.4, 0.95], (items, 2)), stream.dirichlet(2.0 * design.class_sizes)
        )
        concentration = design.class_sizes * float(priors.profiles)
        counts = np.zeros_like(work.counts), work._replace(counts=np.zeros_like(work.counts))
        chain = Chain(
            patterns, work, design.latent_group[0], shapes, concentration, start, np.zeros(persons, np.intp), *counts
        )
        for first in range(0, burn_in, step):
            block = np.empty((min(step, burn_in - first), len(start)))
            sweep(stream, chain, block, replicated, width, checked[:0], False, sums[index])
            yield len(block)
        for first in range(0, draws, step):
            block = np.empty((min(step, draws - first), len(start)))
            sweep(stream, chain, block, replicated, width, checked, with_pseudo_counts, sums[index])
            class_probabilities = block[:, item_parameters:]
            results[index, first : first + step] = np.hstack(
                [block[:, :item_parameters], class_probabilities @ mastery, class_probabilities[:, :kept]]
            )
            thinned[index].append(block[-(index * draws + first) % spacing :: spacing].copy())
            class_sums[index] += class_probabilities.sum(axis=0)
            yield len(block)

    seeds = np.random.default_rng(rng).integers(2**63, size=chains)
    run_jobs(
        [run(index, np.random.default_rng(seed)) for index, seed in enumerate(seeds)],
        chains * (burn_in + draws),
        workers,
        progress,
    )
    few = np.vstack([block for blocks in thinned for block in blocks])
    return Sample(design, priors, results, class_sums.mean(axis=0) / draws, sums.mean(axis=0) / draws, few)
