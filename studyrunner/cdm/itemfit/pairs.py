"""Whether two items go together more, or less, than their attributes explain."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from studyrunner.cdm.estimation.bootstrap import chains_of
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.itemfit.replicates import Replicates
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.scope import noun_of, require_plain_fit, steps_notes
from studyrunner.cdm.results import ALPHA, Columns, Result, holm
from studyrunner.cdm.scales import Steps
from studyrunner.errors import UserError
from studyrunner.phrases import counted, named

LEAST_EXPECTED = 5  # persons in each cell of a pair's table: the usual rule for a normal approximation
MOST_ITEMS = 1000  # they make half a million pairs
TILE = 4096  # persons whose answers are held as floats at once. It changes no result


@dataclass(frozen=True, repr=False)
class PairResiduals(Result):
    """The result of `pair_residuals`."""

    table: Columns
    noun: str  # items, or steps
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        table = self.table
        if not (total := np.count_nonzero(~np.isnan(table["p_value"]))):
            return f"No pair of {self.noun} has enough answers to be tested."
        order = np.argsort(table["p_value"], kind="stable")
        pairs = [f"{table['first'][k]} with {table['second'][k]}" for k in order[table["flagged"][order]]]
        if not pairs:
            return f"None of the {total:,} pairs of {self.noun} is flagged."
        verb = "is" if len(pairs) == 1 else "are"
        return f"{len(pairs):,} of {total:,} pairs of {self.noun} {verb} not related as the model says{named(pairs)}."

    def columns(self) -> Columns:
        """A row for each pair that anyone answered."""
        return self.table


def pair_residuals(fit: Fit, *, progress: Progress | None = None) -> PairResiduals:
    """Compare the association of each pair of items with what the fitted model expects.

    Parameters
    ----------
    fit : Fit
        The result of `fit`.
    progress : callable, optional
        Called with the replicates that are done, and their total.

    Returns
    -------
    PairResiduals
        `to_frame()` has a row for each pair: the persons who answered both, the observed and the expected
        correlation, the residuals `fisher_z` and `log_odds`, and a test with Holm's adjustment over all pairs.

    Notes
    -----
    The model expects a share Σ_c π_c P_jc P_kc to pass both items j and k. The residuals are those of Chen, de la Torre
    and Zhang (2013), with their signs: the observed less the expected Fisher's z of the correlation, and the same for
    the log odds ratio. With partial credit the pairs are of steps of different items, among those who reached both.
    An item that is asked only after a right answer to the one before counts as such a step. Otherwise, whether an item
    was given to a person is taken not to depend on the person's attributes.

    The standard errors of that paper take the parameters as known, and so are too large. The statistic here is

        t = (observed − expected covariance) / √(v (1 + 2 s₀ / s) / 3),

    where v is the residual's variance over the design's replicates, or else over a jackknife. A replicate moves the
    estimates by its persons' influence on them, so nothing is refitted unless there are over 1,500 parameters. s is the
    variance of the product of the two centred answers in the observed table, and s₀ in the expected one. An error from
    either table alone skews t where a cell is rare, and this mixture cancels the skew of a rare count. A pair with
    under five persons expected in a cell is not tested.

    References
    ----------
    Chen, de la Torre and Zhang (2013). Relative and absolute fit evaluation in cognitive diagnosis modeling. Journal of
    Educational Measurement, 50.

    Examples
    --------
    >>> copied = np.array(responses)
    >>> copied[::2, 1] = copied[::2, 0]
    >>> cdm.pair_residuals(cdm.fit(copied, q)).to_frame().query("flagged").iloc[0, :2].tolist()
    ['item1', 'item2']
    """
    require_plain_fit(fit, "The check of pairs")
    data, noun = fit.data, noun_of(fit.data)
    if len(data.items) > MOST_ITEMS:
        raise UserError(f"Pairs are checked for up to {MOST_ITEMS:,} {noun}. Analyse the test in parts.")
    fit, responses, steps = fit.by_em(), data.responses, chains_of(data)
    replicates, item = Replicates.of(data.survey, len(responses)), steps.item if steps else np.arange(len(data.items))
    gave = np.hstack([responses == 0, responses == 1])
    persons = _counts(responses >= 0, np.ones(len(responses)))
    first, second = np.nonzero((item[:, None] < item) & (persons > 0))
    # (2, 2, pairs): where each pair's table stands in a matrix that has all wrong answers, and then all right ones.
    offsets = len(item) * np.arange(2)[:, None]
    cells = (first + offsets)[:, None] * 2 * len(item) + (second + offsets)
    counts = _counts(gave, replicates.weight).take(cells)
    latent_group = np.ascontiguousarray(fit.design.latent_group[0].T, np.intp)

    def tables(probabilities: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return _expected(probabilities[latent_group], prior, steps).take(cells)

    with np.errstate(divide="ignore", invalid="ignore"):  # an empty cell or margin gives no value
        observed, expected = _shares(counts), _shares(tables(fit.solution.probabilities, fit.solution.prior[0]))
        covariance, variance = _covariance(observed), np.zeros(len(first))
        residual = covariance - _covariance(expected)
        touched = np.zeros(len(first))  # the replicates that change the weight of anyone who answered the pair
        effects = replicates.effects(fit.solution, lambda *model: _covariance(tables(*model)), progress)
        for (rows, change), effect in zip(replicates.changes(), effects, strict=True):
            changed = _counts(gave[rows], change).take(cells)
            touched += changed.any(axis=(0, 1))
            variance += replicates.factor * (_covariance(counts + changed) - covariance - effect) ** 2
        spread = np.maximum(_product_variance(observed), 1e-12)
        statistic = residual / np.sqrt(variance * (1 + 2 * _product_variance(expected) / spread) / 3)
        squares = _counts(responses >= 0, replicates.weight**2)[first, second]
        effective = counts.sum(axis=(0, 1)) ** 2 / squares  # Kish's number of persons
        statistic[(effective * expected.min(axis=(0, 1)) < LEAST_EXPECTED) | ~np.isfinite(statistic)] = np.nan
        sizes = {
            "correlation": _correlation(observed),
            "expected": _correlation(expected),
            "fisher_z": np.arctanh(_correlation(observed)) - np.arctanh(_correlation(expected)),
            "log_odds": _log_odds_ratio(observed) - _log_odds_ratio(expected),
        }
    df = (replicates.df - (replicates.size - touched)).clip(1)
    p_values, names = 2 * stdtr(df, -np.abs(statistic)), np.array(data.items)
    table = {
        "first": names[first],
        "second": names[second],
        "persons": persons[first, second].astype(int),
        "statistic": statistic,
        "p_value": p_values,
        "p_adjusted": holm(p_values),
        "flagged": holm(p_values) < ALPHA,
        **{name: np.where(np.isfinite(values), values, np.nan) for name, values in sizes.items()},
    }
    notes = [*fit.calibration.sample_notes, *fit.model_notes, *steps_notes(data)]
    if untested := int(np.isnan(p_values).sum()):
        notes.append(f"Too few persons give one of the four pairs of answers to test {counted(untested, 'pair')}.")
    return PairResiduals(table, noun, tuple(notes))


def _counts(is_true: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(columns, columns): the weight of the persons of whom both columns of `is_true` (persons, columns) hold."""
    total = (part := is_true[:TILE].astype(float)).T * weight[:TILE] @ part
    for start in range(TILE, len(is_true), TILE):
        total += _counts(is_true[start : start + TILE], weight[start : start + TILE])
    return total


def _expected(success: np.ndarray, prior: np.ndarray, steps: Steps | None) -> np.ndarray:
    """The probability of each two answers, wrong ones first. A step's answer needs the steps before it to be passed."""
    reached = np.ones_like(success)
    for step in np.flatnonzero(steps.number > 1) if steps else ():
        reached[step] = reached[step - 1] * success[step - 1]
    gives = np.vstack([reached * (1 - success), reached * success])
    return gives * prior @ gives.T


def _shares(tables: np.ndarray) -> np.ndarray:
    """Here and below, `tables` are (2, 2, pairs)."""
    return tables / tables.sum(axis=(0, 1))


def _covariance(tables: np.ndarray) -> np.ndarray:
    return (tables[0, 0] * tables[1, 1] - tables[0, 1] * tables[1, 0]) / tables.sum(axis=(0, 1)) ** 2


def _correlation(tables: np.ndarray) -> np.ndarray:
    return _covariance(tables) / np.sqrt(tables.sum(axis=0).prod(axis=0) * tables.sum(axis=1).prod(axis=0))


def _log_odds_ratio(tables: np.ndarray) -> np.ndarray:
    return np.log(tables[0, 0] * tables[1, 1] / (tables[0, 1] * tables[1, 0]))


def _product_variance(tables: np.ndarray) -> np.ndarray:
    """Of (x_j − its mean) (x_k − its mean). An answer's distance from its mean is the other answer's share."""
    distances = tables.sum(axis=1)[::-1, None] * tables.sum(axis=0)[None, ::-1]
    return (tables * distances**2).sum(axis=(0, 1)) - _covariance(tables) ** 2
