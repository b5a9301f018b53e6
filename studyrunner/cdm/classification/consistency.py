"""How often a second sitting of the test would classify a person as the first did."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from studyrunner.cdm.estimation.em import NEGLIGIBLE, Solution
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.qmatrix.scope import require_plain_fit
from studyrunner.cdm.results import Columns, Result

WHOLE_PROFILE = "(whole profile)"


@dataclass(frozen=True, repr=False)
class Consistency(Result):
    """The result of `consistency`. Its table has a row for the whole profile, and then one for each attribute."""

    names: tuple[str, ...]
    consistency: np.ndarray
    chance: np.ndarray  # the agreement of two persons taken at random
    notes: tuple[str, ...]

    @property
    def profile(self) -> float:
        """The consistency of the whole profile."""
        return float(self.consistency[0])

    @property
    def attributes(self) -> np.ndarray:
        """(attributes,): the consistency of each; NaN for one that is not identified."""
        return self.consistency[1:]

    @property
    def headline(self) -> str:
        return f"A second sitting would give {self.profile:.0%} of the persons the same profile."

    def columns(self) -> Columns:
        kappa = (self.consistency - self.chance) / np.where(self.chance < 1, 1 - self.chance, np.nan)
        return {"attribute": self.names, "consistency": self.consistency, "chance": self.chance, "kappa": kappa}


def consistency(fit: Fit) -> Consistency:
    """The share of persons who would be classified alike on two independent sittings of the test.

    Parameters
    ----------
    fit : Fit
        The result of `fit`. Each person is classified by the most likely profile.

    Returns
    -------
    Consistency
        `to_frame()` has the consistency of the whole profile and of each attribute, the agreement that chance would
        give, and Cohen's kappa. An attribute with levels is classified alike if it gets the same level.

    Notes
    -----
    Persons of one class c answer alike but for chance, so the consistency is Σ_c π_c Σ_k P(k | c)², where P(k | c) is
    the chance that one of them is classified as k. With a_ic the posterior of person i times the sampling weight, the
    inner sum is estimated from the pairs of different persons:

        Σ_{i ≠ h} a_ic a_hc [i and h are classified alike] / Σ_{i ≠ h} a_ic a_hc.

    Pairing a person with themselves would overstate it where classes are thinly filled. With missing answers or
    booklets, each sitting has the items of a person taken at random. The figures hold only as far as the model does.

    References
    ----------
    Johnson and Sinharay (2018). Measures of agreement to assess attribute-level classification accuracy and
    consistency for cognitive diagnostic assessments. Journal of Educational Measurement, 55.

    Examples
    --------
    >>> result = cdm.consistency(cdm.fit(responses, q))
    >>> bool(result.profile < result.attributes.min() < 1)
    True
    """
    require_plain_fit(fit, "Consistency")
    fit = fit.by_em()
    data, scores = fit.data, fit.scores
    weight = data.survey.weight if data.survey else np.ones(fit.n_persons)
    classified = [np.unique(own, return_inverse=True)[1] for own in (numbers(scores.profile), *scores.level.T)]
    agreement = _agreement(fit.solution, weight, classified)
    chance = np.array([np.square(np.bincount(own, weight) / weight.sum()).sum() for own in classified])
    unidentified = np.flatnonzero(~scores.identified)
    agreement[1 + (data.levels.attribute[unidentified] if data.levels else unidentified)] = np.nan
    notes = (*fit.calibration.sample_notes, *fit.model_notes, *fit.calibration.identification_notes)
    return Consistency((WHOLE_PROFILE, *(data.levels or data).attributes), agreement, chance, notes)


def _agreement(solution: Solution, weight: np.ndarray, classified: list[np.ndarray]) -> np.ndarray:
    """The consistency of each classification, which gives every person a number from 0."""
    patterns, filled = solution.patterns, np.flatnonzero(solution.prior[0] > NEGLIGIBLE)
    squared_weight = np.bincount(patterns.pattern, weight**2)
    tables, with_self = [np.zeros((own.max() + 1, len(filled))) for own in classified], np.zeros(len(filled))
    for rows, tile in solution.posterior_tiles():
        posterior = tile[:, filled]
        with_self += squared_weight[rows] @ posterior**2
        for table, own in zip(tables, classified, strict=True):
            places = own[patterns.person[rows]], np.arange(len(posterior))
            table += sparse.csr_array((patterns.weight[rows], places), shape=(len(table), len(posterior))) @ posterior
    persons = tables[0].sum(axis=0)
    pairs = persons**2 - with_self
    has_pairs = pairs > 1e-9 * persons**2  # beyond rounding error
    alike = np.array([np.square(table).sum(axis=0) - with_self for table in tables])
    return np.average(alike[:, has_pairs] / pairs[has_pairs], axis=1, weights=persons[has_pairs]).clip(0, 1)
