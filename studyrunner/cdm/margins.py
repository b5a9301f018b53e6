"""Fit of the whole model to the items' single and paired margins: M2, RMSEA2 and SRMSR."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from studyrunner.cdm.covariance import cell_slopes, structure_scores
from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.results import Columns, chi_square_p, frame

if TYPE_CHECKING:
    import pandas as pd

LEAST_PERSONS = 20  # who answered a margin's items
MAX_MARGINS = 3240  # all of 80 items; their covariance takes the square of this in memory, and its cube in time
MAX_CLASSES = 4096
BLOCK = 4096  # persons handled at once


@dataclass(frozen=True)
class ModelFit:
    fit: Fit
    m2: float
    m2_df: int
    m2_p_value: float
    rmsea2: float
    srmsr: float
    notes: tuple[str, ...]

    def columns(self) -> Columns:
        fit, scores = self.fit, self.fit.scores
        values = {name: getattr(fit, name) for name in ("loglik", "n_parameters", "aic", "bic")}
        values |= {name: getattr(self, name) for name in ("m2", "m2_df", "m2_p_value", "rmsea2", "srmsr")}
        values["profile_accuracy"] = scores.profile_accuracy
        for name, accuracy in zip(fit.data.attributes, scores.attribute_accuracy.tolist(), strict=True):
            values[f"accuracy_{name}"] = accuracy
        return {"measure": list(values), "value": list(values.values())}

    def to_frame(self) -> "pd.DataFrame":
        return frame(self.columns())


def model_fit(fit: Fit) -> ModelFit:
    """M2 (Maydeu-Olivares and Joe, 2006), its RMSEA2, and the root mean square residual correlation, SRMSR.

    With missing cells each margin is taken over those who answered its items, and M2's covariance allows for the
    overlap. That is valid when cells are missing by design or completely at random.
    """
    responses, (persons, items) = fit.data.responses, fit.data.responses.shape
    both, right, own = np.zeros((3, items, items))  # who answered both; got both right; answered both, the row's right
    for first in range(0, persons, BLOCK):
        block = responses[first : first + BLOCK]
        answered, correct = (block >= 0).astype(np.float32), (block > 0).astype(np.float32)
        both += answered.T @ answered
        right += correct.T @ correct
        own += correct.T @ answered
    success, prior = fit.solution.success[0], fit.solution.expected.prior[0]
    expected = (success * prior) @ success.T
    np.fill_diagonal(expected, success @ prior)

    a, b = np.nonzero(np.triu(both >= LEAST_PERSONS))
    n, rate = both[a, b], expected.diagonal()
    gaps = _correlation(right[a, b] / n, own[a, b] / n, own[b, a] / n) - _correlation(expected[a, b], rate[a], rate[b])
    gaps = gaps[(a != b) & np.isfinite(gaps)]
    srmsr = float(np.sqrt(np.mean(gaps**2))) if len(gaps) else np.nan

    notes = list(fit.data.notes)
    if left := items * (items + 1) // 2 - len(a):
        notes.append(f"{left:,} pairs of items were answered by fewer than {LEAST_PERSONS} persons, and are left out.")
    if len(a) > MAX_MARGINS:
        reach = np.sort(b - a)[MAX_MARGINS] - 1
        a, b = a[b - a <= reach], b[b - a <= reach]
        notes.append(f"The test is long, so M2 pairs each item only with those up to {reach} places away.")
    m2, df = _m2(fit, a, b, right[a, b] / both[a, b] - expected[a, b]) if len(a) else (np.nan, 0)
    if df == 0:
        notes.append("There is no M2: the model has as many free parameters as the test has margins.")
        return ModelFit(fit, np.nan, 0, np.nan, np.nan, srmsr, tuple(notes))
    rmsea2 = float(np.sqrt(max(m2 - df, 0) / (both[a, b].mean() * df)))
    return ModelFit(fit, m2, df, float(chi_square_p(np.array(m2), df)), rmsea2, srmsr, tuple(notes))


def _correlation(joint: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return (joint - first * second) / np.sqrt(first * (1 - first) * second * (1 - second))


def _m2(fit: Fit, a: np.ndarray, b: np.ndarray, residuals: np.ndarray) -> tuple[float, int]:
    """The statistic and its degrees of freedom, over margins of items `a` and `b`, equal for a single item."""
    from scipy.linalg import cholesky, lapack, solve_triangular

    solution, design = fit.solution, fit.design
    classes = np.argsort(-solution.expected.prior[0], kind="stable")[:MAX_CLASSES]
    success, prior = solution.success[0][:, classes], solution.expected.prior[0][classes]
    margins = success[a] * np.where((a == b)[:, None], 1, success[b])  # (margins, classes)
    mean = margins @ prior
    held = prior > 1e-12
    rooted = margins[:, held] * np.sqrt(prior[held])
    moments = rooted @ rooted.T
    slopes, derivatives = cell_slopes(solution), np.zeros((len(a), design.n_item_parameters))
    for item, p in enumerate(success):
        rows = np.flatnonzero((a == item) | (b == item))
        partners = margins[rows] / p
        moments[np.ix_(rows, rows)] = (partners * (p * prior)) @ partners.T  # a shared item counts once
        own = design.parameters(item)
        derivatives[rows, own] = (partners * prior) @ slopes[design.layout.cell[0, classes, item], own]
    np.fill_diagonal(moments, mean)
    moments -= np.outer(mean, mean)
    moments *= _overlap(fit.data.responses >= 0, a, b)
    free = design.structure == "free"
    shares = margins[:, 1:] - margins[:, :1] if free else (margins * prior) @ structure_scores(solution)[classes]

    factor = cholesky(moments, lower=True, overwrite_a=True, check_finite=False)
    white = solve_triangular(factor, np.column_stack([residuals, derivatives, shares]), lower=True, check_finite=False)
    residuals, tangents = white[:, 0], white[:, 1:] / (np.linalg.norm(white[:, 1:], axis=0) + 1e-300)
    # Pivoting finds the parameters that the margins identify; the residual's share along them is taken out.
    upper, order, rank, _ = lapack.dpstrf(tangents.T @ tangents, tol=1e-11)
    along = solve_triangular(upper[:rank, :rank], (residuals @ tangents)[order[:rank] - 1], trans="T")
    return max(float(residuals @ residuals - along @ along), 0.0), max(len(a) - int(rank), 0)


def _overlap(answered: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray | float:
    """For two margins, the persons whom they share, over the product of the persons in each."""
    if answered.all():
        return 1 / len(answered)
    packed = np.packbits(answered, axis=1)
    _, firsts, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
    shared = np.zeros((len(a), len(a)))
    for first in range(0, len(firsts), BLOCK):
        forms = answered[firsts[first : first + BLOCK]]
        inside = (forms[:, a] & forms[:, b]) * np.sqrt(counts[first : first + BLOCK, None], dtype=np.float32)
        shared += inside.T @ inside
    return shared / np.outer(shared.diagonal(), shared.diagonal())
