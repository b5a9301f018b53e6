"""The standard errors of a fit: which kind suits the sample, and their values for the items and for mastery."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # its submodules load on first use

from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.active_set import EMPTY
from studyrunner.cdm.estimation.bootstrap import resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.influence import Linearisation, is_at_bound
from studyrunner.cdm.estimation.information import covariance, scored_classes
from studyrunner.cdm.estimation.louis import item_blocks
from studyrunner.cdm.estimation.observed import ObservedSandwich
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.replicates import refit_replicates
from studyrunner.cdm.estimation.starts import start_from
from studyrunner.cdm.intervals import Z_95, wilson_interval
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.survey import Survey
from studyrunner.errors import UserError

KINDS = ("observed", "complete", "itemwise", "bootstrap", "sandwich", "replicates")
PERSONS_PER_PARAMETER = 5  # with fewer, a design's errors are too small as they stand
MANY_CLASSES = 200  # from so many on, refits are slow, and the bootstrap takes fewer
UNINFORMED = 0.5  # nothing between 0 and 1 has a larger standard deviation, so such an error says only "unknown"


@dataclass(frozen=True)
class StandardErrors:
    covariances: list[np.ndarray]  # for each of the design's `item_blocks`: (items, latent groups, latent groups)
    of_probabilities: np.ndarray  # (latent groups,): NaN where the data say nothing
    intervals: np.ndarray  # (2, latent groups): the ends of their 95% intervals

    @classmethod
    def of(
        cls, solution: Solution, covariances: list[np.ndarray], intervals: np.ndarray | None = None, df: int = 0
    ) -> "StandardErrors":
        """By default the `intervals` are Wald's, cut at 0 and 1, with Student's t if there are degrees of freedom."""
        errors = np.sqrt(_variances(solution.design, covariances))
        if intervals is None:
            margin = (scipy.special.stdtrit(df, 0.975) if df else Z_95) * errors
            intervals = solution.probabilities + np.array([-margin, margin])
        return cls(covariances, np.where(errors < UNINFORMED, errors, np.nan), intervals.clip(0, 1))


def _variances(design: Design, covariances: list[np.ndarray]) -> np.ndarray:
    """(latent groups,): the diagonals of the items' `covariances`."""
    variances = np.empty(design.n_latent_groups)
    for (_, latent_groups, _), block in zip(design.item_blocks, covariances, strict=True):
        variances[latent_groups] = np.abs(block.diagonal(axis1=1, axis2=2))
    return variances


def check_kind(asked: str | None, survey: Survey | None) -> None:
    """Refuse a kind of errors that the sample's design does not allow."""
    if asked not in (None, *KINDS):
        raise UserError(f"There are no {asked!r} standard errors. Choose {', '.join(KINDS[:-1])} or {KINDS[-1]}.")
    if asked == "replicates" and not (survey and survey.n_replicates):
        raise UserError("Standard errors from replicates need a jackknife or replicate weights. Declare them.")
    if survey and asked not in (None, "sandwich", "replicates"):
        raise UserError(
            f"The {asked} standard errors take the sample for a simple random one, but it has {survey.describe()}. "
            "Leave that choice out, and the errors will follow the design."
        )


def has_few_persons(solution: Solution) -> bool:
    """Whether the sample is too small for a design's errors, which have no adjustment of their own for that."""
    design, filled = solution.design, np.count_nonzero(solution.expected.persons > EMPTY)
    parameters = design.n_parameters if design.prior_model else design.n_item_parameters + filled - design.n_groups
    return bool(len(solution.responses) < PERSONS_PER_PARAMETER * parameters)


def kind_of_errors(solution: Solution, asked: str | None, survey: Survey | None = None) -> str:
    """By default the design's, or else `observed`. Where `complete` errors do not exist, they are bootstrapped."""
    if survey:
        return asked or ("replicates" if survey.n_replicates else "sandwich")
    kind, design = asked or "observed", solution.design
    if kind == "complete" and not design.prior_model:
        return "bootstrap" if any(scored_classes(solution, g) is None for g in range(design.n_groups)) else kind
    return kind


def variance_at_bound(count: np.ndarray) -> np.ndarray:
    """That of Agresti and Coull (1998) for no successes in so many trials. An estimate at its bound does not vary."""
    return 2 * (count + 2) / (count + 4) ** 3


def _variances_if_held(solution: Solution, survey: Survey) -> np.ndarray:
    """(latent groups,): `variance_at_bound` for each estimate that is at one, and 0 for the others."""
    answers = solution.expected.answers[: solution.design.n_latent_groups].sum(axis=1) / np.mean(survey.weight**2)
    variances = is_at_bound(solution.probabilities) * variance_at_bound(answers)
    for _, latent_groups, _ in solution.design.fixed_blocks:
        variances[latent_groups] = 0
    return variances


def with_population(solution: Solution, persons: np.ndarray | None = None) -> np.ndarray:
    """(rows, profiles): each group's profile probabilities and, if there are several, those of all its `persons`."""
    each = solution.profile_probabilities
    persons = solution.expected.persons.sum(axis=1) if persons is None else persons
    return each if len(each) == 1 else np.vstack([each, persons @ each / persons.sum()])


@dataclass(frozen=True, repr=False)
class Variation(ABC):
    """How a solution's estimates would vary from sample to sample."""

    solution: Solution

    @cached_property
    def observed(self) -> "Observed":
        """The `observed` kind for the same solution. In a small sample it sets a floor to the other kinds."""
        return Observed(self.solution, ObservedSandwich(self.solution))

    @abstractmethod
    def of_items(self) -> StandardErrors:
        """The errors of the success probabilities."""

    @abstractmethod
    def of_means(self, features: np.ndarray) -> np.ndarray:
        """(rows, features, rows, features): the covariance of `with_population` × `features` (profiles, features)."""


@dataclass(frozen=True, repr=False)
class Resampled(Variation):
    """From refits or draws. Each row is one's deviation, scaled so that the sum of their squares is the variance."""

    success: np.ndarray  # (refits, latent groups)
    profiles: np.ndarray  # (refits, rows, profiles)
    survey: Survey | None = None  # if these are its replicates

    def of_items(self) -> StandardErrors:
        changes, blocks = self.success.T, self.solution.design.item_blocks
        covariances = [changes[own] @ changes[own].mT for _, own, _ in blocks]
        if not self.survey:
            return StandardErrors.of(self.solution, covariances)
        # No replicate may move an estimate off its bound. Its error is then 0 by definition, but its interval is not.
        if_held = _variances_if_held(self.solution, self.survey)
        wider = [
            block + if_held[own, None] * np.eye(own.shape[1])
            for block, (_, own, _) in zip(covariances, blocks, strict=True)
        ]
        intervals = StandardErrors.of(self.solution, wider, df=self.survey.df).intervals
        return StandardErrors.of(self.solution, covariances, intervals)

    def of_means(self, features: np.ndarray) -> np.ndarray:
        changes = self.profiles @ features
        return np.tensordot(changes, changes, (0, 0))


@dataclass(frozen=True, repr=False)
class Linearised(Variation):
    """From the persons' scores. The `kind` is that of the items' errors; mastery always has the `survey`'s sandwich.

    On real answers, the outer product of the scores understates the error of a rate of mastery by a quarter or more
    (docs/surveys.md), since no model fits them exactly.
    """

    kind: str
    survey: Survey

    @cached_property
    def linear(self) -> Linearisation:
        return Linearisation(self.solution)

    def of_items(self) -> StandardErrors:
        solution, design = self.solution, self.solution.design
        if self.kind != "sandwich":
            return delta_method(solution, covariance(solution, self.kind))
        if_held = _variances_if_held(solution, self.survey)
        # Where the likelihood is flat, the scores vanish too, and the sandwich alone would claim precision.
        matrices = (
            (own, matrix + np.diag(np.where(np.abs(variances) >= UNINFORMED**2, 1, if_held[own])))
            for own, matrix, variances in self.linear.of_probabilities(self.survey)
        )
        blocks = item_blocks(design, matrices)
        return StandardErrors.of(solution, blocks, df=self.survey.df)

    def of_means(self, features: np.ndarray) -> np.ndarray:
        gradient, persons = self.linear.gradient_of_means(features), self.solution.expected.persons.sum(axis=1)
        offsets = np.zeros((len(persons), len(persons) + (len(persons) > 1), features.shape[1]))
        if len(persons) > 1:  # the whole population's mean also moves with the groups' shares of it
            gradient = np.vstack([gradient, np.tensordot(persons / persons.sum(), gradient, 1)[None]])
            means = with_population(self.solution) @ features
            offsets[:, -1] = (means[:-1] - means[-1]) / persons.sum()
        shape = gradient.shape[:2]
        flat = gradient.reshape(-1, gradient.shape[2])
        return self.linear.sandwich(flat, self.survey, offsets.reshape(len(persons), -1)).reshape(shape * 2)


@dataclass(frozen=True, repr=False)
class Observed(Variation):
    """From the observed information, with the adjustments for small samples that `observed` describes."""

    sandwich: ObservedSandwich

    @property
    def observed(self) -> "Observed":
        return self

    def of_items(self, design_effect: np.ndarray | float = 1, df: int = 0) -> StandardErrors:
        """Each probability is treated as a proportion p among its effective number n of answers.

        Its interval is Wilson's. Its error is the root mean square distance from p to the truth under a uniform prior,
        which tends to √(p (1 − p) / n), but is about 1.4 / n at a bound, where that would be 0. A sampling design
        divides n by its `design_effect`, and for the interval reduces it by Student's t on `df` degrees of freedom.
        """
        design, p, covariances = self.solution.design, self.solution.probabilities, self.sandwich.of_items()
        variances = _variances(design, covariances)
        n = self.sandwich.effective_answers(variances) / design_effect
        mean = p + (1 - 2 * p) / (n + 2)
        scale = np.sqrt((mean * (1 - mean) / (n + 3) + (mean - p) ** 2) / np.where(variances > 0, variances, 1))
        for (_, latent_groups, _), block in zip(design.item_blocks, covariances, strict=True):
            block *= scale[latent_groups, None] * scale[latent_groups[:, None]]
        trials = n * (Z_95 / scipy.special.stdtrit(df, 0.975)) ** 2 if df else n
        return StandardErrors.of(self.solution, covariances, np.array(wilson_interval(p, trials)))

    def of_means(self, features: np.ndarray) -> np.ndarray:
        within, persons = self.sandwich.of_means(features), self.solution.expected.persons.sum(axis=1)
        if len(persons) == 1:
            return within
        shares, means = persons / persons.sum(), with_population(self.solution) @ features
        within = np.concatenate([within, np.tensordot(shares, within, 1)[None]])
        result = np.concatenate([within, np.tensordot(within, shares, (2, 0))[:, :, None]], axis=2)
        gaps = means[:-1] - means[-1]  # the whole population's mean also moves with the groups' shares of it
        result[-1, :, -1] += gaps.T * shares @ gaps / persons.sum()
        return result


def at_least_observed(variation: Variation, errors: StandardErrors, survey: Survey | None) -> StandardErrors:
    """The `observed` errors, with the design effects that a design's `errors` show (Korn and Graubard, 1998).

    In a small sample those errors are too small, as they lack the adjustments. So no design effect is taken to be less
    than that of the weights alone (Kish, 1965), which is at least 1.
    """
    observed, solution = variation.observed, variation.solution
    survey = survey or Survey(np.ones(len(solution.responses)))
    own, simple = (_variances(solution.design, each.covariances) for each in (errors, observed.of_items()))
    return observed.of_items(np.maximum(own / np.where(simple > 0, simple, 1), np.mean(survey.weight**2)), survey.df)


def variation(solution: Solution, kind: str, seed: int = 0, survey: Survey | None = None) -> Variation:
    """Of one of the `KINDS`. The `survey` is in the order of `solution.responses`."""
    if kind == "observed":
        return Observed(solution, ObservedSandwich(solution))
    survey = survey or Survey(np.ones(len(solution.responses)))
    if kind == "bootstrap":
        return _bootstrapped(solution, seed)
    return _replicated(solution, survey) if kind == "replicates" else Linearised(solution, kind, survey)


def standard_errors(solution: Solution, kind: str, seed: int = 0, survey: Survey | None = None) -> StandardErrors:
    """The items' part of `variation`."""
    return variation(solution, kind, seed, survey).of_items()


def delta_method(solution: Solution, of_parameters: np.ndarray) -> StandardErrors:
    """Cov(P) = ∂P/∂δ Cov(δ) ∂P/∂δ', from the covariance of the item parameters."""
    blocks = []
    for function, latent_groups, own in solution.design.item_blocks:
        derivatives = function.derivatives(solution.probabilities[latent_groups])
        blocks.append(derivatives @ of_parameters[own[:, :, None], own[:, None]] @ derivatives.mT)
    return StandardErrors.of(solution, blocks)


def _replicated(solution: Solution, survey: Survey) -> Resampled:
    """The changes in the estimates under each replicate's weights."""
    centre, scale = with_population(solution), np.sqrt(survey.variance_factor)
    success, profiles = (np.empty((survey.n_replicates, *own.shape)) for own in (solution.probabilities, centre))

    def keep(number: int, found: Solution) -> None:
        success[number] = scale * (found.probabilities - solution.probabilities)
        profiles[number] = scale * (with_population(found) - centre)

    refit_replicates(solution, survey, keep)
    return Resampled(solution, success, profiles, survey)


def _bootstrapped(solution: Solution, seed: int) -> Resampled:
    """The estimates from each resample, less the probabilities that generated it.

    The estimates are first moved in from the bounds, where resamples would not vary: each latent group gains two right
    and two wrong answers (Agresti and Coull, 1998), and a twentieth of the persons are spread over the classes.
    """
    design, answers = solution.design, solution.expected.answers
    prior = solution.profile_probabilities + 0.05 / (design.classes * design.class_sizes[design.class_of])
    start = start_from(design, (answers[:, 1] + 2) / (answers.sum(axis=1) + 4), prior)
    if design.prior_model:
        start[design.n_item_parameters :] = solution.structure_parameters
    truth = estimate(design, solution.responses, patterns=solution.patterns, start=start, max_iterations=1)
    count, centre = 100 if design.classes < MANY_CLASSES else 40, with_population(truth)
    success, profiles = np.empty((count, design.n_latent_groups)), np.empty((count, *centre.shape))
    sizes = np.add.reduceat(solution.patterns.weight, solution.patterns.bounds[:-1]).round().astype(np.intp)
    persons = np.random.default_rng([seed, 1]).multinomial(sizes.sum(), sizes / sizes.sum(), count)

    def refit(number: int, responses: np.ndarray) -> None:
        patterns = pack(responses, design.classes, sizes)
        found = estimate(design, responses, patterns=patterns, start=start, tolerance=tolerances.SEARCH)
        success[number] = found.probabilities - truth.probabilities
        profiles[number] = with_population(found, persons[number]) - centre

    resample(truth, refit, count, np.random.default_rng(seed))
    return Resampled(solution, success / np.sqrt(count), profiles / np.sqrt(count))
