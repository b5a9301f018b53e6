"""What `dif` returns: the tests, and the tables that a report draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.differential.fits import Estimates, GroupFits
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.q_aware import ATTRIBUTES, NO_DIFFERENCE, PARAMETERS
from studyrunner.cdm.results import ALPHA, Columns, ItemTests, frame, holm

if TYPE_CHECKING:
    import pandas as pd

Z_95 = 1.959964
BEST_FIRST = ("wald_q_aware", "wald_complete", "lr", "wald_itemwise")  # whose estimates the tables show


@dataclass(frozen=True)
class Dif(ItemTests):
    data: Data
    tested: np.ndarray  # (all items,), bool: all but the anchors
    outcomes: Mapping[str, Outcome]

    @property
    def differences(self) -> "pd.DataFrame | None":
        """Each focal group's guess and slip beside the reference group's, with a 95% interval for the difference."""
        return None if self._model is None else frame(self._differences(self._model[1]))

    @property
    def mastery(self) -> "pd.DataFrame | None":
        """The share of each group that masters each attribute."""
        if self._model is None:
            return None
        group, attribute = np.meshgrid(self.data.groups, self.data.attributes, indexing="ij")
        shares = self._model[0].mastery
        return frame({"group": group.ravel(), "attribute": attribute.ravel(), "mastery": shares.ravel()})

    @property
    def verdicts(self) -> "pd.DataFrame | None":
        """What `wald_q_aware` concludes of each item, and why, in plain words."""
        if "wald_q_aware" not in self.methods or self._model is None:
            return None
        columns, differences = self.methods["wald_q_aware"], self._differences(self._model[1])
        by_item = {name: column.reshape(len(self.items), -1) for name, column in differences.items()}
        explanations = []
        for j, is_flagged in enumerate(holm(columns["p_value"]) < ALPHA):
            gap = self._widest_gap({name: column[j] for name, column in by_item.items()}) if is_flagged else ""
            explanations.append(
                {
                    NO_DIFFERENCE: "Persons with the same attributes do equally well, as far as the data show.",
                    PARAMETERS: f"Persons with the same attributes do not do equally well. {gap}",
                    ATTRIBUTES: f"The item asks for different attributes ({columns['attributes'][j]}). {gap}",
                    None: "The item could not be tested: too few answers are comparable.",
                }[columns["verdict"][j]].strip()
            )
        return frame({"item": self.items, "verdict": columns["verdict"], "explanation": explanations})

    @cached_property
    def _model(self) -> tuple[GroupFits, Estimates] | None:
        outcomes = [self.outcomes[name] for name in BEST_FIRST if name in self.outcomes]
        return next(((outcome.fits, outcome.ends) for outcome in outcomes if outcome.fits and outcome.ends), None)

    def _differences(self, ends: Estimates) -> Columns:
        values = np.where(ends.known, [0, 1] + [1, -1] * ends.values, np.nan)[self.tested]  # guess and slip
        variances = ends.variances[self.tested]
        shared = ends.covariance[self.tested, :2].reshape(len(values), 2, -1, 2).diagonal(axis1=1, axis2=3)
        margin = Z_95 * np.sqrt(np.maximum(variances[:, :1] + variances[:, 1:] - 2 * shared[:, 1:], 0))
        difference = values[:, 1:] - values[:, :1]
        item, group, parameter = np.meshgrid(self.items, self.data.groups[1:], ["guess", "slip"], indexing="ij")
        columns = {
            "item": item,
            "group": group,
            "parameter": parameter,
            "reference": np.broadcast_to(values[:, :1], difference.shape),
            "focal": values[:, 1:],
            "difference": difference,
            "lower": np.maximum(difference - margin, -1),
            "upper": np.minimum(difference + margin, 1),
        }
        return {name: column.ravel() for name, column in columns.items()}

    def _widest_gap(self, rows: Columns) -> str:
        """One item's clearest difference, as a sentence."""
        clearness = np.nan_to_num(np.abs(rows["difference"]) / (rows["upper"] - rows["lower"] + 1e-12))
        row = {name: column[clearness.argmax()] for name, column in rows.items()}
        if not (row["lower"] > 0 or row["upper"] < 0):
            return ""
        is_slip = row["parameter"] == "slip"
        focal, reference = (1 - row[name] if is_slip else row[name] for name in ("focal", "reference"))
        return (
            f"Of those who {'have' if is_slip else 'lack'} what it asks for, {focal:.0%} succeed in the group "
            f"{row['group']} and {reference:.0%} in the group {self.data.groups[0]}."
        )
