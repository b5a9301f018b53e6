"""The information on each G-DINA item's success probabilities, with all other parameters taken as known.

Let w_ig be the probability that person i is in the item's latent group g, given the answers to the *other* items. The
chance of a right answer is then μ_i = Σ_g w_ig P_g. That is a binary regression on w, with the information

    I = Σ_i w_i w_i' / (μ_i (1 − μ_i)).

If the latent groups were observed, I would be the diagonal matrix of N_g / (P_g (1 − P_g)). It falls short of that by
the information that is missing because they are latent.
"""

import numpy as np

from studyrunner.cdm.estimation.bootstrap import later_steps
from studyrunner.cdm.estimation.em import Solution


def item_information(solution: Solution) -> list[np.ndarray]:
    """(items, latent groups, latent groups), for each of the design's `item_blocks`.

    With partial credit, a step's later steps are seen only if it was passed, so they cannot be conditioned on. Such a
    step gets the outer product of the persons' scores, which has the same expectation.
    """
    design, patterns = solution.design, solution.patterns
    has_later_step = np.isin(np.arange(len(design.q)) + 1, later_steps(solution.responses))
    blocks = []
    for (_, items), (_, groups, _) in zip(design.kinds, design.item_blocks, strict=True):
        members = design.latent_group[0].T[items, None] == groups[:, :, None]  # (items, latent groups, classes)
        p = solution.probabilities[groups]
        by_answer = np.stack([1 - p, p], axis=1).astype(np.float32)  # (items, wrong or right, latent groups)
        blocks.append((items, members.reshape(groups.size, -1).astype(np.float32), by_answer))
    matrices = [np.zeros((*groups.shape, groups.shape[1])) for _, groups, _ in design.item_blocks]
    for rows, tile in solution.posterior_tiles():
        posterior = tile.astype(np.float32).T + np.float32(1e-12)  # which keeps products clear of subnormal numbers
        answers, weight = solution.responses[patterns.person[rows]].T, patterns.weight[rows].astype(np.float32)
        is_given = np.stack([answers == 0, answers == 1], axis=1).astype(np.float32)
        for matrix, (items, members, by_answer) in zip(matrices, blocks, strict=True):
            # Dividing the answer's probability out of the posterior leaves a multiple of w, or 0 if it is missing.
            w = (1 / by_answer.mT) @ is_given[items]
            w *= (members @ posterior).reshape(w.shape)
            chances = by_answer @ w  # that multiple of 1 − μ and of μ, so it cancels in w w' / variance
            variance = chances[:, 0] * chances[:, 1] + np.float32(1e-12)
            variance[has_later_step[items]] = 1
            matrix += (w * (weight / variance)[:, None]) @ w.mT
    return matrices


def item_scores(solution: Solution) -> np.ndarray:
    """(latent groups,): ∂ log L / ∂P = (R − N P) / (P (1 − P)), for R right answers among the N that are expected."""
    p, (wrong, right) = solution.probabilities, solution.expected.answers[: solution.design.n_latent_groups].T
    return right / p - wrong / (1 - p)
