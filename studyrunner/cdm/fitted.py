"""A fitted model, and the tables that describe it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from studyrunner.cdm.covariance import EMPTY, covariance, scored_classes
from studyrunner.cdm.data import Data
from studyrunner.cdm.design import Design
from studyrunner.cdm.estimation import Solution
from studyrunner.cdm.models import LINKS, MODELS, labels, slope
from studyrunner.cdm.resampling import estimation_errors
from studyrunner.cdm.results import Columns, frame, listed, records
from studyrunner.cdm.saved import Calibration, save
from studyrunner.cdm.scoring import Scores, score
from studyrunner.cdm.starts import SAME

if TYPE_CHECKING:
    import pandas as pd

PERSONS_A_PARAMETER = 5
UNINFORMED = 10  # a probability's standard error past this says only that nobody is in its cell


@dataclass(frozen=True, repr=False)
class Fit:
    """The result of `fit`. Standard errors and tables are computed when first asked for."""

    data: Data
    solution: Solution
    asked_errors: str | None = None
    start_logliks: tuple[float, ...] = ()

    estimator: ClassVar[str] = "em"
    TABLES: ClassVar[tuple[str, ...]] = ("items", "probabilities", "coefficients", "profiles", "attributes")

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
        names = {curve.model for curve in self.design.item_curves}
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
    def covariance(self) -> np.ndarray:
        """Of the item parameters, in the order of `design.parameters`."""
        if self.standard_errors == "bootstrap":
            return self._resampled[0].T @ self._resampled[0] / len(self._resampled[0])
        return covariance(self.solution, self.standard_errors)

    @cached_property
    def standard_errors(self) -> str:
        """Their kind. In a small sample the outer product's inverse is several times too large, or does not exist."""
        design, members = self.design, self.solution.expected.members
        free = design.structure == "free"
        parameters = design.layout.parameters[-1] + free * (np.count_nonzero(members > EMPTY) - 1)
        kind = self.asked_errors or ("complete" if self.n_persons >= PERSONS_A_PARAMETER * parameters else "bootstrap")
        return "bootstrap" if kind == "complete" and free and scored_classes(self.solution) is None else kind

    @cached_property
    def _resampled(self) -> tuple[np.ndarray, np.ndarray]:
        return estimation_errors(self.solution)

    @cached_property
    def _cell_covariances(self) -> list[np.ndarray]:
        """For each of the design's batches: (items, cells, cells)."""
        blocks = []
        for curve, cells, own in self.design.batches:
            if self.standard_errors == "bootstrap":
                errors = self._resampled[1].T[cells]
                blocks.append(errors @ errors.mT / errors.shape[2])
            else:
                slopes = slope(curve.link, self.solution.expected.p[cells])[:, :, None] * curve.design
                blocks.append(slopes @ self.covariance[own[:, :, None], own[:, None]] @ slopes.mT)
        return blocks

    @cached_property
    def _cell_errors(self) -> np.ndarray:
        errors = np.empty(len(self.calibration.cells))
        for (_, cells, _), blocks in zip(self.design.batches, self._cell_covariances, strict=True):
            errors[cells] = np.sqrt(np.abs(blocks.diagonal(axis1=1, axis2=2)))
        return np.where(errors < UNINFORMED, errors, np.nan)

    @cached_property
    def calibration(self) -> Calibration:
        """What scoring needs, without the data."""
        cells = self.solution.expected.p[: self.design.layout.cells[len(self.data.items)]]
        return Calibration(
            self.data.items, self.data.attributes, self.design, cells, self.solution.profile_probabilities[0]
        )

    @cached_property
    def scores(self) -> Scores:
        """The classification of the persons who were fitted, and its accuracy."""
        return score(self, self.data)

    def _items(self) -> Columns:
        bounds, p = self.design.layout.cells[: len(self.data.items) + 1], self.solution.expected.p
        return {
            "item": self.data.items,
            "model": [curve.model for curve in self.design.item_curves],
            "guess": p[bounds[:-1]],
            "slip": 1 - p[bounds[1:] - 1],
            "guess_se": self._cell_errors[bounds[:-1]],
            "slip_se": self._cell_errors[bounds[1:] - 1],
        }

    def _probabilities(self) -> Columns:
        curves = self.design.item_curves
        return {
            "item": np.repeat(self.data.items, [len(curve.patterns) for curve in curves]),
            "mastered": [label for curve in curves for label in labels(curve.mastered)],
            "probability": self.calibration.cells,
            "se": self._cell_errors,
        }

    def _coefficients(self) -> Columns:
        design, size = self.design, self.design.n_item_parameters
        estimates, errors = np.empty(size), np.empty(size)
        for (curve, cells, own), blocks in zip(design.batches, self._cell_covariances, strict=True):
            link, p, solver = MODELS[curve.model].link, self.solution.expected.p[cells], curve.effects[1]
            slopes = solver / slope(link, p)[:, None]
            unknown = np.isnan(self._cell_errors[cells]) @ (np.abs(solver.T) > 1e-9)
            estimates[own] = LINKS[link](p) @ solver.T
            errors[own] = np.where(unknown, np.nan, np.sqrt(np.abs((slopes @ blocks * slopes).sum(axis=2))))
        pairs = zip(design.item_curves, self.data.q.tolist(), strict=True)
        terms = [term for curve, row in pairs for term in curve.terms(list(compress(self.data.attributes, row)))]
        items = np.repeat(self.data.items, np.diff(design.layout.parameters)[: len(self.data.items)])
        return {"item": items, "term": terms, "estimate": estimates, "se": errors}

    def _profiles(self) -> Columns:
        return {"profile": labels(self.design.profiles), "probability": self.calibration.shares}

    def _attributes(self) -> Columns:
        columns = {
            "attribute": self.data.attributes,
            "mastery": self.calibration.shares @ self.design.profiles,
            "accuracy": self.scores.attribute_accuracy,
        }
        if self.design.structure == "higher_order":
            columns["intercept"], columns["slope"] = (
                self.solution.theta[self.design.n_item_parameters :].reshape(-1, 2).T
            )
        return columns

    def table(self, name: str) -> Columns:
        """One of `TABLES` as plain columns, for callers that do without pandas."""
        return getattr(self, f"_{name}")()

    @property
    def items(self) -> "pd.DataFrame":
        """Guess (success with none of the item's attributes) and slip (failure with all), with standard errors."""
        return frame(self._items())

    @property
    def probabilities(self) -> "pd.DataFrame":
        """Success for each pattern of an item's own attributes; for DINA and DINO, for none and all of them."""
        return frame(self._probabilities())

    @property
    def coefficients(self) -> "pd.DataFrame":
        """Each item's intercept and effects, on the scale of its model's link."""
        return frame(self._coefficients())

    @property
    def profiles(self) -> "pd.DataFrame":
        """The probability of each profile, written with the first attribute leftmost."""
        return frame(self._profiles())

    @property
    def attributes(self) -> "pd.DataFrame":
        """The share of persons who master each attribute, and the share classified rightly on it."""
        return frame(self._attributes())

    def persons(self) -> "pd.DataFrame":
        """Each person's most likely profile and posterior mastery."""
        return self.scores.to_frame()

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
        if self.standard_errors == "bootstrap" != self.asked_errors:
            notes.append("There are too few persons for complete standard errors, so these are from a bootstrap.")
        if empty := int(np.isnan(self._cell_errors).sum()):
            notes.append(f"{empty} success probabilities have no standard error: the data say nothing of them.")
        return notes

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was handled or deserves care, in sentences."""
        notes = [*self.data.notes, *self._estimation_notes()]
        if self.design.classes < len(self.design.profiles):
            notes.append(
                f"The items tell apart only {self.design.classes:,} classes among the "
                f"{len(self.design.profiles):,} profiles."
                + " A class's probability is split equally among its profiles."
                * (self.design.structure == "free")
            )
        items = self._items()
        if backward := np.array(self.data.items)[items["guess"] > 1 - items["slip"] + 1e-6].tolist():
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
