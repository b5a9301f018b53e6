"""A fitted model without its data, which is all that the scoring of persons needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studyrunner.cdm.data import MAX_ATTRIBUTES
from studyrunner.cdm.estimation.draws import Draws
from studyrunner.cdm.models.arrays import SMALLEST_ROOT
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.identifiability import obstacles
from studyrunner.cdm.models.profiles import labels
from studyrunner.cdm.scales import Levels, Steps
from studyrunner.phrases import counted, listed

LEAST_PROBABILITY = SMALLEST_ROOT**2  # of a class, so that every person has a likelihood
# With fewer and poor items, the estimates' error costs 3 to 6 right profiles in 100 (docs/findings/accuracy.md).
LEAST_PERSONS_PER_PARAMETER = 3
# Further items bring as many answers as parameters, so a person who answers more than this counts for more.
USUAL_ANSWERS = 60


def persons_needed(parameters: int, design: Design, missing: float) -> int:
    """The least sample for so many estimated `parameters`, where a share of the responses is `missing`.

    If a person gives J answers and J is over `USUAL_ANSWERS`, each item parameter counts as `USUAL_ANSWERS` / J.
    """
    of_items = int(design.parameter_counts[0, ~design.fixed].sum())
    weight = USUAL_ANSWERS / max(len(design.fixed) * (1 - missing), USUAL_ANSWERS)
    return round(LEAST_PERSONS_PER_PARAMETER * (parameters - of_items * (1 - weight)))


def labels_in_levels(profiles: np.ndarray, levels: Levels | None) -> np.ndarray:
    """Binary profiles as text, with each attribute's level: `0210`, or `0_12_1_0` if a level has two digits."""
    if levels is None:
        return labels(profiles)
    highest = levels.highest(profiles)
    return labels(highest) if levels.level.max() < 10 else np.array(["_".join(row) for row in highest.astype(str)])


@dataclass(frozen=True, repr=False)
class Calibration:
    """Persons' posteriors are averaged over the `draws` if there are any, and otherwise taken at the estimates."""

    items: tuple[str, ...]
    attributes: tuple[str, ...]
    design: Design
    success: np.ndarray  # (latent groups,)
    profile_probabilities: np.ndarray  # (profiles,)
    sample: tuple[int, int] | None = None  # the persons who were fitted, and the parameters estimated from them
    draws: Draws | None = None
    steps: Steps | None = None  # as in `Data`: `items` are then the steps
    levels: Levels | None = None  # and `attributes` the binary ones that stand for the levels
    missing: float = 0.0  # the share of the fitted responses that were missing

    def __repr__(self) -> str:
        items, attributes = (self.steps or self).items, (self.levels or self).attributes
        return f"Calibration({counted(len(items), 'item')}, {counted(len(attributes), 'attribute')})"

    def profile_labels(self, profiles: np.ndarray) -> np.ndarray:
        return labels_in_levels(profiles, self.levels)

    @property
    def classifier(self) -> "Calibration":
        """Itself, so that it can stand in for a fit in `score`."""
        return self

    @cached_property
    def class_probabilities(self) -> np.ndarray:
        return np.maximum(np.bincount(self.design.class_of, self.profile_probabilities), LEAST_PROBABILITY)

    @property
    def within_class(self) -> np.ndarray:
        """(profiles,): each one's share of its class."""
        if self.draws:
            return self.draws.within_class
        return self.profile_probabilities / self.class_probabilities[self.design.class_of]

    @cached_property
    def identified(self) -> np.ndarray:
        """(attributes,), bool"""
        return np.array([not reason for reason in obstacles(self.design, self.attributes)])

    @property
    def identification_notes(self) -> list[str]:
        if self.identified.all():
            return []
        names = np.array(self.attributes)[~self.identified]
        return [
            f"The Q-matrix cannot identify {listed(names, MAX_ATTRIBUTES)} (qcheck says why). Such an attribute gets "
            "no accuracy, and its rate of mastery and the profiles rest partly on assumption: go by the decisions."
        ]

    @property
    def sample_notes(self) -> list[str]:
        """A note if the sample cannot support the fit."""
        if self.sample is None:
            return []
        persons, parameters = self.sample
        if persons >= (needed := persons_needed(parameters, self.design, self.missing)):
            return []
        return [
            f"The sample is too small for this model: the fit has {counted(persons, 'person')} for {parameters:,} "
            f"distinct parameters, and needs about {needed:,}. To classify "
            "persons, use score with a fit saved from a larger sample on the same test."
        ]
