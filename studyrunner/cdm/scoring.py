"""Classifying persons, and how often that is right."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from studyrunner.cdm.compiled.patterns import pack
from studyrunner.cdm.data import Data, check_new
from studyrunner.cdm.models import labels
from studyrunner.cdm.results import Columns, Result
from studyrunner.cdm.saved import Calibration
from studyrunner.cdm.tiles import posterior_tiles

if TYPE_CHECKING:
    from studyrunner.cdm.fitted import Fit


@dataclass(frozen=True)
class Scores(Result):
    data: Data
    mastery: np.ndarray  # (persons, attributes): posterior probabilities
    profile: np.ndarray  # (persons, attributes), bool: the most likely; of equals, the one with fewest attributes
    profile_probability: np.ndarray  # (persons,)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.data.notes

    @property
    def profile_accuracy(self) -> float:
        """The expected share of persons whose most likely profile is their true one (Wang and others, 2015)."""
        return float(self.profile_probability[self._answered].mean())

    @property
    def attribute_accuracy(self) -> np.ndarray:
        """(attributes,): the same for each attribute of that profile."""
        return np.where(self.profile, self.mastery, 1 - self.mastery)[self._answered].mean(axis=0)

    @property
    def _answered(self) -> np.ndarray:
        return self.data.responses.max(axis=1) >= 0

    def columns(self) -> Columns:
        ids = np.arange(1, len(self.mastery) + 1) if self.data.ids is None else self.data.ids
        mastery = {f"mastery_{name}": column for name, column in zip(self.data.attributes, self.mastery.T, strict=True)}
        return {"id": ids, "profile": labels(self.profile), "profile_probability": self.profile_probability, **mastery}


def score(fit: "Fit | Calibration", responses: Any) -> Scores:
    """Posterior mastery and the most likely profile of any persons, from a fit or a loaded one."""
    model = fit if isinstance(fit, Calibration) else fit.calibration
    design = model.design
    data = check_new(responses, design.q, model.items, model.attributes)
    prior = np.maximum(np.bincount(design.class_of, model.shares), 1e-30)
    within = model.shares / prior[design.class_of]
    class_mastery = design.masters(within)
    order = np.lexsort((design.profiles.sum(axis=1), -within, design.class_of))
    likeliest = order[design.class_sizes.cumsum() - design.class_sizes]

    patterns = pack(data.responses, design.classes)
    count = len(patterns.weight)
    mastery, best, probability = np.empty((count, len(model.attributes))), np.empty(count, np.intp), np.empty(count)
    for rows, posterior in posterior_tiles(patterns, model.cells[design.layout.cell[0]].T, prior):
        mastery[rows] = posterior @ class_mastery
        posterior *= within[likeliest]
        best[rows] = posterior.argmax(axis=1)
        probability[rows] = posterior[np.arange(len(posterior)), best[rows]]
    each = patterns.pattern
    return Scores(
        data, mastery.clip(0, 1)[each], design.profiles[likeliest].astype(bool)[best[each]], probability[each]
    )
