"""Several starts, where one can end at a local maximum."""

import numpy as np

from studyrunner.cdm.compiled.em import PERSONS_A_CLASS
from studyrunner.cdm.design import Design
from studyrunner.cdm.estimation import PLAIN_STEPS, Solution, estimate
from studyrunner.cdm.warm import start_from

FEW, MANY = 5, 20
ROUGH = 0.1  # the tolerance of a further start, unless it ends anywhere but just under the best
NEAR = 0.02  # and with every probability this near to the best's
SAME = 0.05  # log-likelihoods this close are one maximum
BUDGET = 1e11  # patterns × classes × items × steps that unasked starts may take: some seconds


def random_start(design: Design, rng: np.random.Generator) -> np.ndarray:
    """Success that rises with each attribute by a random share, and uneven profile probabilities."""
    p = np.empty(design.n_item_cells)
    for curve, cells, _ in design.batches:
        low, high = rng.uniform(0.05, 0.35, (len(cells), 1)), rng.uniform(0.65, 0.95, (len(cells), 1))
        rise = rng.exponential(size=(len(cells), curve.size)) @ curve.mastered.T
        p[cells] = low + (high - low) * rise / rise[:, -1:]
    return start_from(design, p, rng.dirichlet(np.ones(len(design.profiles)), 1))


def upright(solution: Solution) -> bool:
    """Whether every attribute helps on the whole. Swapping one's masters and non-masters can fit just as well."""
    design = solution.design
    expected_score = solution.success[0].sum(axis=0)[design.class_of]
    return bool((expected_score @ (design.profiles - design.profiles.mean(axis=0)) > 0).all())


def best_of(
    design: Design, responses: np.ndarray, starts: int | None, rng: np.random.Generator | int
) -> tuple[Solution, list[float]]:
    """The best solution, and each start's log-likelihood. The first start is the design's own.

    Unless `starts` is given, DINA and DINO take one start when the classes are well filled. Otherwise there are
    `FEW`, or `MANY` if those disagree, as far as the `BUDGET` goes.
    """
    best = estimate(design, responses)
    logliks = [best.loglik]
    if starts == 1 or (starts is None and design.is_gated and len(responses) >= PERSONS_A_CLASS * design.classes):
        return best, logliks
    work = len(best.patterns.weight) * design.classes * responses.shape[1] * best.steps
    most = starts or min(MANY, 1 + int(BUDGET / work))
    rng = np.random.default_rng(rng)
    while len(logliks) < most and (starts or len(logliks) < FEW or max(logliks) - min(logliks) > SAME):
        start = random_start(design, rng)
        other = estimate(
            design, responses, patterns=best.patterns, start=start, tolerance=ROUGH, plain_steps=PLAIN_STEPS
        )
        is_near = np.abs(other.expected.p - best.expected.p).max() < NEAR
        if not (is_near and best.loglik - SAME < other.loglik < best.loglik):
            other = estimate(design, responses, patterns=best.patterns, start=other.theta)
        if other.loglik > best.loglik + 1e-4 and upright(other) >= upright(best):
            best = other
        logliks.append(other.loglik)
    return best, logliks
