"""Checking a Q-matrix against the data: a better row for each item, and attributes that it cannot identify."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from studyrunner.cdm.compiled.candidates import ALL, ANY, SATURATED, VARIANCE, explain
from studyrunner.cdm.design import design
from studyrunner.cdm.estimation import Solution, estimate, reshaped
from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.models import MODELS, bits, labels, numbers
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import ALPHA, Columns, frame, listed
from studyrunner.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

EVERY_ROW_UP_TO = 8  # attributes; with more, the candidates are the rows within two changes of the present one
PATIENCE = 10  # a round ends when so many candidates in a row, the most hopeful first, fail to pay
HOPELESS = -20.0  # or at this expected gain, which understates the true gain but not by so much
ROUNDS = 10
LEAST_ITEMS = 3  # an attribute needs these (Gu and Xu, 2019)


@dataclass(frozen=True)
class QCheck:
    fit: Fit
    suggested_q: np.ndarray  # (items, attributes), bool: where the likelihood search ended
    tables: dict[str, Columns]  # items, attributes and candidates
    notes: tuple[str, ...]

    def columns(self) -> Columns:
        return self.tables["items"]

    def to_frame(self) -> "pd.DataFrame":
        """Each item's row and its PVAF, the row that PVAF picks, and the search's row with the gain that it made."""
        return frame(self.tables["items"])

    @property
    def attributes(self) -> "pd.DataFrame":
        """Whether the Q-matrix identifies each attribute, and if not, why."""
        return frame(self.tables["attributes"])

    @property
    def candidates(self) -> "pd.DataFrame":
        """The PVAF of every candidate row."""
        return frame(self.tables["candidates"])


def qcheck(fit: Fit, *, cutoff: float = 0.95, progress: Progress | None = None) -> QCheck:
    """Suggest a row of the Q-matrix for each item, in two ways.

    PVAF is the share of the variance in an item's success between profiles that a row explains; it picks the shortest
    row that reaches `cutoff` (de la Torre and Chiu, 2016). The search changes one row at a time and refits. A change
    must gain BIC's price for one parameter, and for each that it adds; but an attribute whose parameters a
    likelihood-ratio test finds needless is dropped. Only the search flags an item.
    """
    if not 0 < cutoff <= 1:
        raise UserError("The cutoff for PVAF must be above 0 and at most 1.")
    data, (items, attributes) = fit.data, fit.data.q.shape
    solution = estimate(fit.design, data.responses, start=fit.solution.theta) if fit.estimator != "em" else fit.solution
    rows = candidate_rows(data.q)
    variance = explained(solution, np.column_stack([rows, np.full(items, 2**attributes - 1)]))[VARIANCE]
    pvaf = np.where(variance[:, -1:] > 1e-12, variance[:, :-1] / (variance[:, -1:] + 1e-300), 1)
    cost = np.where((pvaf >= cutoff - 1e-12) & (rows > 0), np.bitwise_count(rows) - np.round(pvaf, 9) / 2, np.inf)
    picked = np.arange(items), cost.argmin(axis=1)  # the present row comes first, and so wins a tie
    found, gains = search(solution, progress)
    table = {
        "item": data.items,
        "q_vector": labels(data.q),
        "pvaf": pvaf[:, 0],
        "pvaf_q_vector": labels(bits(rows[picked], attributes)),
        "pvaf_best": pvaf[picked],
        "suggested": labels(found),
        "gain": gains,
        "flagged": (found != data.q).any(axis=1),
    }
    every = np.nonzero(rows)
    candidates = {
        "item": np.array(data.items)[every[0]],
        "q_vector": labels(bits(rows[every], attributes)),
        "pvaf": pvaf[every],
    }
    known = identification(fit)
    notes = list(data.notes)
    if weak := np.array(data.attributes)[~known["identified"]].tolist():
        notes.append(f"The Q-matrix cannot identify {listed(weak)}.")
    return QCheck(fit, found, {"items": table, "attributes": known, "candidates": candidates}, tuple(notes))


def candidate_rows(q: np.ndarray) -> np.ndarray:
    """(items, candidates), as binary numbers, each item's own row first. The empty row may be among them."""
    attributes = q.shape[1]
    changes = np.argsort(np.bitwise_count(np.arange(2**attributes)), kind="stable")
    if attributes > EVERY_ROW_UP_TO:
        changes = changes[np.bitwise_count(changes) <= 2]
    return numbers(q)[:, None] ^ changes


def explained(solution: Solution, rows: np.ndarray) -> np.ndarray:
    profiles = solution.design.profiles
    held, counts = solution.profile_counts
    return explain(counts, numbers(profiles[held]), rows, profiles.shape[1])


def search(solution: Solution, progress: Progress | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The Q-matrix where no single change pays, and the log-likelihood that each item's changes gained."""
    from scipy.special import chdtri

    first, price = solution.design, math.log(len(solution.responses)) / 2
    original = first.q
    (items, attributes), names = original.shape, [curve.model for curve in solution.design.item_curves]
    kinds = np.array([{"dina": ALL, "dino": ANY}.get(name, SATURATED) for name in names])
    longest = np.array([MODELS[name].most_attributes for name in names])[:, None]
    gains = np.zeros(items)

    def worth(fitted: Solution) -> float:
        added = (np.diff(fitted.design.layout.parameters) - np.diff(first.layout.parameters))[:items]
        dropped = (fitted.design.q <= original).all(axis=1) & (added < 0)
        changed = (fitted.design.q != original).any(axis=1) & ~dropped
        return fitted.loglik + chdtri(-added[dropped], ALPHA).sum() / 2 - price * (1 + added[changed].clip(0)).sum()

    for _ in range(ROUNDS):
        rows, before = candidate_rows(solution.design.q), solution
        sizes = np.bitwise_count(rows).astype(int)
        hope = explained(solution, rows)[kinds, np.arange(items)] - price * 2.0**sizes * (kinds == SATURATED)[:, None]
        hope = np.where((sizes > 0) & (sizes <= longest), hope - hope[:, :1], -np.inf)
        hope[:, 0] = -np.inf
        order, misses = np.argsort(-hope, axis=None)[: np.count_nonzero(hope > HOPELESS)], 0
        for done, (item, place) in enumerate(zip(*np.unravel_index(order, hope.shape), strict=True)):
            q = solution.design.q.copy()
            if misses == PATIENCE:
                break
            if (q[item] != before.design.q[item]).any():
                continue
            q[item] = bits(rows[item, place : place + 1], attributes)
            if q.any(axis=0).all():
                other, misses = refit(solution, q), misses + 1
                if worth(other) > worth(solution) + 0.01:
                    gains[item] += other.loglik - solution.loglik
                    solution, misses = other, 0
            if progress:
                progress(done, done + PATIENCE - misses)
        if solution is before:
            break
    return solution.design.q, gains * (solution.design.q != original).any(axis=1)


def refit(solution: Solution, q: np.ndarray, tolerance: float = 0.01) -> Solution:
    """The same models under another Q-matrix, started from the present expected counts."""
    old = solution.design
    names = [curve.model for curve in old.item_curves]
    plan = design(q, names, structure=old.structure, hierarchy=old.hierarchy, monotone=old.monotone)
    return reshaped(solution, plan, tolerance=tolerance)


def identification(fit: Fit) -> Columns:
    """For each attribute: its items, those that ask for it alone, and the share of persons for whom none tells it."""
    plan, q, names = fit.design, fit.data.q, fit.data.attributes
    masters = plan.masters()
    mixed = (masters > 0) & (masters < plan.class_sizes[:, None])
    hidden, reasons = fit.solution.expected.prior[0] @ mixed, []
    for k, column in enumerate(q.T):
        twins = [name for other, name in enumerate(names) if other != k and (q[:, other] == column).all()]
        faults = {
            f"always goes with {listed(twins)}": twins,
            f"has fewer than {LEAST_ITEMS} items": column.sum() < LEAST_ITEMS,
            "no item tells it apart in some profiles": mixed[:, k].any(),
        }
        reasons.append("; ".join(reason for reason, present in faults.items() if present))
    return {
        "attribute": names,
        "items": q.sum(axis=0),
        "alone": q[q.sum(axis=1) == 1].sum(axis=0),
        "undetermined": hidden,
        "identified": np.array([not reason for reason in reasons]),
        "reason": reasons,
    }
