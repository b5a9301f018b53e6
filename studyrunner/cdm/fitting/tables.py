"""The tables that describe a fit, as plain columns. `Fit` says what each holds."""

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from studyrunner.cdm.fitting.item_checks import at_bound, backward, falls
from studyrunner.cdm.models.items import LINKS, MODELS, labels, slope
from studyrunner.cdm.results import Columns

if TYPE_CHECKING:
    from studyrunner.cdm.fitting.result import Fit


def items(fit: "Fit") -> Columns:
    (none, every), p = fit.design.end_cells[0].T, fit.solution.expected.p
    falling = backward(fit.solution)
    falling[[fall.item for fall in falls(fit.solution)]] = True
    return {
        "item": fit.data.items,
        "model": fit.design.models,
        "guess": p[none],
        "slip": (1 - p[every]).round(15),  # so that one at its bound is 0.0001, as a guess is
        "guess_se": fit.errors.of_cells[none],
        "slip_se": fit.errors.of_cells[every],
        "falls": falling,
        "at_bound": at_bound(fit.solution),
    }


def probabilities(fit: "Fit") -> Columns:
    curves = fit.design.item_curves
    return {
        "item": np.repeat(fit.data.items, [len(curve.patterns) for curve in curves]),
        "mastered": [label for curve in curves for label in labels(curve.mastered)],
        "probability": fit.calibration.cells,
        "se": fit.errors.of_cells,
    }


def coefficients(fit: "Fit") -> Columns:
    design, size = fit.design, fit.design.n_item_parameters
    estimates, errors = np.empty(size), np.empty(size)
    for (curve, cells, own), blocks in zip(design.batches, fit.errors.cell_covariances, strict=True):
        link, p, solver = MODELS[curve.model].link, fit.solution.expected.p[cells], curve.effects[1]
        slopes = solver / slope(link, p)[:, None]
        unknown = np.isnan(fit.errors.of_cells[cells]) @ (np.abs(solver.T) > 1e-9)
        estimates[own] = LINKS[link](p) @ solver.T
        errors[own] = np.where(unknown, np.nan, np.sqrt(np.abs((slopes @ blocks * slopes).sum(axis=2))))
    pairs = zip(design.item_curves, fit.data.q.tolist(), strict=True)
    terms = [term for curve, row in pairs for term in curve.terms(list(compress(fit.data.attributes, row)))]
    names = np.repeat(fit.data.items, np.diff(design.layout.parameters)[: len(fit.data.items)])
    return {"item": names, "term": terms, "estimate": estimates, "se": errors}


def profiles(fit: "Fit") -> Columns:
    return {"profile": labels(fit.design.profiles), "probability": fit.calibration.shares}


def attributes(fit: "Fit") -> Columns:
    # At the maximum of the likelihood, a rate is the mean of the persons' probabilities. Keep it so with draws too.
    rates = fit.scores.mastery.mean(axis=0) if fit.classifier.draws else fit.calibration.shares @ fit.design.profiles
    columns = {
        "attribute": fit.data.attributes,
        "mastery": rates,
        "accuracy": fit.scores.attribute_accuracy,
        "undecided": fit.scores.undecided,
        "identified": fit.calibration.identified,
    }
    if fit.design.structure == "higher_order":
        columns["intercept"], columns["slope"] = fit.solution.theta[fit.design.n_item_parameters :].reshape(-1, 2).T
    return columns


TABLES = {table.__name__: table for table in (items, probabilities, coefficients, profiles, attributes)}
