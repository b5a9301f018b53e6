"""Models side by side: information criteria, and likelihood-ratio tests where one lies inside another."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from studyrunner.cdm.compiled.draws import mixed, respond
from studyrunner.cdm.design import Design
from studyrunner.cdm.estimation import Solution, estimate, start_from
from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.parallel import Progress, cores, drive
from studyrunner.cdm.results import Columns, chi_square_p, frame
from studyrunner.cdm.simulation import by_class
from studyrunner.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

LEAST_PERSONS = 100  # in every cell, for χ²
GENERALITY = {"independent": 0, "higher_order": 1, "free": 2}


@dataclass(frozen=True)
class Comparison:
    table: Columns
    notes: tuple[str, ...]

    def columns(self) -> Columns:
        return self.table

    def to_frame(self) -> "pd.DataFrame":
        return frame(self.table)


def compare_models(*fits: Fit, resamples: int = 199, rng: Any = None, progress: Progress | None = None) -> Comparison:
    """AIC and BIC of fits to the same responses, and a test of each against the one with the most parameters.

    The p-value is from χ² where that holds. Where it does not (see `regular`), it is from a parametric bootstrap.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) and fit.estimator == "em" for fit in fits):
        raise UserError("A comparison takes two or more fits by EM.")
    if not all(np.array_equal(fit.data.responses, fits[0].data.responses) for fit in fits):
        raise UserError("Likelihoods can be compared only on the same responses. Fit each model to the same data.")
    if resamples < 1:
        raise UserError("The number of resamples must be at least 1.")
    full = max(fits, key=lambda fit: (fit.n_parameters, not fit.design.monotone))
    rng = np.random.default_rng(rng)
    notes, rows = list(full.data.notes), []
    for fit in fits:
        name, statistic, df, p_value = label(fit.design, fit.model), np.nan, np.nan, np.nan
        if fit is not full and nested(fit.design, full.design) and nested(full.design, fit.design):
            notes.append(f"With this Q-matrix, {name} and {label(full.design, full.model)} are the same model.")
        elif fit is not full and not nested(fit.design, full.design):
            notes.append(f"{name} is no special case of {label(full.design, full.model)}: judge it by AIC or BIC.")
        elif fit is not full:
            statistic, df = (
                2 * (max(full.loglik, widened(fit.solution, full.design).loglik) - fit.loglik),
                full.n_parameters - fit.n_parameters,
            )
            if regular(fit, full):
                p_value = float(chi_square_p(np.array(statistic), df))
            else:
                p_value = _bootstrap(fit, full.design, resamples, rng, progress)
                notes.append(f"χ² does not hold for {name} here, so its p-value is from {resamples:,} resamples.")
        rows.append((name, fit.loglik, fit.n_parameters, fit.aic, fit.bic, statistic, df, p_value))
    names = "model", "loglik", "n_parameters", "aic", "bic", "statistic", "df", "p_value"
    return Comparison(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)), tuple(notes))


def label(design: Design, model: str) -> str:
    extras = {"monotone": design.monotone, "hierarchy": design.hierarchy, design.structure: design.structure != "free"}
    return ", ".join([model, *(name for name, present in extras.items() if present)])


def _shared_cells(small: Design, large: Design) -> tuple[np.ndarray, np.ndarray]:
    """For each of the small model's profiles, its place among the large one's, or −1; and both models' cells there."""
    place_values = 1 << np.arange(small.profiles.shape[1])[::-1]
    places = np.full(2 * place_values[0], -1)
    places[large.profiles @ place_values] = np.arange(len(large.profiles))
    places = places[small.profiles @ place_values]
    return places, np.array([small.layout.cell[0, small.class_of], large.layout.cell[0, large.class_of[places]]])


def nested(small: Design, large: Design) -> bool:
    """Whether the large model can give every distribution that the small one can."""
    if small.q.shape != large.q.shape or GENERALITY[small.structure] > GENERALITY[large.structure]:
        return False
    places, (own, other) = _shared_cells(small, large)
    if places.min() < 0 or (large.monotone and not small.monotone):
        return False
    cells = np.zeros(large.layout.cells[-1], dtype=np.intp)
    cells[other] = own
    pairs = zip(small.item_curves, large.item_curves, strict=True)
    fits = all(len(b.start) == len(b.patterns) or a.model == b.model or a.size == 1 for a, b in pairs)
    return fits and bool((cells[other] == own).all())


def widened(solution: Solution, large: Design, tolerance: float = 1e-3) -> Solution:
    """The large model, climbed from the small one's estimates."""
    places, (own, other) = _shared_cells(solution.design, large)
    cells = np.concatenate([curve.mastered.mean(axis=1) * 0.6 + 0.2 for curve in large.item_curves])
    cells[other] = solution.expected.p[own]
    prior = np.full(len(large.profiles), 1e-3 / len(large.profiles))
    prior[places] += solution.profile_probabilities[0]
    start = start_from(large, cells, prior)
    return estimate(large, solution.responses, patterns=solution.patterns, start=start, tolerance=tolerance)


def regular(small: Fit, large: Fit) -> bool:
    """Whether χ² serves: no constraint on a boundary, the same classes in both, and enough persons in every cell."""
    a, b = small.design, large.design
    same = (
        a.hierarchy == b.hierarchy and a.classes == b.classes and (a.structure == b.structure or b.structure == "free")
    )
    held = large.solution.expected.answers[: b.layout.cells[len(b.item_curves)]].sum(axis=1).min()
    if a.structure != b.structure:
        held = min(held, small.solution.expected.prior.min() * small.n_persons)
    return same and not (a.monotone or b.monotone) and held >= LEAST_PERSONS


def _bootstrap(fit: Fit, large: Design, resamples: int, rng: np.random.Generator, progress: Progress | None) -> float:
    solution, key, numbers = fit.solution, int(rng.integers(2**63)), itertools.count()
    observed, table = widened(solution, large).loglik - fit.loglik, by_class(solution.success[0])
    exceeded = np.zeros(resamples, dtype=bool)

    def run() -> Iterator[int]:
        responses = solution.responses.copy()
        while (number := next(numbers)) < resamples:
            classes = np.random.default_rng([key, number]).choice(
                len(table), len(responses), p=solution.expected.prior[0]
            )
            respond(mixed(key, number), table, classes, responses)
            refit = estimate(fit.design, responses, start=solution.theta, tolerance=1e-3)
            exceeded[number] = widened(refit, large).loglik - refit.loglik >= observed - 1e-3
            yield 1

    drive([run() for _ in range(cores())], resamples, None, progress)
    return (exceeded.sum() + 1) / (resamples + 1)
