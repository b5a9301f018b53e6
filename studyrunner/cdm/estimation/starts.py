"""Several starts, where one can end at a local maximum."""

import numpy as np

from studyrunner.cdm._kernels.em import PERSONS_A_CLASS
from studyrunner.cdm._kernels.patterns import Patterns
from studyrunner.cdm.estimation.em import PLAIN_STEPS, TOLERANCE, Solution, estimate
from studyrunner.cdm.estimation.warm_starts import start_from
from studyrunner.cdm.models.design import Design

FEW, MANY = 5, 20
ROUGH = 0.1  # the tolerance of a further start, unless it ends anywhere but just under the best
NEAR = 0.02  # and with every probability this near to the best's
SAME = 0.05  # log-likelihoods this close are one maximum
BUDGET = 1e11  # patterns × classes × items × steps that unasked starts may take: some seconds
TRAIT_WORK = 250  # of those units for each level of a trait and profile, as timed with 15 attributes
COLD_STEPS = 100  # what a random start is taken to need, where the first began near its maximum


def random_start(design: Design, rng: np.random.Generator) -> np.ndarray:
    """Success that rises with each attribute by a random share, and uneven profile probabilities."""
    p = np.empty(design.n_item_cells)
    for curve, cells, _ in design.batches:
        low, high = rng.uniform(0.05, 0.35, (len(cells), 1)), rng.uniform(0.65, 0.95, (len(cells), 1))
        rise = rng.exponential(size=(len(cells), curve.size)) @ curve.mastered.T
        p[cells] = low + (high - low) * rise / rise[:, -1:]
    return start_from(design, p, rng.dirichlet(np.ones(len(design.profiles)), len(design.curve_of)))


def upright(solution: Solution) -> bool:
    """Whether every attribute helps on the whole. Swapping one's masters and non-masters can fit just as well."""
    design = solution.design
    expected_score = solution.success.sum(axis=1)[:, design.class_of]
    return bool((expected_score @ (design.profiles - design.profiles.mean(axis=0)) > 0).all())


def _higher(best: Solution, other: Solution) -> Solution:
    return other if other.loglik > best.loglik + 1e-4 and upright(other) >= upright(best) else best


def climbed_again(solution: Solution, start: np.ndarray, tolerance: float) -> Solution:
    """The better of a solution and the one that the same model reaches from `start`."""
    other = estimate(solution.design, solution.responses, patterns=solution.patterns, start=start, tolerance=tolerance)
    return _higher(solution, other)


def needs_several_starts(design: Design, persons: int) -> bool:
    """Whether local maxima are likely: under a general model, or where the classes are thinly filled."""
    return not design.is_gated or persons < PERSONS_A_CLASS * design.classes


def best_of(
    design: Design,
    responses: np.ndarray,
    starts: int | None,
    rng: np.random.Generator | int,
    *,
    patterns: Patterns | None = None,
    first: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
    budget: float = BUDGET,
) -> tuple[Solution, list[float]]:
    """The best solution, and each start's log-likelihood. The `first` start is by default the design's own.

    Unless `starts` is given, DINA and DINO take one start when the classes are well filled. Otherwise there are
    `FEW`, or `MANY` if those disagree, as far as the `budget` goes. Several groups need `patterns`, as for `estimate`.
    """
    best = estimate(design, responses, patterns=patterns, start=first, tolerance=tolerance)
    logliks = [best.loglik]
    if starts == 1 or (starts is None and not needs_several_starts(design, len(responses))):
        return best, logliks
    steps = best.steps if first is None else max(best.steps, COLD_STEPS)
    trait = TRAIT_WORK * len(design.layout.levels) * len(design.profiles)
    work = (len(best.patterns.weight) * design.classes * responses.shape[1] + trait) * steps
    most = starts or min(MANY, 1 + int(budget / work))
    rng = np.random.default_rng(rng)
    while len(logliks) < most and (starts or len(logliks) < FEW or max(logliks) - min(logliks) > SAME):
        start = design.start if first is not None and len(logliks) == 1 else random_start(design, rng)
        other = estimate(
            design, responses, patterns=best.patterns, start=start, tolerance=ROUGH, plain_steps=PLAIN_STEPS
        )
        is_near = np.abs(other.expected.p - best.expected.p).max() < NEAR
        if not (is_near and best.loglik - SAME < other.loglik < best.loglik):
            other = estimate(design, responses, patterns=best.patterns, start=other.theta, tolerance=tolerance)
        best = _higher(best, other)
        logliks.append(other.loglik)
    return best, logliks
