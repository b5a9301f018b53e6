"""What `dif` returns: the tests, the one answer that they give, and the tables that explain it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.differential.findings import sentences
from studyrunner.cdm.differential.findings.mastery import mastery_by_group
from studyrunner.cdm.differential.methods import DEFAULT, METHODS
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.propensity.effects import critical_values, guess_slip_differences
from studyrunner.cdm.differential.propensity.method import NO_SURE_ANCHORS, PropensityOutcome, propensity_test
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.intervals import Z_95
from studyrunner.cdm.results import Columns, ItemTests, frame, records

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Dif(ItemTests):
    """The tests of each method, by item. Tables beyond `to_frame` are computed when first asked for.

    Attributes
    ----------
    items : tuple of str
        Those that have a row, which are all but the anchors.
    methods : dict
        For each method, its columns as arrays by item: `statistic`, `df`, `p_value` and its effect sizes.
    notes : tuple of str
        What could not be tested and why, and every row of the Q-matrix that was changed.
    """

    _sample: Sample
    _outcomes: dict[str, Outcome]

    @property
    def headline(self) -> str:
        return self.summary

    @property
    def data(self) -> Data:
        return self._sample.data

    @property
    def summary(self) -> str:
        """What was found, in sentences: by the default method if it was run, and otherwise by any method."""
        found = sentences.summary(records(self.columns()))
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

    @property
    def steps(self) -> "pd.DataFrame | None":
        """With partial credit, each step's effect among those who reach it; otherwise None."""
        return self._frame("steps")

    def table(self, name: str) -> Columns | None:
        """`verdicts`, `differences`, `mastery` or `steps` as plain columns; None if the methods or data give none."""
        return None if self._leading_method is None else getattr(self, f"_{name}")

    def _frame(self, name: str) -> "pd.DataFrame | None":
        table = self.table(name)
        return None if table is None else frame(table)

    @cached_property
    def _leading_method(self) -> str | None:
        """The method that gives the tables: of those that were run and estimate guess and slip, the first listed."""
        run = (name for name in METHODS if name in self._outcomes)
        return next((name for name in run if name == DEFAULT or self._outcomes[name].guess_slip), None)

    @cached_property
    def _mastery(self) -> Columns:
        """Items with more than negligible DIF are not shared. Only the default can be trusted to say which they are."""
        outcome = propensity_test(self._sample)
        separate = np.isin(outcome.effects["dif_class"], ["moderate", "large"])
        return mastery_by_group(self._sample, outcome.rows, separate[self._sample.steps.item])

    @cached_property
    def _steps(self) -> Columns | None:
        if not (steps := self.data.steps):
            return None
        columns = {"item": np.array(steps.items)[steps.item], "step": steps.number}
        return {
            name: own[self._sample.tested] for name, own in (columns | propensity_test(self._sample).by_step).items()
        }

    @cached_property
    def _verdicts(self) -> Columns | None:
        if "verdict" not in self.methods[str(self._leading_method)]:
            return None
        rows = [row for row in records(self.columns()) if row["method"] == self._leading_method]
        counts = self._sample.steps.counts[self._sample.tested[self._sample.steps.first]]
        by_step = {name: column.reshape(counts.sum(), -1) for name, column in self._differences.items()}
        explanations, steps = [], records(self._steps or {})
        for row, first, count in zip(rows, counts.cumsum() - counts, counts, strict=True):
            j, own = first + int(row.get("step") or 1) - 1, steps[first : first + count] if count > 1 else []
            differences = records({name: column[j] for name, column in by_step.items()}) if row["flagged"] else []
            explanations.append(sentences.explanation(row, differences, self.data.groups, own))
        return {"item": self.items, "verdict": [row["verdict"] for row in rows], "explanation": explanations}

    @cached_property
    def _differences(self) -> Columns:
        outcome, tested = self._outcomes[str(self._leading_method)], self._sample.tested
        base, deltas, errors = (values[tested] for values in _guess_slip_differences(outcome))
        reference, difference = base * [1, -1] + [0, 1], deltas * [1, -1]  # 1 − slip to slip
        is_default = isinstance(outcome, PropensityOutcome)
        margin = errors * (
            critical_values(propensity_test(self._sample).tests)[tested, 1:, None] if is_default else Z_95
        )
        names = list(compress(self.data.items, tested))
        item, group, parameter = np.meshgrid(names, self.data.groups[1:], ["guess", "slip"], indexing="ij")
        columns = {"item": item, "group": group, "parameter": parameter, "reference": reference}
        columns |= {"focal": reference + difference, "difference": difference}
        columns |= {"lower": (difference - margin).clip(min=-1), "upper": (difference + margin).clip(max=1)}
        return {name: np.broadcast_to(column, item.shape).ravel() for name, column in columns.items()}


def _guess_slip_differences(outcome: Outcome) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reference group's guess and 1 − slip (items, 1, 2), and the focal groups' differences with their errors."""
    if isinstance(outcome, PropensityOutcome):
        base, deltas, errors = guess_slip_differences(outcome.tests, outcome.pooled_guess_slip)
        has_reference = outcome.tests.shares[:, :1, None] > 0
        return np.where(has_reference, base, np.nan), np.where(has_reference, deltas[:, 1:], np.nan), errors[:, 1:]
    estimates = outcome.guess_slip
    assert estimates
    values, variances = np.where(estimates.known, estimates.values, np.nan), estimates.variances
    shared = estimates.covariance[:, :2].reshape(len(values), 2, -1, 2).diagonal(axis1=1, axis2=3)
    errors = np.sqrt(np.maximum(variances[:, :1] + variances[:, 1:] - 2 * shared[:, 1:], 0))
    return values[:, :1], values[:, 1:] - values[:, :1], errors
