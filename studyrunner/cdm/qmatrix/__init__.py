"""Checking a Q-matrix against the data: a better row for each item, and attributes that it cannot identify."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from studyrunner.cdm._kernels.candidates import SATURATED, VARIANCE
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.profiles import bits, labels
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.candidates import candidate_rows, explained, kinds
from studyrunner.cdm.qmatrix.identification import identification
from studyrunner.cdm.qmatrix.suggestion import suggest
from studyrunner.cdm.results import Columns, Result, frame
from studyrunner.errors import UserError
from studyrunner.phrases import listed

if TYPE_CHECKING:
    import pandas as pd

BETTER, NEEDLESS = "better fit", "needless attribute"


@dataclass(frozen=True, repr=False)
class QCheck(Result):
    fit: Fit
    suggested_q: np.ndarray  # (items, attributes), bool: where the likelihood search ended
    tables: dict[str, Columns]  # items, attributes and candidates
    notes: tuple[str, ...]

    def columns(self) -> Columns:
        """Each item's row and its PVAF, the row that PVAF picks, and the search's row with its gain and its finding."""
        return self.tables["items"]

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
    row that reaches `cutoff` (de la Torre and Chiu, 2016). The likelihood search, which `dif` uses too, changes a row
    if that gains more than chance would give any item of the test. It also drops an attribute that is shown to have
    no material effect. Only the search flags an item.

    Parameters
    ----------
    fit
        The model under the Q-matrix that is to be checked.
    cutoff
        The PVAF that a row must reach.
    progress
        Called with the rounds of the search that are done, and the number now expected.

    Returns
    -------
    QCheck
        Its column `finding` says why a row is flagged: a `better fit`, or a `needless attribute`, without which the
        item fits about as well. Only the second can have a negative `gain`.
    """
    if not 0 < cutoff <= 1:
        raise UserError("The cutoff for PVAF must be above 0 and at most 1.")
    data, (items, attributes) = fit.data, fit.data.q.shape
    solution = fit.by_em().solution
    rows = candidate_rows(data.q)
    with_whole = np.column_stack([rows, np.full(items, 2**attributes - 1)])
    variance = explained(solution, with_whole, np.full(items, VARIANCE))
    pvaf = np.where(variance[:, -1:] > 1e-12, variance[:, :-1] / (variance[:, -1:] + 1e-300), 1)
    cost = np.where((pvaf >= cutoff - 1e-12) & (rows > 0), np.bitwise_count(rows) - np.round(pvaf, 9) / 2, np.inf)
    picked = np.arange(items), cost.argmin(axis=1)  # the present row comes first, and so wins a tie
    found, gains = suggest(solution, progress)
    is_changed = (found != data.q).any(axis=1)
    is_general = kinds(solution.design) == SATURATED
    is_simpler = is_changed & is_general & (found <= data.q).all(axis=1)
    table = {
        "item": data.items,
        "q_vector": labels(data.q),
        "pvaf": pvaf[:, 0],
        "pvaf_q_vector": labels(bits(rows[picked], attributes)),
        "pvaf_best": pvaf[picked],
        "suggested": labels(found),
        "gain": gains,
        "flagged": is_changed,
        "finding": np.select([is_simpler, is_changed], [NEEDLESS, BETTER], ""),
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
