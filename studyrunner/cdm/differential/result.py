"""What `dif` returns: the tests, the one answer that they give, and the tables that explain it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.differential import sentences
from studyrunner.cdm.differential.mastery import mastery_by_group
from studyrunner.cdm.differential.methods import DEFAULT, run
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.propensity import NO_SURE_ANCHORS, PropensityOutcome
from studyrunner.cdm.differential.propensity.effects import at_ends
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.results import Columns, ItemTests, frame, records

if TYPE_CHECKING:
    import pandas as pd

Z_95 = 1.959964
BEST_FIRST = (DEFAULT, "wald_q_aware", "wald_complete", "lr", "wald_itemwise")  # whose estimates the tables show


@dataclass(frozen=True, repr=False)
class Dif(ItemTests):
    """The tests of each method, by item. Tables beyond `to_frame` are computed when first asked for."""

    sample: Sample = field(repr=False)

    @property
    def data(self) -> Data:
        return self.sample.data

    @property
    def summary(self) -> str:
        """What was found, in sentences: by the default method if it was run, and otherwise by any method."""
        found = sentences.summary(records(self.columns()), DEFAULT)
        return f"{found} {NO_SURE_ANCHORS}" if NO_SURE_ANCHORS in self.notes else found

    @property
    def verdicts(self) -> "pd.DataFrame | None":
        """Each item's verdict and a sentence that explains it; None unless the default or `wald_q_aware` was run."""
        return self._frame("verdicts")

    @property
    def differences(self) -> "pd.DataFrame | None":
        """Each focal group's guess and slip beside the reference group's, with a 95% interval for the difference."""
        return self._frame("differences")

    @property
    def mastery(self) -> "pd.DataFrame | None":
        """The share of each group that masters each attribute, with a 95% interval, from the items that they share."""
        return self._frame("mastery")

    def table(self, name: str) -> Columns | None:
        """`verdicts`, `differences` or `mastery` as plain columns; None if no method that was run has a model."""
        return None if self._lead is None else getattr(self, f"_{name}")

    def _frame(self, name: str) -> "pd.DataFrame | None":
        table = self.table(name)
        return None if table is None else frame(table)

    @property
    def _lead(self) -> str | None:
        return next((name for name in BEST_FIRST if name in self.methods), None)

    @cached_property
    def _mastery(self) -> Columns:
        """Items with more than negligible DIF are not shared. Only the default can be trusted to say which they are."""
        outcome = run(self.sample, DEFAULT)
        assert isinstance(outcome, PropensityOutcome)
        separate = np.isin(outcome.effects["dif_class"], ["moderate", "large"])
        return mastery_by_group(self.sample, outcome.rows, separate)

    @cached_property
    def _verdicts(self) -> Columns | None:
        if "verdict" not in self.methods[str(self._lead)]:
            return None
        rows = [row for row in records(self.columns()) if row["method"] == self._lead]
        by_item: dict[str, list[dict[str, Any]]] = {item: [] for item in self.items}
        is_flagged = np.repeat([row["flagged"] for row in rows], 2 * len(self.data.groups) - 2)
        for row in records({name: column[is_flagged] for name, column in self._differences.items()}):
            by_item[row["item"]].append(row)
        return {
            "item": self.items,
            "verdict": [row["verdict"] for row in rows],
            "explanation": [sentences.explanation(row, by_item[row["item"]], self.data.groups) for row in rows],
        }

    @cached_property
    def _differences(self) -> Columns:
        outcome, tested = self.sample.outcomes[str(self._lead)], self.sample.tested
        base, gaps, errors = (values[tested] for values in _end_differences(outcome))
        reference, difference = base * [1, -1] + [0, 1], gaps * [1, -1]
        item, group, parameter = np.meshgrid(self.items, self.data.groups[1:], ["guess", "slip"], indexing="ij")
        columns = {
            "item": item,
            "group": group,
            "parameter": parameter,
            "reference": np.broadcast_to(reference, difference.shape),
            "focal": reference + difference,
            "difference": difference,
            "lower": np.maximum(difference - Z_95 * errors, -1),
            "upper": np.minimum(difference + Z_95 * errors, 1),
        }
        return {name: column.ravel() for name, column in columns.items()}


def _end_differences(outcome: Outcome) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reference group's guess and 1 − slip (items, 1, 2), and the focal groups' differences with their errors."""
    if isinstance(outcome, PropensityOutcome):
        base, gaps, errors = at_ends(outcome.tests, outcome.end_success)
        has_reference = outcome.tests.shares[:, :1, None] > 0
        return np.where(has_reference, base, np.nan), np.where(has_reference, gaps[:, 1:], np.nan), errors[:, 1:]
    ends = outcome.ends
    assert ends
    values, variances = np.where(ends.known, ends.values, np.nan), ends.variances
    shared = ends.covariance[:, :2].reshape(len(values), 2, -1, 2).diagonal(axis1=1, axis2=3)
    errors = np.sqrt(np.maximum(variances[:, :1] + variances[:, 1:] - 2 * shared[:, 1:], 0))
    return values[:, :1], values[:, 1:] - values[:, :1], errors
