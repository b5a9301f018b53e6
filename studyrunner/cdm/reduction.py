"""Whether an item needs all of G-DINA: the Wald test of de la Torre and Lee (2013)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.covariance import invert
from studyrunner.cdm.design import design
from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.models import LINKS, MODELS, item_curve, model_named, slope
from studyrunner.cdm.results import ALPHA, Columns, ItemTests, chi_square_p
from studyrunner.cdm.starts import best_of
from studyrunner.errors import UserError

LEAST_PERSONS = 5  # a pattern with fewer is left out of the test
REDUCED = tuple(name for name, model in MODELS.items() if model.gate or model.additive)


@dataclass(frozen=True)
class Reduction(ItemTests):
    suggested: dict[str, str]  # for every item, a model: `cdm.fit` takes this as it is


def reduce_items(fit: Fit, models: Sequence[str] = REDUCED) -> Reduction:
    """Test each reduced model against G-DINA, on every item with two attributes or more.

    The suggested model is the one with the largest p-value among those not rejected at 0.05 that have the fewest
    parameters, or else G-DINA. A fit of any other model is first refitted as G-DINA.
    """
    models = [models] if isinstance(models, str) else list(models)
    if not models or not set(models) <= set(REDUCED):
        raise UserError(f"The reduced models are {', '.join(REDUCED)}. Choose from those.")
    plan, data = fit.design, fit.data
    if plan.monotone or any(curve.model in REDUCED for curve in plan.item_curves):
        plan = design(data.q, "gdina", structure=plan.structure, hierarchy=plan.hierarchy)
        fit = Fit(data, best_of(plan, data.responses, None, 0)[0])
    tested = np.flatnonzero(data.q.sum(axis=1) > 1)
    methods: dict[str, Columns] = {}
    for name in models:
        statistic, df = np.array([_wald(fit, item, name) for item in tested]).reshape(-1, 2).T
        methods[name] = {"statistic": statistic, "df": df, "p_value": chi_square_p(statistic, df)}
    suggested = dict.fromkeys(data.items, "gdina")
    for row, item in enumerate(tested):
        kept = [name for name in models if methods[name]["p_value"][row] >= ALPHA]
        if kept:
            suggested[data.items[item]] = max(kept, key=lambda n: (methods[n]["df"][row], methods[n]["p_value"][row]))
    notes = list(fit.notes)
    if not len(tested):
        notes.append("Every item has one attribute, and on such items all models are the same.")
    elif any((columns["df"] == 0).any() for columns in methods.values()):
        notes.append("Where there is no p-value, the patterns that persons hold cannot tell the model from G-DINA.")
    return Reduction([data.items[item] for item in tested], methods, tuple(notes), suggested)


def _wald(fit: Fit, item: int, name: str) -> tuple[float, int]:
    """The distance from an item's probabilities to the nearest that the model allows, and its degrees of freedom."""
    curve, link, cells = fit.design.item_curves[item], model_named(name).link, fit.design.cells(item)
    reduced = item_curve(name, curve.size)
    held = fit.solution.expected.answers[cells].sum(axis=1) >= LEAST_PERSONS
    matrix = reduced.design[reduced.cell[curve.patterns[held]]]
    basis, values, _ = np.linalg.svd(matrix)
    contrasts = basis[:, np.count_nonzero(values > 1e-9) :].T
    if not len(contrasts):
        return 0.0, 0
    own, p = fit.design.parameters(item), fit.solution.expected.p[cells][held]
    gaps, slopes = contrasts @ LINKS[link](p), contrasts / slope(link, p)
    return float(gaps @ invert(slopes @ fit.covariance[own, own][np.ix_(held, held)] @ slopes.T) @ gaps), len(contrasts)
