"""Classifying persons, and how often that is right."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from studyrunner.cdm.data import MISSING, Data, check_new
from studyrunner.cdm.estimation.patterns import TILE_FLOATS, Patterns, pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.fitting.calibration import LEAST_PROBABILITY, Calibration, labels_in_levels
from studyrunner.cdm.models.identifiability import undetermined
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.results import Columns, Result
from studyrunner.phrases import counted

DECISIVE = 0.8  # odds of four to one, so that even the closest decisions are right four times in five
DECISIONS = np.array(["not mastered", "undecided", "mastered"], dtype=object)


class Fitted(Protocol):
    """A `Fit`, or a `Calibration`."""

    @property
    def classifier(self) -> Calibration: ...


@dataclass(frozen=True, repr=False)
class Scores(Result):
    """The result of `score`. A person with no answers has no profile: a row of False, with a probability of NaN.

    If attributes have levels, the arrays have a column for each level, which is about having reached it. Shares of
    persons are weighted if the data are.
    """

    data: Data
    mastery: np.ndarray  # (persons, attributes): posterior probabilities
    profile: np.ndarray  # (persons, attributes), bool: the most likely; of equals, the one with fewest attributes
    profile_probability: np.ndarray  # (persons,)
    decision: np.ndarray  # (persons, attributes): 1 for mastered, −1 for not mastered, 0 for undecided
    identified: np.ndarray  # (attributes,), bool
    notes: tuple[str, ...]
    is_from_small_sample: bool = False  # whether the fit had too few persons for its parameters

    @property
    def answered(self) -> np.ndarray:
        """(persons,), bool: who gave any answer."""
        return ~np.isnan(self.profile_probability)

    @property
    def item_scores(self) -> np.ndarray:
        """(persons, items), int8: the points on each item, or MISSING."""
        return self.data.steps.scores(self.data.responses) if self.data.steps else self.data.responses

    @property
    def measured(self) -> np.ndarray:
        """(persons, attributes), bool: whether the person answered an item, or reached a step, that needs it.

        Where not, the probability of mastery comes only from how the attributes go together. A level also counts as
        measured if its decision follows from a measured one: a higher level was reached, or a lower one was not.
        """
        asked = (self.data.responses != MISSING) @ self.data.q
        if not (levels := self.data.levels):
            return asked
        is_above = (levels.attribute[:, None] == levels.attribute) & (levels.level[:, None] > levels.level)
        return asked | (asked & (self.decision > 0)) @ is_above | (asked & (self.decision < 0)) @ is_above.T

    @property
    def level(self) -> np.ndarray:
        """(persons, attributes), int: the most likely profile, as the level of each attribute."""
        return self.data.levels.highest(self.profile) if self.data.levels else self.profile.astype(np.intp)

    @property
    def rates(self) -> np.ndarray:
        """(attributes,): the mean probability of mastery, among those who gave any answer."""
        return self._mean(self.mastery)

    @property
    def profile_accuracy(self) -> float:
        """The expected share of persons whose most likely profile is their true one (Wang and others, 2015)."""
        return float(self._mean(self.profile_probability))

    @property
    def attribute_accuracy(self) -> np.ndarray:
        """(attributes,): the same for each attribute of that profile; NaN for one that is not identified."""
        return np.where(self.identified, self._mean(np.where(self.profile, self.mastery, 1 - self.mastery)), np.nan)

    @property
    def undecided(self) -> np.ndarray:
        """(attributes,): the share who are undecided, among those who gave any answer."""
        return self._mean(self.decision == 0)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        answered, survey = self.answered, self.data.survey
        if not answered.any():
            return np.full(values.shape[1:], np.nan)
        return np.average(values[answered], axis=0, weights=survey.weight[answered] if survey else None)

    @property
    def headline(self) -> str:
        return (
            f"Scores of {counted(len(self.mastery), 'person')}, with a profile accuracy of {self.profile_accuracy:.2f}."
        )

    @property
    def accuracy_sentence(self) -> str:
        return f"If the model holds, {self.profile_accuracy:.0%} of the most likely profiles are wholly right."

    def columns(self) -> Columns:
        ids = np.arange(1, len(self.mastery) + 1) if self.data.ids is None else self.data.ids
        profiles = labels_in_levels(self.profile, self.data.levels).astype(object)
        profiles[~self.answered] = None
        names, points = self.data.attributes, self.item_scores
        table = {
            "id": ids,
            "profile": profiles,
            "profile_probability": self.profile_probability,
            **{f"mastery_{name}": self.mastery[:, k] for k, name in enumerate(names)},
            **{f"decision_{name}": DECISIONS[self.decision[:, k] + 1] for k, name in enumerate(names)},
            "raw_score": points.clip(min=0).sum(axis=1),
            "items_answered": (points != MISSING).sum(axis=1),
        }
        for name, column in self.data.other_columns.items():
            while name.casefold() in map(str.casefold, table):
                name = f"input_{name}"
            table[name] = column
        return table


def score(fit: Fitted, responses: Any) -> Scores:
    """Give any persons their probabilities of mastery, a decision on each attribute, and their most likely profile.

    Parameters
    ----------
    fit : Fit or Calibration
        The result of `fit` or of `load`. Pass `fit.calibration` to take the estimates as exact in any sample.
    responses : array or data frame, (persons, items)
        Answers to the fit's items. With partial credit they are the items' scores, as `fit` takes them.

    Returns
    -------
    Scores

    Notes
    -----
    The posterior of profile α is P(α | x) ∝ P(α) Πⱼ P(xⱼ | α). Where the error of the estimates matters, it is averaged
    over draws of the parameters from their own posterior.

    An attribute is mastered, or not mastered, if that has a probability of at least 0.8, and otherwise undecided. A
    class whose profiles differ on the attribute counts for neither side, as no answer tells those profiles apart.

    An attribute with levels gets a probability and a decision for each level, such as `algebra>=2`, which are about
    having reached at least that level. The table writes the profile in levels, and `level` holds it as numbers.

    The table ends with `raw_score`, which is the sum of the person's points, `items_answered`, and the other columns of
    the responses. One of those that has the name of an earlier column gets `input_` before it.

    Examples
    --------
    >>> cdm.score(fit, responses[:3]).mastery.shape
    (3, 3)
    """
    model = fit.classifier
    design, within, size = model.design, model.within_class, len(model.attributes)
    data = check_new(responses, design.q, model.items, model.attributes, model.steps)
    if model.levels:
        data = replace(data, attributes=model.attributes, levels=model.levels)
    if isinstance(responses, Data) and responses.survey:
        data = replace(data, survey=responses.survey)
    class_mastery = design.masters(within)
    if design.classes < len(design.profiles):
        determined = ~undetermined(design)
        class_mastery = np.hstack([class_mastery, class_mastery * determined, (1 - class_mastery) * determined])
    order = np.lexsort((design.profiles.sum(axis=1), -within, design.class_of))
    likeliest_in_class = order[design.class_sizes.cumsum() - design.class_sizes]

    patterns = pack(data.responses, design.classes)
    count = len(patterns.weight)
    mastery, decision = np.empty((count, size)), np.empty((count, size), np.int8)
    best, probability = np.empty(count, np.intp), np.empty(count)
    for rows, posterior in _posteriors(model, data.responses, patterns):
        sums = posterior @ class_mastery
        mastery[rows] = sums[:, :size]
        has, lacks = (sums, 1 - sums) if sums.shape[1] == size else np.hsplit(sums[:, size:], 2)
        decision[rows] = (has >= DECISIVE).astype(np.int8) - (lacks >= DECISIVE)
        posterior *= within[likeliest_in_class]
        best[rows] = posterior.argmax(axis=1)
        probability[rows] = posterior[np.arange(len(posterior)), best[rows]]
    profile, has_no_answers = design.profiles[likeliest_in_class].astype(bool)[best], ~patterns.nodes.any(axis=1)
    profile[has_no_answers], probability[has_no_answers], decision[has_no_answers] = False, np.nan, 0
    each, notes = patterns.pattern, (*model.sample_notes, *data.notes, *model.identification_notes)
    by_person = mastery.clip(0, 1)[each], profile[each], probability[each], decision[each]
    return Scores(data, *by_person, model.identified, notes, bool(model.sample_notes))


def expected_accuracy(model: Calibration, scores: Scores) -> float:
    """The share of the profiles in `scores` that are right according to another model of the same test."""
    design, responses, survey = model.design, scores.data.responses, scores.data.survey
    patterns = pack(responses, design.classes, weights=survey.weight if survey else None)
    profiles = np.searchsorted(numbers(design.profiles), numbers(scores.profile[patterns.person]))
    classes, weights = design.class_of[profiles], patterns.weight * model.within_class[profiles]
    tiles = _posteriors(model, responses, patterns)
    right = sum(weights[rows] @ tile[np.arange(len(tile)), classes[rows]] for rows, tile in tiles)
    return right / patterns.weight.sum()


def _posteriors(model: Calibration, responses: np.ndarray, patterns: Patterns) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of patterns with their posteriors (patterns, classes): at the estimates, or averaged over any draws."""
    latent_group, draws = model.design.latent_group[0].T, model.draws
    if draws is None:
        yield from posterior_tiles(patterns, model.success[latent_group], model.class_probabilities)
        return
    classes = model.design.classes
    step = TILE_FLOATS // classes
    for first in range(0, len(patterns.person), step):
        block = pack(responses[patterns.person[first : first + step]], classes, merge=False)
        total = np.zeros((len(block.person), classes))
        for success, prior in zip(draws.success, draws.classes, strict=True):
            for rows, posterior in posterior_tiles(block, success[latent_group], np.maximum(prior, LEAST_PROBABILITY)):
                total[rows] += posterior
        yield slice(first, first + len(total)), total / len(draws.success)
