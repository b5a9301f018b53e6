"""The share of each group that masters each attribute, from one fit in which the groups share the fair items."""

import numpy as np

from studyrunner.cdm.data import MISSING
from studyrunner.cdm.differential.model_based.long_tests import is_long
from studyrunner.cdm.differential.propensity.covariates import LEAST_DF
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.differential.sampling import Sampling
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.standard_errors import kind_of_errors, variation
from studyrunner.cdm.estimation.starts import best_of_starts, start_like
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.mastery import Mastery, rate_interval
from studyrunner.cdm.models.design import MAX_TABLE, make_design
from studyrunner.cdm.results import Columns


def mastery_by_group(sample: Sample, rows: np.ndarray, separate: np.ndarray) -> Columns:
    """Each group's rates, with 95% intervals. Groups have their own `rows` and, on `separate` items, own parameters."""
    data, pooled, groups = sample.data, sample.pooled, len(sample.sizes)
    design = sample.joint_design(separate, rows)
    start = start_like(design, [pooled] * groups)
    solution = best_of_starts(design, sample.responses, None, 0, patterns=sample.patterns, first=start)[0]
    fitted = pooled.design, pooled.probabilities, pooled.profile_probabilities[0]
    identified = Calibration(data.items, data.attributes, *fitted).identified
    rates, ends = solution.profile_probabilities @ design.profiles, _intervals(sample, solution, identified)

    took = sample.answers > 0
    is_shared = took & (took.sum(axis=0) > 1) & ~separate
    is_measured = (is_shared[:, :, None] & rows).any(axis=1)  # or nothing ties the group's scale to the others'
    group, attribute = np.meshgrid(data.groups, data.attributes, indexing="ij")
    mastery, lower, upper = np.where(is_measured, [rates, *ends], np.nan).clip(0, 1).reshape(3, -1)
    columns = {"group": group.ravel(), "attribute": attribute.ravel(), "mastery": mastery}
    return columns | {"lower": lower, "upper": upper, "identified": np.tile(identified, groups)}


def _intervals(sample: Sample, solution: Solution, identified: np.ndarray) -> np.ndarray:
    """(2, groups, attributes): those that `fit` gives groups, which include the error in the item parameters.

    The observed information needs a column for each response function, which would be too many where many groups have
    their own parameters. Those get the sandwich, without the widening for poor items. A long test does not need that
    widening, and it is not defined for an attribute that is not `identified`.
    """
    design, survey, groups = solution.design, sample.survey, len(sample.sizes)
    has_room = len(design.item_functions) <= min(2 * len(sample.data.items), MAX_TABLE // len(design.profiles))
    kind = kind_of_errors(solution, None if has_room or survey else "sandwich", survey)
    varied = variation(_with_shared_items(sample, solution) if has_room else solution, kind, survey=survey)
    df = sample.sizes[:, None] - 1.0
    if survey:
        sampling = Sampling.of(survey)
        df = np.array([[sampling.effective_df(sample.group == g)] for g in range(groups)])
    plain = Mastery(varied, np.ones_like(identified))
    ends = rate_interval(plain.rates[:groups], plain.errors[:groups] ** 2, df.clip(1))
    if has_room and not is_long(design):
        widened = Mastery(varied, identified).intervals(df.clip(1))
        ends = {end: np.where(identified, widened[end], ends[end]) for end in ends}
    # One or two clusters say nothing of the error.
    return np.array([np.where(df < LEAST_DF, 0, ends["lower"]), np.where(df < LEAST_DF, 1, ends["upper"])])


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
    patterns = pack(responses, shared.classes, sample.sizes, weights=sample.survey.weight if sample.survey else None)
    return estimate(shared, responses, patterns=patterns, start=solution.parameters, max_iterations=1)
