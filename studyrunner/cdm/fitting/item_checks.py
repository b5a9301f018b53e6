"""Item estimates that deserve a second look: success that falls with mastery, and probabilities at a bound."""

from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.influence import is_at_bound
from studyrunner.cdm.models.items import ItemResponseFunction
from studyrunner.phrases import counted, listed

LEAST_FALL = 0.005  # a smaller one is within the precision of EM's estimates for a small latent group
LEAST_ANSWERS = 5  # a latent group with fewer can be estimated at anything from 0 to 1


@dataclass(frozen=True)
class Fall:
    """Two latent groups of an item, of which the one with further attributes succeeds less often."""

    item: int
    fewer: int  # the latent group with fewer attributes, among the item's own
    more: int
    success: tuple[float, float]
    gap: float  # between the two groups' 95% intervals, and negative if they overlap
    is_clear: bool

    def describe(self, solution: Solution, data: Data) -> str:
        """Such as `70% succeed with none of its attributes, and 35% with A1`."""
        own = np.array(data.attributes)[data.q[self.item]]
        rows = solution.design.item_functions[self.item].mastered[[self.fewer, self.more]].astype(bool)
        fewer, more = (" + ".join(own[row]) or "none of its attributes" for row in rows)
        return f"{self.success[0]:.0%} succeed with {fewer}, and {self.success[1]:.0%} with {more}"


def _is_fall(function: ItemResponseFunction, p: np.ndarray) -> np.ndarray:
    """(..., latent groups, latent groups), bool: whether the column's has further attributes, and succeeds less."""
    return function.includes.T & (p[..., None] - p[..., None, :] > LEAST_FALL)


def has_fall(solution: Solution) -> np.ndarray:
    """(items,), bool"""
    design = solution.design
    result = np.empty(len(design.item_functions), bool)
    for (function, latent_groups, _), (_, items) in zip(design.item_blocks, design.kinds, strict=True):
        result[items] = _is_fall(function, solution.probabilities[latent_groups]).any(axis=(1, 2))
    return result


def falls(solution: Solution, intervals: np.ndarray) -> list[Fall]:
    """The clearest fall of each item that has any, the clearest first.

    A fall is clear if the success probabilities' `intervals` (2, latent groups) do not overlap.
    """
    design, found = solution.design, []
    for item in np.flatnonzero(has_fall(solution)).tolist():
        latent_groups = design.latent_groups(item)
        p, answers = solution.probabilities[latent_groups], solution.expected.answers[latent_groups].sum(axis=1)
        fewer, more = np.nonzero(_is_fall(design.item_functions[item], p))
        lower, upper = intervals[:, latent_groups]
        gap = np.nan_to_num(lower[fewer] - upper[more], nan=-1)
        is_clear = (gap > 0) & (np.minimum(answers[fewer], answers[more]) >= LEAST_ANSWERS)
        best = np.lexsort((gap, is_clear))[-1]
        found.append(Fall(item, fewer[best], more[best], (p[fewer[best]], p[more[best]]), gap[best], is_clear[best]))
    return sorted(found, key=lambda fall: (not fall.is_clear, -fall.gap))


def is_reversed(solution: Solution) -> np.ndarray:
    """(items,), bool: whether success is lower with all of the item's attributes than with none."""
    guess, success = solution.probabilities[solution.design.guess_slip_groups[0].T]
    return guess > success + 1e-6


def at_bound(solution: Solution) -> np.ndarray:
    """(items,), bool: whether any success probability is as near to 0 or 1 as EM allows."""
    design = solution.design
    p = solution.probabilities
    return np.logical_or.reduceat(is_at_bound(p), design.first_latent_group[0])


def item_notes(solution: Solution, data: Data, intervals: np.ndarray) -> list[str]:
    """On falls and bounds. Items that are `is_reversed` have a note of their own."""
    reversed_items, notes = is_reversed(solution), []
    steps = [fall for fall in falls(solution, intervals) if not reversed_items[fall.item]]
    if clear := [fall for fall in steps if fall.is_clear]:
        notes.append(
            f"Success falls with a further attribute on {listed(data.items[fall.item] for fall in clear)}. "
            f"On {data.items[clear[0].item]}, {clear[0].describe(solution, data)}. "
            "Check the Q-matrix, or forbid falls with the option monotone."
        )
    if slight := [data.items[fall.item] for fall in steps[len(clear) :]]:
        notes.append(
            f"Success {'also ' if clear else ''}falls with a further attribute on {listed(slight)}, "
            "but the estimates are so uncertain that it may well be chance."
        )
    if bounded := np.array(data.items)[at_bound(solution)].tolist():
        notes.append(
            f"A success probability is estimated at its bound of 0 or 1 on {counted(len(bounded), 'item')} "
            f"({listed(bounded)}). Read it as rare or usual, not as certain."
        )
    return notes
