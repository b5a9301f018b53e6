"""Whether an item needs all of G-DINA: a test of each reduced model, and the model to suggest."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.bootstrap import check_resamples, resample
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.starts import best_of_starts, refit_as
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.modelfit.reduced_statistics import STATISTICS, Statistic
from studyrunner.cdm.modelfit.scope import require_one_population, require_simple_sample
from studyrunner.cdm.modelfit.shrinkage import attributes_without_own_item
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.items import MODELS, item_response_function, model_name
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.candidates import with_rows
from studyrunner.cdm.results import ALPHA, Columns, ItemTests, chi_square_p, holm
from studyrunner.errors import UserError
from studyrunner.phrases import listed

CLEAR_REJECTION = 1e-6  # a plain p-value below this rejects at any scale, so the item stays G-DINA in the resamples
LEAST_ALIKE, MOST_REPEATS = 10, 4  # with fewer items of a length, the resamples are multiplied to make up for them


@dataclass(frozen=True, repr=False)
class Reduction(ItemTests):
    """The result of `reduce_items`."""

    suggested: dict[str, str]  # for every item, a model: `cdm.fit` takes this as it is
    fit: Fit  # of G-DINA, on which the tests were made
    test: str  # `score` or `wald`
    preferred: str | None = None  # the model suggested wherever it is not flagged, if BIC overruled the choice by item

    @property
    def headline(self) -> str:
        counts = Counter(self.suggested[item] for item in self.items).most_common()
        models = ", ".join(f"{name} for {count}" for name, count in counts) or "none"
        return f"Suggested models of the items with two attributes or more: {models}."


def reduce_items(
    fit: Fit,
    models: Sequence[str] = (),
    *,
    test: str = "score",
    resamples: int = 0,
    rng: Any = 0,
    progress: Progress | None = None,
) -> Reduction:
    """Test each reduced model against G-DINA, on every item with two attributes or more.

    Parameters
    ----------
    fit : Fit
        A fit of G-DINA. Any other is first refitted as G-DINA.
    models : str or sequence of str, optional
        The reduced models to test. By default, every model that is not saturated.
    test : {"score", "wald"}
        The score test holds its size in small samples. The Wald test, which other software reports, needs `resamples`
        for that: give 30 or more.
    resamples : int
        The data sets that calibrate each model's test. With 0, `p_value` is `p_chi_square`.
    rng : seed or Generator
        Of the resamples.
    progress : callable, optional
        Called with the work done on the resamples, and its total.

    Returns
    -------
    Reduction
        Its `to_frame()` has a row for each model and tested item. `suggested` gives every item a model, and `fit` takes
        it as `model`. Among the models that are not flagged it is the one with the fewest parameters, and of those the
        one with the largest p-value. A tested item keeps G-DINA only if every reduced model is flagged. An item with
        one attribute is given as `gdina`, since all models are the same on it.

    Notes
    -----
    The score test is made at empirical Bayes estimates of G-DINA, which shrink every item toward the simple models.
    Let P₀ be an item's success probabilities there, S their score, and

        I = Σ_i w_i w_i' / (μ_i (1 − μ_i)),    with μ_i = w_i' P₀,

    their information, where w_i is person i's posterior over the item's latent groups given the other items. One step
    of Fisher scoring undoes the item's own shrinkage, P₁ = P₀ + I⁻¹ S. The statistic is

        min (P₁ − P)' I (P₁ − P),    over the P that the reduced model allows.

    If some attribute has no item of its own, the data leave its meaning partly open. The score test is then made at
    three estimates, from different priors and starts, and reports the one with the largest p-value. Such
    tests reject little, and models that pass one by one can fit badly together. So the suggested models are then
    fitted, and so is each reduced model on all items where it is not flagged. The fit with the lowest BIC is suggested.

    The Wald statistic is (R η)' (R V R')⁻¹ (R η), where η is the maximum likelihood estimate on the scale of the
    reduced model's link, V is its covariance, and the model holds exactly when R η = 0.

    `p_chi_square` refers either statistic to χ² on the number of parameters that the model saves. Latent groups with
    under five persons are left out. With `resamples`, `p_value` is from a scaled χ² with the mean and variance that the
    statistic has in data sets drawn under the reduced model, over the items with as many attributes.

    References
    ----------
    de la Torre and Lee (2013). Evaluating the Wald test for item-level comparison of saturated and reduced models in
    cognitive diagnosis. Journal of Educational Measurement, 50.

    Satterthwaite (1946). An approximate distribution of estimates of variance components. Biometrics Bulletin, 2.

    Examples
    --------
    >>> result = cdm.reduce_items(fit, ["DINA", "A-CDM"])
    >>> {result.suggested[item] for item in result.items}
    {'dina'}
    """
    reduced = [name for name, model in MODELS.items() if not model.is_saturated]
    models = [model_name(name) for name in ([models] if isinstance(models, str) else models)] or reduced
    if not set(models) <= set(reduced):
        raise UserError(f"The reduced models are {', '.join(reduced)}. Choose from those.")
    if test not in STATISTICS:
        raise UserError(f"There is no test {test!r}. Choose {' or '.join(STATISTICS)}.")
    subject = "A score or Wald test of reduced models"
    require_one_population(fit, subject)
    require_simple_sample(fit, subject, "Fit the reduced model, and test its items' fit.")
    check_resamples(resamples, least=0)
    design, data, rng = fit.design, fit.data, np.random.default_rng(rng)
    if design.monotone or set(design.models) & set(reduced):
        fit = _refitted(fit, "gdina")
    tested = np.flatnonzero(data.q.sum(axis=1) > 1)
    items, sizes = [data.items[item] for item in tested], data.q[tested].sum(axis=1)
    statistics, dfs = STATISTICS[test](fit.solution, models)[:, :, tested]
    methods = {}
    for done, (name, statistic, df) in enumerate(zip(models, statistics, dfs, strict=True)):
        plain = p_value = chi_square_p(statistic, df)
        if resamples and len(null := tested[plain > CLEAR_REJECTION]):
            bootstrap = partial(resample, rng=rng, progress=_part_of(progress, done, len(models)))
            mean, variance = _null_moments(fit.solution, null, name, STATISTICS[test], resamples, bootstrap)[:, sizes]
            p_value = chi_square_p(2 * statistic * mean / variance, 2 * df * mean**2 / variance)
        methods[name] = {"statistic": statistic, "df": df, "p_value": p_value, "p_chi_square": plain}
    suggested = dict.fromkeys(data.items, "gdina") | dict(zip(items, _simplest_unflagged(methods, sizes), strict=True))
    notes, preferred = [*fit.model_notes, *_notes(data, dfs, test, resamples)], None
    if items and attributes_without_own_item(data.q).any():
        choices: dict[str | None, dict[str, str]] = {None: suggested}
        for name, columns in methods.items():
            choice = suggested | dict.fromkeys(compress(items, ~(holm(columns["p_value"]) < ALPHA)), name)
            if choice not in choices.values():
                choices[name] = choice
        bic = {name: _refitted(fit, list(choice.values())).bic for name, choice in choices.items()}
        if preferred := min(bic, key=bic.__getitem__):
            suggested = choices[preferred]
            notes.append(
                f"The simplest models that pass item by item fit worse together (BIC {bic[None]:,.1f}) than "
                f"{preferred} on every item where it is not flagged (BIC {bic[preferred]:,.1f}), so that is suggested."
            )
    return Reduction(items, methods, tuple(notes), suggested, fit, test, preferred)


def _refitted(fit: Fit, models: str | Sequence[str]) -> Fit:
    """The same data under other item models, without `monotone`. The starts are those of `fit` with no seed."""
    design = make_design(fit.data.q, models, structure=fit.design.structure, hierarchy=fit.design.hierarchy)
    return Fit(fit.data, best_of_starts(design, fit.data.responses, None, 0)[0])


def _notes(data: Data, dfs: np.ndarray, test: str, resamples: int) -> list[str]:
    """What limits the tests, whose degrees of freedom are `dfs` (models, tested items)."""
    if not dfs.size:
        return ["Every item has one attribute, and on such items all models are the same."]
    notes = []
    if test == "wald" and not resamples:
        notes.append(
            "Without resamples, the Wald test's p-values are not calibrated, and it rejects true models too often. "
            "Give 30 resamples or more, or use the score test."
        )
    if not dfs.all():
        notes.append("Where there is no p-value, the profiles that persons hold cannot tell the model from G-DINA.")
    if never_alone := np.array(data.attributes)[attributes_without_own_item(data.q)].tolist():
        consequence = (
            "A model is therefore rejected only if it fails at three different estimates, which costs some power."
            if test == "score"
            else "The Wald test can then reject true models. The score test, which is the default, allows for that."
        )
        notes.append(
            f"No item asks for {listed(never_alone)} alone, so G-DINA may fit as well with attributes that mean "
            f"something else. {consequence}"
        )
    return notes


def _simplest_unflagged(methods: dict[str, Columns], sizes: np.ndarray) -> list[str]:
    """The model to suggest for items with `sizes` attributes. One that could not be tested comes after those passed."""
    names, p_values = list(methods), np.array([columns["p_value"] for columns in methods.values()])
    flagged = np.array([holm(row) < ALPHA for row in p_values])
    parameters = np.array([[len(item_response_function(name, size).start) for size in sizes] for name in names])
    best = np.lexsort((-p_values, parameters, np.isnan(p_values), flagged), axis=0)[0]
    return ["gdina" if flagged[model, item] else names[model] for item, model in enumerate(best)]


def _part_of(progress: Progress | None, before: int, models: int) -> Progress | None:
    """One model's resamples as their part of the whole, in hundredths of a model."""
    return progress and (lambda done, total: progress(100 * before + 100 * done // total, 100 * models))


def _null_moments(
    solution: Solution, items: np.ndarray, name: str, test: Statistic, resamples: int, bootstrap: Callable
) -> np.ndarray:
    """(2, attributes + 1): by an item's attributes, the statistic's mean and variance per degree of freedom.

    They come from data in which `items` follow the model. The variance is never below that of a χ² with that mean.
    """
    design = solution.design
    names = [name if item in items else "gdina" for item in range(len(design.q))]
    null = refit_as(solution, with_rows(design, numbers(design.q), models=names))
    sizes = design.q[items].sum(axis=1)
    resamples *= min(MOST_REPEATS, -(-LEAST_ALIKE // min(Counter(sizes).values())))
    results = np.zeros((2, resamples, len(items)))

    def analyse(number: int, responses: np.ndarray) -> None:
        refit = estimate(design, responses, tolerance=tolerances.STATISTIC)
        results[:, number] = test(refit, [name])[:, 0, items]

    bootstrap(null, analyse, resamples)
    moments = np.repeat([[1.0], [2.0]], design.q.shape[1] + 1, axis=1)
    for size in np.unique(sizes):
        statistic, df = results[:, :, sizes == size]
        if statistic.any():
            mean = statistic.sum() / df.sum()
            moments[:, size] = mean, max(((statistic - mean * df) ** 2).sum() / df.sum(), 2 * mean**2)
    return moments
