"""The tables that describe a fit, as plain columns. `Fit` says what each holds."""

from itertools import compress

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.standard_errors import StandardErrors
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.item_checks import at_bound, has_fall, is_reversed
from studyrunner.cdm.fitting.mastery import Mastery
from studyrunner.cdm.fitting.scoring import Scores
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import labels
from studyrunner.cdm.models.response_functions import apply_link, link_slope
from studyrunner.cdm.results import Columns


def item_names(data: Data, rows: np.ndarray | int = 1) -> Columns:
    """The column `item` and, with partial credit, `step`. Each item or step has so many `rows`."""
    if data.steps is None:
        return {"item": np.repeat(data.items, rows)}
    return {"item": np.array(data.steps.items)[data.steps.item].repeat(rows), "step": data.steps.number.repeat(rows)}


def attribute_names(data: Data) -> Columns:
    """The column `attribute` and, with levels, `level`. Such a row is about reaching that level or a higher one."""
    if data.levels is None:
        return {"attribute": data.attributes}
    return {"attribute": np.array(data.levels.attributes)[data.levels.attribute], "level": data.levels.level}


def crossed(outer: Columns, inner: Columns, values: Columns) -> Columns:
    """A row for each pair of a row of `outer` and one of `inner`, with `values` of the shape (outer, inner)."""
    count, size = next(iter(values.values())).shape
    return {
        **{name: np.repeat(column, size) for name, column in outer.items()},
        **{name: np.tile(column, count) for name, column in inner.items()},
        **{name: column.ravel() for name, column in values.items()},
    }


def items(data: Data, solution: Solution, errors: StandardErrors) -> Columns:
    (none, every), p = solution.design.guess_slip_groups[0].T, solution.probabilities
    lower, upper = errors.intervals
    return {
        **item_names(data),
        "model": solution.design.models,
        "guess": p[none],
        "slip": (1 - p[every]).round(15),  # so that one at its bound is 0.0001, as a guess is
        "guess_se": errors.of_probabilities[none],
        "slip_se": errors.of_probabilities[every],
        "falls": is_reversed(solution) | has_fall(solution),
        "at_bound": at_bound(solution),
        "guess_lower": lower[none],
        "guess_upper": upper[none],
        "slip_lower": 1 - upper[every],
        "slip_upper": 1 - lower[every],
    }


def probabilities(data: Data, solution: Solution, errors: StandardErrors) -> Columns:
    functions = solution.design.item_functions
    return {
        **item_names(data, np.array([len(function.mastered) for function in functions])),
        "mastered": [label for function in functions for label in labels(function.mastered)],
        "probability": solution.probabilities,
        "se": errors.of_probabilities,
        "lower": errors.intervals[0],
        "upper": errors.intervals[1],
    }


def coefficients(data: Data, solution: Solution, errors: StandardErrors) -> Columns:
    """An item's coefficients are A link(P), with A its `coefficient_matrix`. Their errors are by the delta method."""
    design = solution.design
    estimates, se = np.empty((2, design.n_item_parameters))
    for (function, latent_groups, own), covariance in zip(design.item_blocks, errors.covariances, strict=True):
        link, p, matrix = (
            MODELS[function.model].link,
            solution.probabilities[latent_groups],
            function.coefficient_matrix,
        )
        derivatives = matrix / link_slope(link, p)[:, None]
        is_unknown = np.isnan(errors.of_probabilities[latent_groups]) @ (np.abs(matrix.T) > 1e-9)
        estimates[own] = apply_link(link, p) @ matrix.T
        se[own] = np.where(is_unknown, np.nan, np.sqrt(np.abs((derivatives @ covariance * derivatives).sum(axis=2))))
    pairs = zip(design.item_functions, data.q.tolist(), strict=True)
    terms = [term for function, row in pairs for term in function.coefficient_names([*compress(data.attributes, row)])]
    return {**item_names(data, design.parameter_counts[0]), "term": terms, "estimate": estimates, "se": se}


def profiles(model: Calibration) -> Columns:
    return {"profile": model.profile_labels(model.design.profiles), "probability": model.profile_probabilities}


def correlations(data: Data, mastery: Mastery) -> tuple[Columns, Columns]:
    """The names of the pairs of attributes, and their values (rows, pairs). Levels of one attribute are no pair."""
    owner = data.levels.attribute if data.levels else np.arange(len(data.attributes))
    first, second = np.nonzero(owner[:, None] < owner)
    names = np.array(data.attributes)
    return {"attribute": names[first], "other": names[second]}, mastery.correlations(first, second)


def attributes(
    data: Data, solution: Solution, model: Calibration, scores: Scores, rates: np.ndarray, errors: np.ndarray
) -> Columns:
    structure = model.design.prior_model
    return {
        **attribute_names(data),
        "mastery": rates,
        "mastery_se": errors,
        "accuracy": scores.attribute_accuracy,
        "undecided": scores.undecided,
        "identified": model.identified,
        **(structure.attribute_columns(solution.structure_parameters) if structure else {}),
    }
