"""Marginal maximum likelihood from one start, on checked arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm._kernels.em import CONVERGED, Expectations, Limits, run_em
from studyrunner.cdm._kernels.estep import workspace
from studyrunner.cdm._kernels.lbfgs import Search
from studyrunner.cdm._kernels.mstep import Scratch
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.active_set import has_active_set, maximise_on_active_set
from studyrunner.cdm.estimation.iteration import Maximum, maximise_in_steps
from studyrunner.cdm.estimation.large import EStep, Tiles, is_large
from studyrunner.cdm.estimation.parts import by_chunks, work_of
from studyrunner.cdm.estimation.patterns import Patterns, pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.latent_trait import LatentTrait
from studyrunner.cdm.parallel import Team

MAX_ITERATIONS = 5000  # a usual fit takes 10 to 200
PLAIN_ITERATIONS = 3  # those that are not accelerated, after a start that knows nothing of the data
NEGLIGIBLE = 1e-12  # a probability of a class or a profile
TRAIT_WORK = 60  # for each quadrature point and profile, in the units of `work_of`, as timed with 15 attributes


@dataclass(frozen=True, repr=False)
class Solution:
    """A model's parameters, with the likelihood and the expected counts that they give."""

    design: Design
    responses: np.ndarray  # (persons, items), sorted by group
    patterns: Patterns
    parameters: np.ndarray
    loglik: float
    iterations: int
    converged: bool
    expected: Expectations

    def __repr__(self) -> str:
        return f"Solution(loglik={self.loglik:.3f}, iterations={self.iterations}, converged={self.converged})"

    @property
    def probabilities(self) -> np.ndarray:
        """(latent groups,): of success."""
        return self.expected.probabilities[: self.design.n_latent_groups]

    @property
    def prior(self) -> np.ndarray:
        """(groups, classes): their probabilities."""
        return self.expected.prior

    @property
    def structure_parameters(self) -> np.ndarray:
        return self.parameters[self.design.n_item_parameters :]

    @cached_property
    def success(self) -> np.ndarray:
        """(groups, items, classes)"""
        return self.expected.probabilities[self.design.latent_group].transpose(0, 2, 1)

    @cached_property
    def profile_probabilities(self) -> np.ndarray:
        """(groups, profiles). A class's probability is split equally, unless a structure says how."""
        if structure := self.design.prior_model:
            return np.atleast_2d(structure.probabilities(self.structure_parameters))
        return (self.prior / self.design.class_sizes)[:, self.design.class_of]

    @cached_property
    def within_class(self) -> np.ndarray:
        """(groups, profiles): each profile's share of its class."""
        return self.profile_probabilities / self.prior[:, self.design.class_of]

    @cached_property
    def counts(self) -> np.ndarray:
        """(groups, items, 2, classes): the expected wrong and right answers, which a large fit's EM does not need."""
        if self.expected.counts.size:
            return self.expected.counts
        expected = Expectations.empty(self.design.arrays)._replace(
            probabilities=self.expected.probabilities, prior=self.prior
        )
        with Team() as team:
            by_chunks(self.patterns, self.design.latent_group, expected, team)()
        return expected.counts

    @cached_property
    def profile_counts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each group, the rows of the profiles that hold anyone, and their expected answers (items, 2, those)."""
        found = []
        for group, probabilities in enumerate(self.profile_probabilities):
            filled = np.flatnonzero(probabilities > NEGLIGIBLE)
            counts = self.counts[group].take(self.design.class_of[filled], axis=2)
            found.append((filled, counts * self.within_class[group, filled]))
        return found

    def posterior_tiles(self, group: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """The posteriors (patterns, classes) of a group's patterns, a slice at a time, so that memory is bounded."""
        return posterior_tiles(self.patterns, self.success[group], self.prior[group], group)


def estimate(
    design: Design,
    responses: np.ndarray,
    *,
    patterns: Patterns | None = None,
    start: np.ndarray | None = None,
    tolerance: float = tolerances.FINAL,
    max_iterations: int = MAX_ITERATIONS,
    plain_iterations: int | None = None,
) -> Solution:
    """Run EM from one start, by default the design's own. With `max_iterations=1`, the start is only evaluated.

    Groups and weights come with `patterns`, from `pack`.
    """
    patterns = pack(responses, design.classes) if patterns is None else patterns
    if plain_iterations is None:
        plain_iterations = PLAIN_ITERATIONS if start is None else 0
    start = design.start if start is None else start
    with Estimator(design, responses, patterns) as estimator:
        return estimator.solution(estimator.maximise(start, Limits(tolerance, max_iterations, plain_iterations)))


class Estimator:
    """EM for one model and one set of responses, from any number of starts. Leaving its context ends its threads."""

    def __init__(self, design: Design, responses: np.ndarray, patterns: Patterns) -> None:
        if len(patterns.bounds) != design.n_groups + 1:
            raise ValueError("The patterns belong to another design.")
        self.design, self.responses, self.patterns = design, responses, patterns
        self._e_step, self._iterations, model = None, 0, design.arrays
        if is_large(patterns, design.classes) or not isinstance(design.prior_model, LatentTrait | None):
            self._e_step = EStep(Tiles(patterns, responses, design.q), model, Team())
        else:  # iterations take microseconds, so the loop is compiled too
            self._work = workspace(len(patterns.parent), len(patterns.weight), responses.shape[1], design.classes)
            self._search, self._scratch = Search.of_size(len(design.start)), Scratch.of(model)

    def __enter__(self) -> "Estimator":
        return self

    def __exit__(self, *_: object) -> None:
        if self._e_step:
            self._e_step.team.shutdown()

    @property
    def work(self) -> float:
        """That of all its runs so far, in the units of `work_of`. Unlike time, it is the same on any machine."""
        trait = TRAIT_WORK * len(self.design.arrays.quadrature_weights) * len(self.design.profiles)
        if self._e_step:
            return self._e_step.tiles.work + self._iterations * trait
        return self._iterations * (work_of(self.patterns, self.design.classes) + trait)

    def maximise(self, start: np.ndarray, limits: Limits) -> Maximum:
        design = self.design
        if start.shape != design.start.shape:
            raise ValueError("The start belongs to another design.")
        if self._e_step:
            is_sparse = has_active_set(design, len(self.patterns.weight))
            found = (maximise_on_active_set if is_sparse else maximise_in_steps)(design, self._e_step, start, limits)
        else:
            parameters, self._expected = start.copy(), Expectations.empty(design.arrays)
            room = self._work, self._expected, self._search, self._scratch
            found = Maximum(parameters, *run_em(self.patterns, design.arrays, parameters, limits, *room, None))
        self._iterations += found.iterations
        return found

    def solution(self, last: Maximum) -> Solution:
        """That of the maximum which was found `last`."""
        if self._e_step:
            loglik, expected = self._e_step.exactly(last.loglik)
            last = last._replace(loglik=loglik)
        else:
            expected = self._expected
        for function, latent_groups, own in self.design.fixed_blocks:  # constraints hold them only to within rounding
            last.parameters[own], expected.probabilities[latent_groups] = function.start, function.success
        return Solution(self.design, self.responses, self.patterns, *last[:-1], last.ending == CONVERGED, expected)
