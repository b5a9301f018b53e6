"""Marginal maximum likelihood from one start, on checked arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm._kernels.em import Expectations, em_step_from_python, run_em
from studyrunner.cdm._kernels.estep import Workspace
from studyrunner.cdm._kernels.lbfgs import EM_STEP, GRADIENT, PARAMETERS
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.active_set import Maximum, run_em_on_active_set
from studyrunner.cdm.estimation.patterns import Patterns, pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.models.arrays import SMALLEST_ROOT
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.latent_trait import LatentTrait
from studyrunner.cdm.models.structure import Structure

MAX_ITERATIONS = 5000  # a usual fit takes 10 to 200
PLAIN_ITERATIONS = 3  # those that are not accelerated, after a start that knows nothing of the data
NEGLIGIBLE = 1e-12  # a probability of a class or a profile
MANY_CLASSES = 200  # from eight attributes on, most classes are empty at the maximum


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
    def profile_counts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each group, the rows of the profiles that hold anyone, and their expected answers (items, 2, those)."""
        found = []
        for group, probabilities in enumerate(self.profile_probabilities):
            filled = np.flatnonzero(probabilities > NEGLIGIBLE)
            counts = self.expected.counts[group].take(self.design.class_of[filled], axis=2)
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
    if len(patterns.bounds) != design.n_groups + 1 or start.shape != design.start.shape:
        raise ValueError("The patterns or the start belong to another design.")
    limits, structure = (tolerance, max_iterations, plain_iterations), design.prior_model
    if structure and not isinstance(structure, LatentTrait):
        maximum = _run_em_with_structure(patterns, design, structure, start, limits)
    elif not structure and design.classes >= MANY_CLASSES and max_iterations > 1:
        maximum = run_em_on_active_set(patterns, design.arrays, start, *limits)
    else:
        maximum = run_em(patterns, design.arrays, start, *limits, None)
    solution = Solution(design, responses, patterns, *maximum)
    for function, latent_groups, own in design.fixed_blocks:  # constraints hold them only to within rounding
        solution.parameters[own], solution.expected.probabilities[latent_groups] = function.start, function.success
    return solution


def _run_em_with_structure(
    patterns: Patterns, design: Design, structure: Structure, start: np.ndarray, limits: tuple[float, int, int]
) -> Maximum:
    """EM for a structure that is not compiled. The items' steps still are, and the loop is the same."""
    own = slice(design.n_item_parameters, None)

    def step(work: Workspace, expected: Expectations, point: np.ndarray) -> tuple[float, float]:
        """As `em_step`. The rows of a `point` are the parameters, the gradient and the EM step."""
        parameters = point[PARAMETERS, own]
        prior = np.atleast_2d(structure.probabilities(parameters)) + SMALLEST_ROOT**2  # no class is impossible
        expected.prior[:] = design.class_totals(prior)
        loglik, _ = em_step_from_python(patterns, design.arrays, work, expected, point)
        if np.isfinite(loglik):  # otherwise the step was too long, and is shortened
            persons = prior * (expected.persons / expected.prior)[:, design.class_of]
            point[GRADIENT, own] = persons.ravel() @ structure.scores(parameters).reshape(persons.size, -1)
            point[EM_STEP, own] = structure.m_step(parameters, persons) - parameters
        return np.float64(loglik), 0.0  # only free classes have a KKT violation

    with np.errstate(all="ignore"):
        return run_em.py_func(patterns, design.arrays, start, *limits, step)
