"""A fitted model."""

import math
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from studyrunner.cdm import fit_tables
from studyrunner.cdm.data import Data
from studyrunner.cdm.data.cells import listed
from studyrunner.cdm.design import Design
from studyrunner.cdm.estimation import Solution
from studyrunner.cdm.results import Columns, frame, records
from studyrunner.cdm.saved import Calibration, save
from studyrunner.cdm.scoring import Scores, score
from studyrunner.cdm.starts import SAME
from studyrunner.cdm.uncertainty import Errors, errors_of, kind_of_errors

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Fit:
    """The result of `fit`. Standard errors and tables are computed when first asked for."""

    data: Data
    solution: Solution
    asked_errors: str | None = None
    start_logliks: tuple[float, ...] = ()

    estimator: ClassVar[str] = "em"
    TABLES: ClassVar[tuple[str, ...]] = tuple(fit_tables.TABLES)

    def __repr__(self) -> str:
        persons, items = self.data.responses.shape
        return (
            f"Fit({self.model}, {persons} persons, {items} items, loglik={self.loglik:.3f}, converged={self.converged})"
        )

    @property
    def design(self) -> Design:
        return self.solution.design

    @property
    def model(self) -> str:
        """The items' model, or `mixed`."""
        names = set(self.design.models)
        return names.pop() if len(names) == 1 else "mixed"

    @property
    def loglik(self) -> float:
        return self.solution.loglik

    @property
    def n_parameters(self) -> int:
        return self.design.n_parameters

    @property
    def n_persons(self) -> int:
        return len(self.data.responses)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_persons) * self.n_parameters - 2 * self.loglik

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @cached_property
    def standard_errors(self) -> str:
        """Their kind."""
        return kind_of_errors(self.solution, self.asked_errors)

    @cached_property
    def errors(self) -> Errors:
        return errors_of(self.solution, self.standard_errors)

    @cached_property
    def calibration(self) -> Calibration:
        """What scoring needs, without the data."""
        cells = self.solution.expected.p[: self.design.n_item_cells]
        return Calibration(
            self.data.items, self.data.attributes, self.design, cells, self.solution.profile_probabilities[0]
        )

    @cached_property
    def scores(self) -> Scores:
        """The classification of the persons who were fitted, and its accuracy."""
        return score(self, self.data)

    def table(self, name: str) -> Columns:
        """One of `TABLES` as plain columns, for callers that do without pandas."""
        return fit_tables.TABLES[name](self)

    @property
    def items(self) -> "pd.DataFrame":
        """Guess (success with none of the item's attributes) and slip (failure with all), with standard errors."""
        return frame(self.table("items"))

    @property
    def probabilities(self) -> "pd.DataFrame":
        """Success for each pattern of an item's own attributes; for DINA and DINO, for none and all of them."""
        return frame(self.table("probabilities"))

    @property
    def coefficients(self) -> "pd.DataFrame":
        """Each item's intercept and effects, on the scale of its model's link."""
        return frame(self.table("coefficients"))

    @property
    def profiles(self) -> "pd.DataFrame":
        """The probability of each profile, written with the first attribute leftmost."""
        return frame(self.table("profiles"))

    @property
    def attributes(self) -> "pd.DataFrame":
        """The share of persons who master each attribute, and the share classified rightly on it."""
        return frame(self.table("attributes"))

    def persons(self) -> "pd.DataFrame":
        """Each person's most likely profile and posterior mastery."""
        return self.scores.to_frame()

    def by_em(self) -> "Fit":
        """The same model at the maximum of its likelihood."""
        return self

    def _estimation_notes(self) -> list[str]:
        notes = []
        if not self.converged:
            notes.append(f"EM had not converged after {self.solution.steps:,} steps. Try a simpler model.")
        reached = sum(abs(loglik - self.loglik) < SAME for loglik in self.start_logliks)
        if reached < len(self.start_logliks):
            notes.append(
                f"The likelihood has local maxima: {reached} of {len(self.start_logliks)} starts reached the one "
                "reported. More starts may find a higher one."
            )
        return notes

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was handled or deserves care, in sentences."""
        notes = list(self.model_notes)
        if self.standard_errors == "bootstrap":
            if self.asked_errors != "bootstrap":
                notes.append("There are too few persons for complete standard errors, so these are from a bootstrap.")
        elif empty := int(np.isnan(self.errors.of_cells).sum()):
            notes.append(f"{empty} success probabilities have no standard error: the data say nothing of them.")
        return tuple(notes)

    @property
    def model_notes(self) -> tuple[str, ...]:
        """Those that are not about the standard errors, and so need none."""
        notes = [*self.data.notes, *self._estimation_notes()]
        if self.design.classes < len(self.design.profiles):
            classes, profiles = self.design.classes, len(self.design.profiles)
            split = (
                " A class's probability is split equally among its profiles." if self.design.structure == "free" else ""
            )
            notes.append(f"The items tell apart only {classes:,} classes among the {profiles:,} profiles.{split}")
        guess, success = self.solution.expected.p[self.design.end_cells[0].T]
        if backward := np.array(self.data.items)[guess > success + 1e-6].tolist():
            notes.append(f"Non-masters do better than masters on {listed(backward)}. Check the key and the Q-matrix.")
        return tuple(notes)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the persons, in JSON's types."""
        names = ("model", "estimator", "loglik", "n_parameters", "n_persons", "aic", "bic", "converged")
        return {
            **{name: getattr(self, name) for name in names},
            "structure": self.design.structure,
            "standard_errors": self.standard_errors,
            "profile_accuracy": self.scores.profile_accuracy,
            **{name: records(self.table(name)) for name in self.TABLES},
            "notes": list(self.notes),
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write what `score` needs as JSON, which `load` reads."""
        save(self.calibration, path)
