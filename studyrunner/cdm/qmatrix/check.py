"""`qcheck`: a better row of the Q-matrix for each item, and the attributes that the matrix cannot identify."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.fitting.calibration import labels_in_levels
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.identifiability import obstacles, undetermined
from studyrunner.cdm.models.profiles import bits
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.candidates import candidate_rows, item_models, pooled
from studyrunner.cdm.qmatrix.scope import noun_of, require_plain_fit, steps_notes
from studyrunner.cdm.qmatrix.suggestion import suggest
from studyrunner.cdm.results import Columns, Result, frame
from studyrunner.errors import UserError
from studyrunner.phrases import joined, listed, named

if TYPE_CHECKING:
    import pandas as pd

BETTER, NEEDLESS = "better fit", "needless attribute"
FINDINGS = {BETTER: "better with other attributes", NEEDLESS: "about as well with fewer attributes"}


@dataclass(frozen=True, repr=False)
class QCheck(Result):
    """The result of `qcheck`."""

    fit: Fit
    binary_q: np.ndarray  # where the likelihood search ended, with the rows and columns of `fit.data.q`
    tables: dict[str, Columns]  # items, attributes and candidates
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        """The flagged items by finding, the largest gain first, and the attributes that are not identified."""
        table, data = self.columns(), self.fit.data
        order = np.argsort(-table["gain"], kind="stable")
        sentences = [
            f"{len(found)} of {len(order)} {noun_of(data)} fit{'s' * (len(found) == 1)} {words}{named(found)}."
            for finding, words in FINDINGS.items()
            if (found := [data.items[j] for j in order if table["finding"][j] == finding])
        ] or [f"No row of the Q-matrix is flagged, among {len(order)} {noun_of(data)}."]
        if unidentified := np.array(data.attributes)[~self.fit.calibration.identified].tolist():
            sentences.append(f"The Q-matrix cannot identify {joined(unidentified)}.")
        return " ".join(sentences)

    def columns(self) -> Columns:
        """Each item's row and its PVAF, the row that PVAF picks, and the search's row with its gain and its finding."""
        return self.tables["items"]

    def q_table(self) -> Columns:
        """The suggested Q-matrix as `fit` reads it: with a column `step` if there are steps, and with any levels."""
        data, steps = self.fit.data, self.fit.data.steps
        table: Columns = (
            {"item": np.array(steps.items)[steps.item], "step": steps.number} if steps else {"item": data.items}
        )
        names = data.levels.attributes if data.levels else data.attributes
        return table | dict(zip(names, entries(data, self.binary_q).T, strict=True))

    @property
    def suggested_q(self) -> "np.ndarray | pd.DataFrame":
        """What `fit` takes as `q`: an array of bool or, with steps or levels, `q_table()` as a data frame."""
        data = self.fit.data
        return frame(self.q_table()).set_index("item") if data.steps or data.levels else self.binary_q

    @property
    def attributes(self) -> "pd.DataFrame":
        """Whether the Q-matrix identifies each attribute, and if not, why."""
        return frame(self.tables["attributes"])

    @property
    def candidates(self) -> "pd.DataFrame":
        """The PVAF of every candidate row."""
        return frame(self.tables["candidates"])


def entries(data: Data, rows: np.ndarray) -> np.ndarray:
    """Binary `rows` of the Q-matrix as the user writes them, which is in levels if attributes have them."""
    return data.levels.highest(rows) if data.levels else rows.astype(int)


def qcheck(fit: Fit, *, cutoff: float = 0.95, progress: Progress | None = None) -> QCheck:
    """Suggest a row of the Q-matrix for each item, by PVAF and by a likelihood search.

    Only the search flags an item. Its suggestions are evidence for a content expert to weigh.

    Parameters
    ----------
    fit : Fit
        The model under the Q-matrix that is to be checked.
    cutoff : float
        The PVAF that a row must reach.
    progress : callable, optional
        Called with the rounds of the search that are done, and the number now expected.

    Returns
    -------
    QCheck
        `to_frame()` has a row for each item, and `suggested_q` is the search's Q-matrix. The column `finding` says
        why a row is flagged: a `better fit`, or a `needless attribute`, without which the item fits about as well.
        Only the second can have a negative `gain`. `attributes` says which attributes are identified, and
        `candidates` has the PVAF of every row that was tried. With partial credit each step has its own row. With
        levels the tables write rows in levels, and so does `suggested_q`, which can always be given back to `fit`.

    Notes
    -----
    A row q divides persons into reduced profiles g, with shares w_g and success rates P_g whose mean is P. The
    proportion of variance accounted for is

        PVAF(q) = ς²(q) / ς²(1, …, 1),    where ς²(q) = Σ_g w_g (P_g − P)².

    PVAF picks the shortest row that reaches `cutoff`, and of those the one with the largest PVAF.

    The search, which `dif` uses too, changes a row if the log-likelihood rises by more than ½ max(z², log N), and by
    ½ log N more for each added parameter. Here N counts persons, and z is the normal quantile with 0.05 / items above
    it. The search also drops an attribute that is shown to have no material effect. Under a survey's design the
    log-likelihood is weighted, each gain is divided by its design effect, and Student's t takes the place of z.

    References
    ----------
    de la Torre and Chiu (2016). A general method of empirical Q-matrix validation. Psychometrika, 81.

    Examples
    --------
    >>> right = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))
    >>> answers = cdm.simulate(cdm.draw_profiles(2000, 2, rng=1), right, guess=0.15, slip=0.15, rng=2)
    >>> wrong = right.copy()
    >>> wrong[2] = [1, 0]
    >>> result = cdm.qcheck(cdm.fit(answers, wrong))
    >>> result.headline
    '1 of 12 items fits better with other attributes: item3.'
    >>> result.suggested_q[2].tolist()
    [True, True]
    """
    require_plain_fit(fit, "qcheck")
    if not 0 < cutoff <= 1:
        raise UserError("The cutoff for PVAF must be above 0 and at most 1.")
    data, (items, attributes) = fit.data, fit.data.q.shape
    solution = fit.by_em().solution
    rows = candidate_rows(data.q, data.levels)
    with_full_row = np.column_stack([rows, np.full(items, 2**attributes - 1)])
    variance = pooled(solution, with_full_row, saturated=True, as_variance=True)
    if data.levels:  # no row can have every level of every attribute
        variance[:, -1] = variance[:, :-1].max(axis=1)
    pvaf = np.where(variance[:, -1:] > 1e-12, variance[:, :-1] / (variance[:, -1:] + 1e-300), 1)
    # Length counts first, and PVAF breaks ties. Its rounding errors are kept from deciding anything.
    rank = np.where((pvaf >= cutoff - 1e-12) & (rows > 0), np.bitwise_count(rows) - np.round(pvaf, 9) / 2, np.inf)
    picked = np.arange(items), rank.argmin(axis=1)  # the given row comes first, and so wins a tie
    found, gains = suggest(solution, progress, survey=data.survey, levels=data.levels)
    is_changed = (found != data.q).any(axis=1)
    is_simpler = is_changed & (item_models(solution.design).has_main_effects & (found <= data.q)).all(axis=1)
    table = {
        "item": data.items,
        "q_vector": labels_in_levels(data.q, data.levels),
        "pvaf": pvaf[:, 0],
        "pvaf_q_vector": labels_in_levels(bits(rows[picked], attributes), data.levels),
        "pvaf_best": pvaf[picked],
        "suggested": labels_in_levels(found, data.levels),
        "gain": gains,
        "flagged": is_changed,
        "finding": np.select([is_simpler, is_changed], [NEEDLESS, BETTER], ""),
    }
    every = np.nonzero(rows)
    candidates = {
        "item": np.array(data.items)[every[0]],
        "q_vector": labels_in_levels(bits(rows[every], attributes), data.levels),
        "pvaf": pvaf[every],
    }
    identification = {
        "attribute": data.attributes,
        "items": data.q.sum(axis=0),
        "alone": data.q[data.q.sum(axis=1) == 1].sum(axis=0),
        "undetermined": fit.solution.prior[0] @ undetermined(fit.design),
        "identified": fit.calibration.identified,
        "reason": obstacles(fit.design, data.attributes),
    }
    notes = [*data.notes, *steps_notes(data)]
    if data.survey:
        notes.append(f"A row changes only if its gain stands when {data.survey.describe()} are allowed for.")
    if unidentified := np.array(data.attributes)[~fit.calibration.identified].tolist():
        notes.append(f"The Q-matrix cannot identify {listed(unidentified)}.")
    return QCheck(fit, found, {"items": table, "attributes": identification, "candidates": candidates}, tuple(notes))
