"""Maximum likelihood on checked arrays: the step between the compiled EM loop and the public functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm._kernels.em import Expected, climb
from studyrunner.cdm._kernels.patterns import Patterns, pack
from studyrunner.cdm.estimation.active_set import climb_held
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.models.design import Design

TOLERANCE = 1e-5  # on the gain that the next steps promise; it leaves the log-likelihood about 1e-4 short
MAX_STEPS = 5000
PLAIN_STEPS = 3
NEGLIGIBLE = 1e-12  # a probability of a class or a profile
MANY_CLASSES = 200


@dataclass(frozen=True)
class Solution:
    design: Design
    responses: np.ndarray  # (persons, items), in runs by group
    patterns: Patterns
    theta: np.ndarray
    loglik: float
    steps: int
    converged: bool
    expected: Expected

    @cached_property
    def success(self) -> np.ndarray:
        """(groups, items, classes)"""
        return self.expected.p[self.design.layout.cell].transpose(0, 2, 1)

    @cached_property
    def profile_probabilities(self) -> np.ndarray:
        """(groups, profiles). A class's probability is split equally, unless a structure says how."""
        design = self.design
        if design.structure == "free":
            return (self.expected.prior / design.class_sizes)[:, design.class_of]
        return self.trait_joint.sum(axis=0)[None]

    @property
    def trait_mastery(self) -> np.ndarray:
        """(attributes, levels), under a structure that is not free."""
        return self.expected.p[self.design.n_item_cells :].reshape(-1, len(self.design.layout.levels))

    @cached_property
    def trait_joint(self) -> np.ndarray:
        """(levels, profiles), under a structure that is not free."""
        mastery, profiles = self.trait_mastery.T, self.design.profiles
        return self.design.layout.levels[:, None] * np.exp(
            np.log(mastery) @ profiles.T + np.log1p(-mastery) @ (1 - profiles.T)
        )

    @cached_property
    def within_class(self) -> np.ndarray:
        """(groups, profiles): each profile's share of its class."""
        return self.profile_probabilities / self.expected.prior[:, self.design.class_of]

    @cached_property
    def profile_counts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each group, the places of the profiles that hold anyone, and their expected answers (items, 2, held)."""
        found = []
        for group, shares in enumerate(self.profile_probabilities):
            held = np.flatnonzero(shares > NEGLIGIBLE)
            counts = self.expected.counts[group].take(self.design.class_of[held], axis=2)
            found.append((held, counts * self.within_class[group, held]))
        return found

    def posterior_tiles(self, group: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of a group's patterns, each with its posteriors (patterns, classes), in bounded memory."""
        return posterior_tiles(self.patterns, self.success[group], self.expected.prior[group], group)


def estimate(
    design: Design,
    responses: np.ndarray,
    *,
    patterns: Patterns | None = None,
    start: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
    plain_steps: int | None = None,
) -> Solution:
    """Climb from one start. Several groups need `patterns`, packed with their sizes; any design can reuse them."""
    patterns = pack(responses, design.classes) if patterns is None else patterns
    if plain_steps is None:
        plain_steps = PLAIN_STEPS if start is None else 0
    start = design.start if start is None else start
    if len(patterns.bounds) != len(design.curve_of) + 1 or start.shape != design.start.shape:
        raise ValueError("The patterns or the start belong to another design.")
    sparse = design.classes >= MANY_CLASSES and design.structure == "free" and max_steps > 1
    result = (climb_held if sparse else climb)(patterns, design.layout, start, tolerance, max_steps, plain_steps)
    return Solution(design, responses, patterns, *result)
