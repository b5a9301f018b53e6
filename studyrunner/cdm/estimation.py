"""Maximum likelihood on checked arrays: the step between the compiled EM loop and the public functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.compiled.em import Expected, climb
from studyrunner.cdm.compiled.mstep import BOUND, confine
from studyrunner.cdm.compiled.patterns import Patterns, pack
from studyrunner.cdm.design import Design
from studyrunner.cdm.held import climb_held
from studyrunner.cdm.models import numbers
from studyrunner.cdm.tiles import posterior_tiles

TOLERANCE = 1e-5  # on the gain that the next steps promise; it leaves the log-likelihood about 1e-4 short at most
MAX_STEPS = 5000
PLAIN_STEPS = 3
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
        layout = self.design.layout
        return self.expected.p[layout.cells[len(self.design.item_curves)] :].reshape(-1, len(layout.levels))

    @cached_property
    def trait_joint(self) -> np.ndarray:
        """(levels, profiles), under a structure that is not free."""
        mastery, profiles = self.trait_mastery.T, self.design.profiles
        return self.design.layout.levels[:, None] * np.exp(
            np.log(mastery) @ profiles.T + np.log1p(-mastery) @ (1 - profiles.T)
        )

    @cached_property
    def profile_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Which profiles hold anyone in the first group, and their expected answers (items, 2, held)."""
        held = np.flatnonzero(self.profile_probabilities[0] > 1e-12)
        classes = self.design.class_of[held]
        within = self.profile_probabilities[0, held] / self.expected.prior[0, classes]
        return held, np.ascontiguousarray(self.expected.counts[0][:, :, classes] * within)

    def posterior_tiles(self, group: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of a group's patterns, each with its posteriors (patterns, classes), in bounded memory."""
        return posterior_tiles(self.patterns, self.success[group], self.expected.prior[group], group)

    def posterior(self) -> np.ndarray:
        """(persons, classes), all at once."""
        tiles = [tile for group in range(len(self.success)) for _, tile in self.posterior_tiles(group)]
        return np.concatenate(tiles)[self.patterns.pattern]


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


def start_from(design: Design, p: np.ndarray, prior: np.ndarray | None = None) -> np.ndarray:
    """The allowed parameters nearest to probabilities `p` of the items' cells, and `prior` (groups, profiles)."""
    theta, layout = design.start.copy(), design.layout
    p = np.clip(p, BOUND, 1 - BOUND)
    for curve, cells, parameters in design.batches:
        theta[parameters] = curve.parameters(p[cells])
    if prior is not None and design.structure == "free":
        shares = [
            np.bincount(design.class_of, row) for row in np.broadcast_to(prior, (len(layout.cell), prior.shape[-1]))
        ]
        theta[layout.parameters[-1] :] = np.sqrt(shares).ravel()
    confine(layout, theta, design.start)
    return theta


def reshaped(solution: Solution, design: Design, *, tolerance: float = 0.01, max_steps: int = MAX_STEPS) -> Solution:
    """Another model of one group's responses, climbed from this one's expected counts. It must allow these profiles."""
    old, (held, counts) = solution.design, solution.profile_counts
    places = np.searchsorted(numbers(design.profiles), numbers(old.profiles))
    cell, size = design.layout.cell[0, design.class_of[places[held]]].T.ravel(), design.layout.cells[len(counts)]
    wrong, right = (np.bincount(cell, counts[:, answer].ravel(), size) + 0.01 for answer in (0, 1))
    prior = np.full(len(design.profiles), 1e-6 / len(design.profiles))
    prior[places] += solution.profile_probabilities[0]
    start = start_from(design, right / (wrong + right), prior)
    if design.structure == old.structure != "free":
        start[design.n_item_parameters :] = solution.theta[old.n_item_parameters :]
    return estimate(
        design, solution.responses, patterns=solution.patterns, start=start, tolerance=tolerance, max_steps=max_steps
    )
