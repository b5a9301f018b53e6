"""Whether a person's answers are ones that the model would give for any profile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from studyrunner.cdm.estimation.bootstrap import chains_of, check_resamples
from studyrunner.cdm.estimation.em import NEGLIGIBLE
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import posterior_tiles
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.frames import MISSING
from studyrunner.cdm.itemfit.bootstrap import TIE
from studyrunner.cdm.qmatrix.scope import require_plain_fit
from studyrunner.cdm.results import ALPHA, Columns, Result
from studyrunner.cdm.simulation.responses import draw_from_columns

RESAMPLES = 10_000  # a p-value near 0.05 then has a Monte Carlo error of 0.002
# The statistic is standardised, so its distribution changes slowly with the length of a long test. From the first of
# these numbers of items, persons whose numbers lie within the second factor share their simulated persons.
MANY_ANSWERS, LIKE_LENGTH = 40, 1.25


@dataclass(frozen=True, repr=False)
class PersonFit(Result):
    """The result of `person_fit`."""

    table: Columns
    share_flagged: float  # weighted, if the persons are
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        flagged = self.table["flagged"]
        return (
            f"The answers of {flagged.sum():,} of {len(flagged):,} persons are flagged as unusual. That is "
            f"{self.share_flagged:.1%} of the population, where chance alone would flag up to {ALPHA:.0%}."
        )

    def columns(self) -> Columns:
        """A row for each person."""
        return self.table


def person_fit(fit: Fit, *, resamples: int | None = None, rng: Any = None) -> PersonFit:
    """Test whether each person's answers are less likely than the fitted model allows.

    Parameters
    ----------
    fit : Fit
        The result of `fit`.
    resamples : int, optional
        The persons who are simulated for each number of items answered. By default 10,000.
    rng : seed or Generator, optional

    Returns
    -------
    PersonFit
        `to_frame()` has each person's `id`, the `items` answered, the `statistic`, its `p_value`, and whether that is
        below 0.05. The p-values are not adjusted for the number of persons.

    Notes
    -----
    In class c, the standardised log-likelihood of the answers x (Drasgow, Levine and Williams, 1985) is

        l_z(c) = Σ_j (x_j − P_jc) logit P_jc / √(Σ_j P_jc (1 − P_jc) logit² P_jc),

    over the items answered, or with partial credit the steps reached. The statistic is its mean over the person's
    posterior, and a low value marks unusual answers. It is far from normal in a short test, and the class is estimated
    from the same answers. So persons are simulated from the fitted population, given the items of real persons who
    answered as many (above 40 items, to within a quarter), and treated alike. If b of B have a statistic no larger,
    p = (b + 1) / (B + 1).

    References
    ----------
    Drasgow, Levine and Williams (1985). Appropriateness measurement with polychotomous item response models and
    standardized indices. British Journal of Mathematical and Statistical Psychology, 38.

    Examples
    --------
    >>> result = cdm.person_fit(cdm.fit(responses, q), rng=1)
    >>> 0.03 < result.share_flagged < 0.07
    True
    """
    require_plain_fit(fit, "Person fit")
    resamples = RESAMPLES if resamples is None else resamples
    check_resamples(resamples)
    fit, rng = fit.by_em(), np.random.default_rng(rng)
    data, steps, filled = fit.data, chains_of(fit.data), fit.solution.prior[0] > NEGLIGIBLE
    success, prior = fit.solution.success[0][:, filled], fit.solution.prior[0, filled]
    weight = data.survey.weight if data.survey else np.ones(fit.n_persons)
    was_given = (data.responses[:, steps.first] if steps else data.responses) != MISSING
    statistic, answered = _statistic(data.responses, success, prior), was_given.sum(axis=1)
    length = np.minimum(answered, MANY_ANSWERS) + np.ceil(
        np.log((answered / MANY_ANSWERS).clip(1)) / np.log(LIKE_LENGTH)
    )
    p_values = np.empty(len(statistic))
    for own in np.unique(length):
        persons, simulated = np.flatnonzero(length == own), []
        for done in range(0, resamples, RESAMPLES):  # in bounded memory
            models = rng.choice(persons, min(RESAMPLES, resamples - done), p=weight[persons] / weight[persons].sum())
            answers = draw_from_columns(rng.choice(len(prior), len(models), p=prior / prior.sum()), success, rng)
            scores = np.where(was_given[models], steps.scores(answers) if steps else answers, np.int8(MISSING))
            simulated.append(_statistic(steps.split(scores) if steps else scores, success, prior))
        no_larger = np.searchsorted(np.sort(np.concatenate(simulated)), statistic[persons] + TIE)
        p_values[persons] = (no_larger + 1) / (resamples + 1)
    table = {
        "id": np.arange(1, len(statistic) + 1) if data.ids is None else data.ids,
        "items": (data.responses[:, data.steps.first if data.steps else slice(None)] != MISSING).sum(axis=1),
        "statistic": statistic,
        "p_value": p_values,
        "flagged": p_values < ALPHA,
    }
    share = float(np.average(table["flagged"], weights=weight))
    return PersonFit(table, share, (*fit.calibration.sample_notes, *fit.model_notes))


def _statistic(responses: np.ndarray, success: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """(persons,): the posterior mean of l_z."""
    logit, patterns = np.log(success / (1 - success)), pack(np.ascontiguousarray(responses, dtype=np.int8), len(prior))
    means, variances = success * logit, success * (1 - success) * logit**2
    values = np.empty(len(patterns.weight))
    for rows, posterior in posterior_tiles(patterns, success, prior):
        answers = responses[patterns.person[rows]]
        answered = (answers != MISSING).astype(float)
        by_class = ((answers == 1) @ logit - answered @ means) / np.sqrt(answered @ variances + 1e-300)
        values[rows] = (posterior * by_class).sum(axis=1)
    return values[patterns.pattern]
