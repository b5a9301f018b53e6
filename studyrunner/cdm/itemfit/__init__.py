"""Item fit, after Wang, Shu, Shang and Xu (2015)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm.estimation.bootstrap import check_resamples
from studyrunner.cdm.estimation.mcmc import Priors, sample
from studyrunner.cdm.fitting.posterior import PosteriorFit
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.itemfit.bootstrap import stone_p_values
from studyrunner.cdm.itemfit.purified import PURIFIED, purified_tests
from studyrunner.cdm.itemfit.result import ItemFit
from studyrunner.cdm.itemfit.statistics import classified_counts, mad, power_divergence, pseudo_counts, rmsea
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import ALPHA, Columns, chi_square_p
from studyrunner.errors import UserError
from studyrunner.phrases import listed

DIVERGENCES = ("q1", "pd", "g2")
GAPS = {"rmsea": rmsea, "mad": mad}
FAMILIES = {
    "em": DIVERGENCES,
    "em_stone": (*DIVERGENCES, *GAPS),
    "ppmc": DIVERGENCES,
    "ppmc_stone": DIVERGENCES,
}
METHODS = (PURIFIED, *(f"{family}_{name}" for family, names in FAMILIES.items() for name in names))
DEFAULT_METHODS = (PURIFIED,)


def item_fit(
    fit: Fit,
    methods: Sequence[str] | None = None,
    *,
    resamples: int | None = None,
    draws: int = 7000,
    burn_in: int = 3000,
    chains: int = 2,
    power: float = 2 / 3,
    rng: Any = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> ItemFit:
    """Test whether each item's success in each class is what the fitted model says.

    Parameters
    ----------
    fit : Fit
        The result of `fit`.
    methods : sequence of str, optional
        By default `em_purified`. Any other is a family and a statistic, such as `em_stone_q1`. The families are `em`
        (persons classified, χ² p-values), `em_stone` (pseudo-counts, bootstrap), and `ppmc` and `ppmc_stone`
        (posterior predictive checks). The statistics are `q1`, `g2` and `pd`, and for `em_stone` also `rmsea` and
        `mad`.
    resamples : int, optional
        Of the bootstrap. By default the larger of 1,000 and 40 × items.
    draws, burn_in, chains : int
        The sampler's chains share the `draws`, and each drops `burn_in` first.
    power : float
        The λ of `pd`.
    rng : seed or Generator, optional
        A seed gives the same answer with any number of `workers`.
    workers : int, optional
        Threads. By default, one for each core.
    progress : callable, optional
        Called with the work done and its total.

    Returns
    -------
    ItemFit
        Its `to_frame()` has a row for each method and item, and its `summary` says what was found.

    Notes
    -----
    With n_c persons expected in class c, of whom a share O_c succeed where the model says P_c, an item's statistic is
    Q1 = Σ_c n_c (O_c − P_c)² / (P_c (1 − P_c)). A misfitting item biases n_c and O_c for all the others. So
    `em_purified` first frees the items that stand out in a likelihood-ratio test, and bootstraps Q1 for the rest
    under the model with those items freed. It classes each flagged item's misfit as negligible, moderate or large.

    References
    ----------
    Wang, Shu, Shang and Xu (2015). Assessing item-level fit for the DINA model. Applied Psychological Measurement.

    Examples
    --------
    >>> from studyrunner import cdm
    >>> q = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))
    >>> responses = cdm.simulate(cdm.draw_profiles(2000, 2, rng=1), q, guess=0.15, slip=0.15, rng=2)
    >>> q[2] = [1, 0]  # the third item's row now lacks an attribute
    >>> cdm.item_fit(cdm.fit(responses, q), rng=3).summary
    '1 of 12 items does not fit the model: item3 (large misfit).'
    """
    if not isinstance(fit, Fit):
        raise UserError("Item fit takes the result of `cdm.fit`.")
    methods = [methods] if isinstance(methods, str) else methods or DEFAULT_METHODS
    methods = list(dict.fromkeys(str(name).lower() for name in methods))
    if unknown := [method for method in methods if method not in METHODS]:
        raise UserError(f"There is no item-fit method {unknown[0]!r}. Choose from {', '.join(METHODS)}.")
    items = len(fit.data.items)
    resamples = max(1000, 40 * items) if resamples is None else resamples
    check_resamples(resamples)
    if not abs(power) <= 10:
        raise UserError("The power of the divergence must be between −10 and 10.")
    if workers is not None and workers < 1:
        raise UserError("The number of workers must be at least 1.")
    powers = {"q1": 1.0, "g2": 0.0, "pd": float(power)}
    statistics = {name: power_divergence(value) for name, value in powers.items()} | GAPS
    asked = {family: [name for name in names if f"{family}_{name}" in methods] for family, names in FAMILIES.items()}
    resampling_seed, sampling_seed = np.random.default_rng(rng).integers(2**63, size=2)
    columns: dict[str, Columns] = {}
    notes, failed, converged = list(fit.data.notes), 0, True

    if names := list(dict.fromkeys(asked["ppmc"] + asked["ppmc_stone"])):
        drawn = sample(
            fit.design,
            fit.data.responses,
            draws=-(-draws // max(chains, 1)),
            burn_in=burn_in,
            chains=chains,
            priors=fit.sample.priors if isinstance(fit, PosteriorFit) else Priors(),
            rng=np.random.default_rng(sampling_seed),
            powers=[powers[name] for name in names],
            with_pseudo_counts=bool(asked["ppmc_stone"]),
            workers=workers,
            progress=progress,
        )
        for family, (realised, exceeded) in zip(("ppmc", "ppmc_stone"), drawn.checks, strict=True):
            for row, name in enumerate(names):
                columns[f"{family}_{name}"] = {"statistic": realised[row], "p_value": exceeded[row]}
        notes, converged = notes + drawn.notes, not drawn.notes

    if asked["em"] or asked["em_stone"] or PURIFIED in methods:
        fit = fit.by_em()
        if not fit.converged:
            notes, converged = [*notes, "EM had not converged, so these tests are of rough estimates."], False
    if asked["em"]:
        counts, success = classified_counts(fit)
        df = (np.count_nonzero(counts.sum(axis=1), axis=1) - fit.design.parameter_counts[0]).clip(0)
        for name in asked["em"]:
            values = statistics[name](counts, success)
            columns[f"em_{name}"] = {"statistic": values, "df": df, "p_value": chi_square_p(values, df)}
        if spent := np.array(fit.data.items)[df == 0].tolist():
            notes.append(
                f"There is no χ² p-value for {listed(spent)}: no degree of freedom is left, as the classes that hold "
                "anyone are no more than the item's parameters."
            )

    pseudo = pseudo_counts(fit.solution)
    if names := asked["em_stone"]:
        p_values, failed = stone_p_values(
            fit.solution,
            [statistics[n] for n in names],
            resamples,
            np.random.default_rng(resampling_seed),
            workers,
            progress,
        )
        for name, p_value in zip(names, p_values, strict=True):
            columns[f"em_stone_{name}"] = {"statistic": statistics[name](*pseudo), "p_value": p_value}
        if failed:
            notes.append(f"{failed:,} of {resamples:,} refits did not converge, and are left out of the p-values.")
        if items / (resamples - failed + 1) >= ALPHA:
            notes.append(f"With so few resamples no adjusted p-value can fall below {ALPHA}. Ask for {40 * items:,}.")

    purified = None
    if PURIFIED in methods:
        purified = purified_tests(fit, resamples, np.random.default_rng(resampling_seed), workers, progress)
        columns[PURIFIED], notes, failed = purified.columns, notes + purified.notes, failed + purified.failed_refits
        converged = converged and purified.converged

    if any(np.isinf(column["statistic"]).any() for column in columns.values()):
        notes.append("With a power of −1 or less, a class in which nobody gave one of the answers makes `pd` infinite.")
    sizes = {name: gap(*pseudo) for name, gap in GAPS.items()}
    tables = {method: columns[method] | ({} if method == PURIFIED else sizes) for method in methods}
    return ItemFit(fit.data.items, tables, tuple(notes), fit, failed, converged, purified)
