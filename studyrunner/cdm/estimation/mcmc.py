"""The Gibbs sampler's chains, and whether they have mixed.

A sweep draws each person's class from its posterior, then the items, and then the class probabilities from
Dirichlet(prior + persons). If every item has a rule, its guess and 1 − slip come from Beta(a + right, b + wrong) with
guess < 1 − slip. Otherwise the items move by slice sampling, and stay monotone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.estep import workspace
from studyrunner.cdm._kernels.gibbs import Chain, sweep
from studyrunner.cdm.estimation.bootstrap import later_steps
from studyrunner.cdm.estimation.draws import MOST_DRAWS
from studyrunner.cdm.estimation.monotone_items import link_of, monotone_items, started
from studyrunner.cdm.estimation.patterns import chunk_width, pack
from studyrunner.cdm.estimation.priors import Priors
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.items import MODELS, ItemResponseFunction
from studyrunner.cdm.models.response_functions import apply_link, inverse_link
from studyrunner.cdm.parallel import Progress, e_steps_between_reports, run_jobs
from studyrunner.errors import UserError

KEPT_CLASSES = 256  # with more, only the means of their probabilities are kept
LEAST_DRAWS = 10  # of a chain, so that its halves have variances
R_HAT_LIMIT, LEAST_ESS = 1.05, 100  # with 100 effective draws, a mean is known to a tenth of the posterior SD
MAX_KEPT = 2**27  # numbers: 1 GiB


@dataclass(frozen=True)
class Sample:
    design: Design
    priors: Priors
    draws: np.ndarray  # (chains, draws, parameters): the items' (see `_basis`), mastery rates, then any kept classes
    class_means: np.ndarray  # (classes,)
    checks: np.ndarray  # (2, 2, powers, items): the means of the sums that `sweep` describes
    thinned: np.ndarray  # (draws, latent groups + classes): a few draws of every probability, evenly spread

    def success(self, item: int, *, at_means: bool = False) -> np.ndarray:
        """(draws, latent groups): an item's probabilities in all chains, or those that its posterior means give."""
        function, own = self.design.item_functions[item], self.draws[:, :, self.design.parameters(item)]
        parameters = own.mean(axis=(0, 1)) if at_means else own.reshape(-1, own.shape[2])
        return inverse_link(link_of(function), parameters @ np.linalg.pinv(_basis(function)).T)

    @cached_property
    def r_hat(self) -> np.ndarray:
        """(parameters,): split R-hat (Gelman and others, Bayesian Data Analysis, 3rd edition, section 11.4)."""
        return split_r_hat(self.draws)

    @property
    def notes(self) -> list[str]:
        if not (self.r_hat > R_HAT_LIMIT).any():
            return []
        return [f"The sampler has not converged: split R-hat is above {R_HAT_LIMIT}. Ask for more draws and burn-in."]


def _basis(function: ItemResponseFunction) -> np.ndarray:
    """It turns linear predictors into what is kept of an item: its coefficients, or under a rule guess and 1 − slip."""
    return np.eye(2) if MODELS[function.model].rule else function.coefficient_matrix


def _item_parameters(design: Design, success: np.ndarray) -> np.ndarray:
    """(draws, item parameters), from the probabilities (draws, latent groups)."""
    if design.has_only_rules:
        return success
    parameters = np.empty((len(success), design.n_item_parameters))
    for function, latent_groups, own in design.item_blocks:
        parameters[:, own] = apply_link(link_of(function), success[:, latent_groups]) @ _basis(function).T
    return parameters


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


def check_design(design: Design) -> None:
    if design.structure != "free" or design.n_groups > 1 or design.fixed_blocks:
        raise UserError(
            "The sampler takes one group, free profile probabilities and no fixed items. Use EM for this model."
        )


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
    check_design(design)
    if chains < 1 or draws < LEAST_DRAWS or burn_in < 0:
        raise UserError(f"The sampler needs at least one chain, {LEAST_DRAWS} draws a chain, and no negative burn-in.")
    (persons, items), classes = responses.shape, design.classes
    latent_groups, kept = design.n_latent_groups, classes * (classes <= KEPT_CLASSES)
    shape = chains, draws, design.n_item_parameters + design.profiles.shape[1] + kept
    if np.prod(shape, dtype=float) > MAX_KEPT:
        raise UserError(f"{chains * draws:,} draws of {shape[2]} parameters would fill over 1 GiB. Ask for fewer.")
    mastery = design.masters() / design.class_sizes[:, None]
    patterns, width = pack(responses, classes, merge=False), chunk_width(persons, items, classes, responses.min() < 0)
    general, later = None if design.has_only_rules else monotone_items(design, priors), later_steps(responses)
    betas = [] if general else [priors.of_item(*pair) for pair in enumerate(design.item_functions)]
    shapes = np.array([[own["guess"][::-1], own["slip"]] for own in betas], dtype=float).reshape(-1, 2, 2)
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
        ends = stream.uniform([0.05, 0.6], [0.4, 0.95], (items, 2))
        own_items, success = started(general, ends) if general else (None, ends)
        start, drawn = np.append(success, stream.dirichlet(2.0 * design.class_sizes)), np.zeros(persons, np.intp)
        concentration = design.class_sizes * float(priors.profiles)
        counts = np.zeros_like(work.counts), work._replace(counts=np.zeros_like(work.counts))
        chain = Chain(patterns, work, design.latent_group[0], shapes, later, concentration, start, drawn, *counts)
        for first in range(0, burn_in, step):
            block = np.empty((min(step, burn_in - first), len(start)))
            sweep(stream, chain, own_items, block, replicated, width, checked[:0], False, sums[index])
            yield len(block)
        for first in range(0, draws, step):
            block = np.empty((min(step, draws - first), len(start)))
            sweep(stream, chain, own_items, block, replicated, width, checked, with_pseudo_counts, sums[index])
            success, class_probabilities = np.hsplit(block, [latent_groups])
            results[index, first : first + step] = np.hstack(
                [_item_parameters(design, success), class_probabilities @ mastery, class_probabilities[:, :kept]]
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
