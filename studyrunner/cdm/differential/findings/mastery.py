"""The share of each group that masters each attribute, from one fit in which the groups share the fair items."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from studyrunner.cdm.data import MISSING
from studyrunner.cdm.differential.propensity.covariates import LEAST_DF
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.differential.sampling import Sampling
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.standard_errors import Variation, kind_of_errors, variation
from studyrunner.cdm.estimation.starts import best_of_starts, start_like
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.intervals import Z_95, wilson_interval
from studyrunner.cdm.models.design import MAX_TABLE, make_design
from studyrunner.cdm.results import ALPHA, Columns
from studyrunner.cdm.survey import Survey

MOST_PARAMETERS = 2048  # of the items, in a design's sandwich, each of whose matrices then takes 32 MiB
RESAMPLES = 50  # past that. B refits give a standard error to within 1 / √(2B) of itself, so a tenth
FAY = 0.9  # weights change by a tenth, so that a refit is quick and its change is nearly the sandwich's linear one


def mastery_by_group(sample: Sample, rows: np.ndarray, separate: np.ndarray) -> Columns:
    """Each group's rates, with 95% intervals. Groups have their own `rows` and, on `separate` items, own parameters.

    Standard errors are those that `fit` gives groups, and so include the error in the item parameters. The interval is
    Wilson's, for the number of perfectly classified persons who would give that error. That number is at most the
    group's size times the reliability of mastery, which keeps an interval open at an estimate of 0 or 1.

    The interval is widened by Student's t, as by Korn and Graubard (1998). Under a design the degrees of freedom are
    the design's, and a group's size is Kish's effective one. Otherwise they are n² / N, where a group of N persons
    counts as n. That is a rule of thumb: an error is itself uncertain where the items lose much of the information.
    docs/dif.md has the coverage.
    """
    data, pooled, sizes = sample.data, sample.pooled, sample.sizes
    design = sample.joint_design(separate, rows)
    start = start_like(design, [pooled] * len(sizes))
    solution = best_of_starts(design, sample.responses, None, 0, patterns=sample.patterns, first=start)[0]
    variance = np.abs(np.einsum("gkgk->gk", _variation(sample, solution).of_means(design.profiles))[: len(sizes)])
    if survey := sample.survey:
        sampling = Sampling.of(survey)
        df = np.array([[sampling.effective_df(sample.group == g)] for g in range(len(sizes))])
        variance *= _widening(df)
        if not survey.n_replicates:  # the sandwich centres all clusters, but the C of one group have lost 1 / C
            variance *= (1 + 1 / df.clip(1)) * (1 - 1 / sampling.units)
        sizes = np.bincount(sample.group, survey.weight) ** 2 / np.bincount(sample.group, survey.weight**2)
        sizes *= df[:, 0] >= LEAST_DF  # one or two clusters say nothing of the error, so the interval is from 0 to 1
    rates = _rates(solution).clip(0, 1)
    effective = rates * (1 - rates) / (variance + 1e-12)
    most = sizes[:, None] * _reliability(pooled)
    is_inside = sizes[:, None] * np.minimum(rates, 1 - rates) >= 1
    effective = np.where(is_inside, np.minimum(effective, most), most) + 1e-9
    if not survey:
        effective /= _widening(effective**2 / sizes[:, None])
    lower, upper = wilson_interval(rates, effective)

    took = sample.answers > 0
    is_shared = took & (took.sum(axis=0) > 1) & ~separate
    is_measured = (is_shared[:, :, None] & rows).any(axis=1)  # or nothing ties the group's scale to the others'
    group, attribute = np.meshgrid(data.groups, data.attributes, indexing="ij")
    mastery, lower, upper = np.where(is_measured, [rates, lower, upper], np.nan).clip(0, 1).reshape(3, -1)
    fitted = pooled.design, pooled.probabilities, pooled.profile_probabilities[0]
    identified = np.tile(Calibration(data.items, data.attributes, *fitted).identified, len(rates))
    columns = {"group": group.ravel(), "attribute": attribute.ravel(), "mastery": mastery}
    return columns | {"lower": lower, "upper": upper, "identified": identified}


def _widening(df: np.ndarray) -> np.ndarray:
    """The factor on a variance that turns a normal interval into Student's."""
    return (stdtrit(df.clip(1), ALPHA / 2) / Z_95) ** 2


def _variation(sample: Sample, solution: Solution) -> Variation:
    """That of `fit`, in a form whose memory stays in proportion to the answers.

    The observed information needs a column for each response function, which would be too many where many groups have
    their own parameters. Those get the sandwich. In a long test the sandwich in turn is too large, and gives way to
    replicates of Fay's kind, in which each cluster's weight goes up or down at random.
    """
    design, (persons, items) = solution.design, solution.responses.shape
    if not sample.survey and len(design.item_functions) <= min(2 * items, MAX_TABLE // len(design.profiles)):
        return variation(_with_shared_items(sample, solution), "observed")
    survey = sample.survey or Survey(np.ones(persons))
    if not survey.n_replicates and design.n_item_parameters > MOST_PARAMETERS:
        sampling = Sampling.of(survey)
        signs = np.random.default_rng(sample.rng).choice([-1, 1], (RESAMPLES, sampling.units)) @ sampling.contrasts
        factors = 1 + (1 - FAY) * np.sqrt(sampling.units / (sampling.units - 1)) * signs
        survey = replace(survey, replicates=(factors * survey.weight).T, fay=FAY)
    return variation(solution, kind_of_errors(solution, None, survey), survey=survey)


def _with_shared_items(sample: Sample, solution: Solution) -> Solution:
    """The same fit, in which each group's own version of an item is a further item that the others were not given."""
    design = solution.design
    if len(design.item_functions) == solution.responses.shape[1]:
        return solution
    responses = np.full((len(solution.responses), len(design.item_functions)), MISSING, np.int8)
    for group, columns in enumerate(design.function_of):
        responses[np.ix_(sample.group == group, columns)] = sample.by_group[group]
    q = np.empty((responses.shape[1], design.q.shape[-1]), bool)
    q[design.function_of] = design.q
    shared = make_design(q, design.models, hierarchy=design.hierarchy, groups=design.n_groups)
    patterns = pack(responses, shared.classes, sample.sizes)
    return estimate(shared, responses, patterns=patterns, start=solution.parameters, max_iterations=1)


def _rates(solution: Solution) -> np.ndarray:
    """(groups, attributes)"""
    return solution.profile_probabilities @ solution.design.profiles


def _reliability(solution: Solution) -> np.ndarray:
    """(attributes,): the variance of persons' posterior mastery, as a share of that of mastery itself."""
    by_class, weight = solution.design.masters(solution.within_class[0]), solution.patterns.weight
    rates = _rates(solution)[0]
    squares = sum(weight[rows] @ (posterior @ by_class - rates) ** 2 for rows, posterior in solution.posterior_tiles())
    return squares / weight.sum() / (rates * (1 - rates) + 1e-9)
