"""Where EM starts: at given probabilities, at another model's fit, or at several places if there are local maxima."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from studyrunner.cdm._kernels.em import BEATEN, HEAD_START, JOINED, Limits
from studyrunner.cdm._kernels.mstep import project_to_bounds
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import MAX_ITERATIONS, PLAIN_ITERATIONS, Estimator, Solution, estimate
from studyrunner.cdm.estimation.patterns import Patterns, pack
from studyrunner.cdm.models.arrays import BOUND
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.profiles import numbers

FEW_STARTS, MANY_STARTS = 5, 20
PERSONS_PER_CLASS = 10  # with fewer, even DINA and DINO have local maxima
SAME_MAXIMUM = 0.05  # in log-likelihood: starts on one flat ridge, as in G-DINA on the ECPE, end this close
QUICK_ITERATIONS, PERSONS_PER_ITEM_PARAMETER, FILLED_LATENT_GROUP = 50, 5, 10  # see `is_clear_maximum`
PULL = 0.3  # later starts are drawn this far towards the best so far, which gains 0.4 in log-likelihood on average

# No further start that nobody asked for begins once a fit has done this much work, which takes about five seconds.
BUDGET = 5e10


def start_from(design: Design, success: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The allowed parameters nearest to the latent groups' `success` and to a free `prior` (groups, profiles)."""
    parameters, success = design.start.copy(), np.clip(success, BOUND, 1 - BOUND)
    for function, latent_groups, own in design.item_blocks:
        parameters[own] = function.parameters(success[latent_groups])
    if not design.prior_model:
        parameters[design.n_item_parameters :] = np.sqrt(design.class_totals(prior)).ravel()
    project_to_bounds(design.arrays, parameters, design.start)
    return parameters


def start_like(design: Design, solutions: Sequence[Solution], groups: Sequence[int] | None = None) -> np.ndarray:
    """A start from other fits: their expected counts, pooled into the latent groups of this design.

    The design must allow their profiles. `groups` says which of the solutions' groups stands for each of the design's.
    By default they are the same.
    """
    old, size = solutions[0].design, design.n_latent_groups
    rows = np.searchsorted(numbers(design.profiles), numbers(old.profiles))
    answers = np.full((2, size), 0.01)  # so that a latent group with nobody starts at a half
    expected = [group for solution in solutions for group in solution.profile_counts]
    groups = range(len(expected)) if groups is None else groups
    for latent_group, (filled, counts) in zip(design.latent_group, (expected[g] for g in groups), strict=True):
        targets = latent_group[design.class_of[rows[filled]]].T.ravel()
        answers += [np.bincount(targets, counts[:, answer].ravel(), size) for answer in (0, 1)]
    prior = np.full((design.n_groups, len(design.profiles)), 1e-6 / len(design.profiles))
    prior[:, rows] += np.concatenate([solution.profile_probabilities for solution in solutions])[groups]
    start = start_from(design, answers[1] / answers.sum(axis=0), prior)
    if design.structure == old.structure != "free":
        start[design.n_item_parameters :] = solutions[0].structure_parameters
    return start


def random_starts(design: Design, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Without end, success that rises with each attribute by a random share, and uneven profile probabilities."""
    count = FEW_STARTS - 1  # at a time, since drawing a small model's start takes as long as several iterations
    while True:
        success = np.empty((count, design.n_latent_groups))
        for function, latent_groups, _ in design.item_blocks:
            shape = count, len(latent_groups)
            low, high = rng.uniform(0.05, 0.35, (*shape, 1)), rng.uniform(0.65, 0.95, (*shape, 1))
            rise = rng.exponential(size=(*shape, function.size)) @ function.mastered.T
            success[:, latent_groups] = low + (high - low) * rise / rise[..., -1:]
        yield from zip(success, rng.dirichlet(np.ones(len(design.profiles)), (count, design.n_groups)), strict=True)


def refit_as(solution: Solution, design: Design, tolerance: float = tolerances.COMPARISON) -> Solution:
    """Another model of the same responses, with EM started from this one."""
    start = start_like(design, [solution])
    return estimate(design, solution.responses, patterns=solution.patterns, start=start, tolerance=tolerance)


def restarted(solution: Solution, start: np.ndarray, tolerance: float) -> Solution:
    """The better of a solution and the one that the same model reaches from `start`."""
    other = estimate(solution.design, solution.responses, patterns=solution.patterns, start=start, tolerance=tolerance)
    return _better(solution, other)


def has_no_label_switch(solution: Solution) -> bool:
    """Whether every attribute raises the expected score. Swapping its masters and non-masters can fit just as well."""
    design = solution.design
    expected_score = solution.success.sum(axis=1)[:, design.class_of]
    return bool((expected_score @ (design.profiles - design.profiles.mean(axis=0)) > 0).all())


def _better(best: Solution, other: Solution) -> Solution:
    is_higher = other.loglik > best.loglik + 1e-4  # the accuracy of a final fit
    return other if is_higher and has_no_label_switch(other) >= has_no_label_switch(best) else best


def needs_several_starts(design: Design, persons: int) -> bool:
    """Whether local maxima are possible: under a general model, or where the classes are thinly filled."""
    return not design.has_only_rules or persons < PERSONS_PER_CLASS * design.classes


def is_clear_maximum(solution: Solution) -> bool:
    """Whether a fit from the design's own start shows none of the signs of local maxima.

    Those are slow convergence, few persons for each parameter, and a latent group that hardly anyone is in.
    docs/findings/local_maxima.md has the evidence.
    """
    design = solution.design
    return bool(
        solution.iterations <= QUICK_ITERATIONS
        and len(solution.responses) >= PERSONS_PER_ITEM_PARAMETER * design.n_item_parameters
        and solution.expected.answers[: design.n_latent_groups].sum(axis=1).min() >= FILLED_LATENT_GROUP
    )


def best_of_starts(
    design: Design,
    responses: np.ndarray,
    starts: int | None,
    rng: np.random.Generator | int,
    *,
    patterns: Patterns | None = None,
    first: np.ndarray | None = None,
    tolerance: float = tolerances.FINAL,
    budget: float = BUDGET,
) -> tuple[Solution, list[float]]:
    """The best solution, and the log-likelihood at which each start ended. The `first` is by default the design's own.

    Unless `starts` is given, there is one where local maxima are unlikely. Otherwise there are `FEW_STARTS`, or
    `MANY_STARTS` if those disagree, as far as the `budget` goes, and a start that falls far behind is given up.
    """
    patterns = pack(responses, design.classes) if patterns is None else patterns
    is_single = starts == 1 or (starts is None and not needs_several_starts(design, len(responses)))
    # Later starts depend on the best so far. At the tolerance of `fit`, they take the same paths as there.
    final = Limits(tolerance if is_single else max(tolerance, tolerances.FINAL), MAX_ITERATIONS, plain_iterations=0)
    with Estimator(design, responses, patterns) as estimator:
        cold = final._replace(plain_iterations=PLAIN_ITERATIONS)
        found = estimator.maximise(design.start, cold) if first is None else estimator.maximise(first, final)
        best = estimator.solution(found)
        logliks = [best.loglik]
        is_done = is_single or (starts is None and first is None and is_clear_maximum(best))
        further = () if is_done else random_starts(design, np.random.default_rng(rng))
        for success, prior in islice(further, (starts or MANY_STARTS) - 1):
            if not starts and estimator.work > budget:
                break
            if len(logliks) >= FEW_STARTS:
                success += PULL * (best.probabilities - success)
                prior += PULL * (best.profile_probabilities - prior)
            start = design.start if first is not None and len(logliks) == 1 else start_from(design, success, prior)
            best, reached = _race(estimator, start, best, final, may_give_up=not starts)
            logliks.append(reached)
            if not starts and len(logliks) >= FEW_STARTS and max(logliks) - min(logliks) <= SAME_MAXIMUM:
                break
        if tolerance < final.tolerance:
            best = estimator.solution(estimator.maximise(best.parameters, final._replace(tolerance=tolerance)))
    return best, logliks


def _race(
    estimator: Estimator, start: np.ndarray, best: Solution, final: Limits, *, may_give_up: bool
) -> tuple[Solution, float]:
    """Run a further start against the `best` solution. It returns the better one, and where the start ended."""
    rival, to_beat = best.expected.probabilities, best.loglik if may_give_up else -np.inf
    found = estimator.maximise(start, Limits(tolerances.COMPARISON, MAX_ITERATIONS, PLAIN_ITERATIONS, rival, to_beat))
    if found.ending == JOINED and found.loglik < best.loglik + SAME_MAXIMUM:
        return best, best.loglik
    if found.ending == BEATEN or found.loglik < best.loglik - HEAD_START:
        return best, found.loglik
    other = estimator.solution(estimator.maximise(found.parameters, final))
    return _better(best, other), other.loglik
