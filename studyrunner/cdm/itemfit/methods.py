"""`item_fit` and its methods. A method is a statistic and a *family*: a way to count answers and to get a p-value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.bootstrap import check_resamples
from studyrunner.cdm.estimation.mcmc import sample
from studyrunner.cdm.estimation.posteriors import answers_by_class
from studyrunner.cdm.estimation.priors import Priors
from studyrunner.cdm.fitting.posterior import PosteriorFit
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.fitting.scoring import score
from studyrunner.cdm.itemfit.bootstrap import RESAMPLES_AN_ITEM, Bootstrap, pseudo_counts
from studyrunner.cdm.itemfit.purified import PURIFIED, purified_tests
from studyrunner.cdm.itemfit.rao_scott import rao_scott
from studyrunner.cdm.itemfit.result import ItemFit
from studyrunner.cdm.itemfit.statistics import DEFAULT_POWER, STATISTICS, PowerDivergence, Statistic, checked
from studyrunner.cdm.models.profiles import numbers
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.qmatrix.scope import require_plain_fit, steps_notes
from studyrunner.cdm.results import ALPHA, Columns, chi_square_p
from studyrunner.errors import UserError
from studyrunner.phrases import listed

MethodChoice = str | Statistic | Mapping[str, Statistic]
Methods = dict[str, tuple[str, Any]]  # by name: the family and the statistic


def built_in_methods(statistics: Mapping[str, Statistic]) -> Methods:
    """The bootstrap takes any statistic. χ² and the sampler take only the power divergences."""
    return {PURIFIED: (PURIFIED, statistics["q1"])} | {
        f"{family}_{name}": (family, statistic)
        for family in ("em", "em_stone", "ppmc", "ppmc_stone")
        for name, statistic in statistics.items()
        if family == "em_stone" or isinstance(statistic, PowerDivergence)
    }


METHODS = tuple(built_in_methods(STATISTICS))
RAO_SCOTT = "rao_scott_q1"  # what takes the place of `em_stone_q1` under a design; it needs a sum of squares


def item_fit(
    fit: Fit,
    methods: MethodChoice | Sequence[MethodChoice] | None = None,
    *,
    purify: bool = True,
    resamples: int | None = None,
    draws: int = 3500,
    burn_in: int = 3000,
    chains: int = 2,
    power: float = DEFAULT_POWER,
    rng: Any = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> ItemFit:
    """Test whether each item's success in each class is what the fitted model says.

    Parameters
    ----------
    fit : Fit
        The result of `fit`.
    methods : str, callable, mapping, or a sequence of those, optional
        By default `em_purified`. Any other name is a family and a statistic, such as `em_stone_q1`. The families are
        `em` (persons classified, χ² p-values), `em_stone` (pseudo-counts, bootstrap), and `ppmc` and `ppmc_stone`
        (posterior predictive checks). The statistics are `q1`, `g2` and `pd`, and for `em_stone` also `rmsea` and
        `mad`.

        A function `statistic(counts, success)` is a statistic of your own. `counts` (items, 2, classes) has the
        pseudo-counts of wrong and of right answers, and `success` (items, classes) the model's probabilities. It
        returns a number for each item, larger for a worse fit, and may be called from several threads at once. It is
        named by its `__name__`, or by its key in a mapping.
    purify : bool
        Whether your own statistics are tested as Q1 is in `em_purified`, or else as it is in `em_stone_q1`.
    resamples : int, optional
        Of the bootstrap. By default `em_purified` takes 100, and up to 400 while some item's flag is in doubt. The
        other bootstraps take the larger of 1,000 and 40 × items. A number that you give is always taken in full.
    draws, burn_in, chains : int
        Each of the sampler's `chains` drops `burn_in` draws, and then keeps `draws`.
    power : float
        The λ of the power divergence `pd`.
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

        Q1 = Σ_c n_c (O_c − P_c)² / (P_c (1 − P_c)).

    A misfitting item biases n_c and O_c for all the others. So `em_purified` first *frees* the items that a
    likelihood-ratio test finds to fit better with another row or with G-DINA. That test gives their p-values. For the
    rest it bootstraps Q1 under the model with those items freed. The items share the tail of their standardised
    statistics, so the resamples need not grow with the length of the test. It classes each flagged item's misfit as
    negligible, moderate or large.

    With partial credit each step is tested, among those who reached it. Under a survey's design the counts are
    weighted, and Q1 is referred to an F distribution by Rao and Scott's correction, from a refit under each
    replicate of the design. That needs no `resamples`. The methods are then `em_purified` and, without purification,
    `rao_scott_q1`, which is also what a request for `em_stone_q1` gets.

    References
    ----------
    Stone (2000). Monte Carlo based null distribution for an alternative goodness-of-fit test statistic in IRT models.
    Journal of Educational Measurement, 37.

    Wang, Shu, Shang and Xu (2015). Assessing item-level fit for the DINA model. Applied Psychological Measurement, 39.

    Examples
    --------
    >>> rows = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))
    >>> answers = cdm.simulate(cdm.draw_profiles(2000, 2, rng=1), rows, guess=0.15, slip=0.15, rng=4)
    >>> rows[2] = [1, 0]  # the third item's row now lacks an attribute
    >>> wrong = cdm.fit(answers, rows)
    >>> cdm.item_fit(wrong, rng=3).summary
    '1 of 12 items does not fit the model: item3 (large misfit).'

    >>> def largest_residual(counts, success):
    ...     return abs(counts[:, 1] - counts.sum(axis=1) * success).max(axis=1)
    >>> cdm.item_fit(wrong, largest_residual, rng=3).misfit
    {'item3': 'large'}
    """
    require_plain_fit(fit, "Item fit")
    chosen, items = _for_the_design(fit.data, _choose(methods, purify, power)), len(fit.data.items)
    if resamples is not None:
        check_resamples(resamples)
    if not abs(power) <= 10:  # far beyond, the power of a ratio of probabilities overflows
        raise UserError("The power of the divergence must be between −10 and 10.")
    if workers is not None and workers < 1:
        raise UserError("The number of workers must be at least 1.")
    resampling_seed, sampling_seed = np.random.default_rng(rng).integers(2**63, size=2)
    bootstrap = Bootstrap(resamples, resampling_seed, workers, progress)
    columns: dict[str, Columns] = {}
    notes, failed, converged, purified = [*fit.data.notes, *steps_notes(fit.data)], 0, True, None
    if survey := fit.data.survey:
        notes.append(f"The tests allow for {survey.describe()}, by Rao and Scott's correction.")
        if resamples is not None:
            notes.append("No bootstrap runs under a design, so the number of resamples is not used.")

    def statistics_of(*families: str) -> dict[str, Any]:
        return {name: statistic for name, (family, statistic) in chosen.items() if family in families}

    if predictive := statistics_of("ppmc", "ppmc_stone"):
        powers = list({statistic.power for statistic in predictive.values()})
        drawn = sample(
            fit.design,
            fit.data.responses,
            draws=draws,
            burn_in=burn_in,
            chains=chains,
            priors=fit.sample.priors if isinstance(fit, PosteriorFit) else Priors(),
            rng=sampling_seed,
            powers=powers,
            with_pseudo_counts=bool(statistics_of("ppmc_stone")),
            workers=workers,
            progress=progress,
        )
        for name, statistic in predictive.items():
            mean, exceeded = drawn.checks[int(chosen[name][0] == "ppmc_stone"), :, powers.index(statistic.power)]
            columns[name] = {"statistic": mean, "p_value": exceeded}
        notes, converged = notes + drawn.notes, not drawn.notes

    if len(predictive) < len(chosen) and not (fit := fit.by_em()).converged:
        notes, converged = [*notes, "EM had not converged, so these tests are of rough estimates."], False
    counts = pseudo_counts(fit.solution)
    if statistics := statistics_of("em"):
        columns |= _chi_square_tests(fit, statistics, notes)
    if survey and RAO_SCOTT in chosen:
        by_design = rao_scott(fit.solution, survey, progress)
        columns[RAO_SCOTT] = {"statistic": STATISTICS["q1"](*counts), "p_value": by_design.p_values}
        notes += by_design.notes
    elif statistics := statistics_of("em_stone"):
        p_values, _, resamples, failed = bootstrap.test(fit.solution, statistics.values())
        for (name, statistic), p_value in zip(statistics.items(), p_values, strict=True):
            columns[name] = {"statistic": statistic(*counts), "p_value": p_value}
        if failed:
            notes.append(f"{failed:,} of {resamples:,} refits did not converge, and are left out of the p-values.")
        if items / (resamples - failed + 1) >= ALPHA:
            enough = RESAMPLES_AN_ITEM * items
            notes.append(f"With so few resamples no adjusted p-value can fall below {ALPHA}. Ask for {enough:,}.")
    if statistics := statistics_of(PURIFIED):
        purified = purified_tests(fit, statistics, bootstrap)
        columns, notes, failed = columns | purified.methods, notes + purified.notes, failed + purified.failed_refits
        converged = converged and purified.converged

    if power <= -1 and any(np.isinf(own["statistic"]).any() for own in columns.values()):
        notes.append("With a power of −1 or less, a class in which nobody gave one of the answers makes `pd` infinite.")
    effect_sizes = {name: STATISTICS[name](*counts) for name in ("rmsea", "mad")}
    tables = {name: columns[name] | ({} if "rmsea" in columns[name] else effect_sizes) for name in chosen}
    return ItemFit(fit.data.items, tables, tuple(notes), fit, failed, converged, purified)


def _choose(methods: Any, purify: bool, power: float) -> Methods:
    """The methods that `item_fit` was asked for, in their order."""
    built_in, chosen = built_in_methods(STATISTICS | {"pd": PowerDivergence(float(power))}), {}
    built_in[RAO_SCOTT] = built_in["em_stone_q1"]
    for method in [methods] if isinstance(methods, str | Mapping) or callable(methods) else methods or [PURIFIED]:
        own = {getattr(method, "__name__", "statistic"): method} if callable(method) else method
        if not (isinstance(own, Mapping) and own):
            if (name := str(method).lower()) not in built_in:
                raise UserError(f"There is no item-fit method {name!r}. Choose from {', '.join(built_in)}.")
            chosen[name] = built_in[name]
            continue
        for name, statistic in own.items():
            if not (isinstance(name, str) and callable(statistic)):
                raise UserError(f"A mapping of methods takes a name to a function, and the entry {name!r} does not.")
            if name in built_in or name in chosen:
                raise UserError(f"The name {name!r} is taken. Name your statistic in a mapping: {{'mine': function}}.")
            chosen[name] = PURIFIED if purify else "em_stone", checked(name, statistic)
    if not purify and chosen.keys() <= built_in.keys():
        raise UserError("`purify` is for statistics of your own. For Q1 without purification, ask for em_stone_q1.")
    return chosen


def _for_the_design(data: Data, chosen: Methods) -> Methods:
    """The same methods, named for what they do with these data. Those that would ignore a design are refused."""
    if not data.survey:
        if RAO_SCOTT in chosen:
            raise UserError(f"The method {RAO_SCOTT} needs a sampling design. Declare one, or use em_stone_q1.")
        return chosen
    chosen = {RAO_SCOTT if name == "em_stone_q1" else name: method for name, method in chosen.items()}
    if others := [name for name in chosen if name not in (PURIFIED, RAO_SCOTT)]:
        raise UserError(
            f"The item-fit method {others[0]} does not hold its size with {data.survey.describe()}. "
            f"Use {PURIFIED}, the default, or {RAO_SCOTT}."
        )
    return chosen


def _chi_square_tests(fit: Fit, statistics: Mapping[str, Statistic], notes: list[str]) -> dict[str, Columns]:
    """The family `em`, which counts each person in one class. It may add to `notes`.

    A person masters the attributes whose posterior is above a half by more than rounding error. The degrees of freedom
    are the classes that hold anyone, less the item's parameters.
    """
    design, mastered = fit.design, score(fit.calibration, fit.data).mastery > 0.5 + 1e-9
    classes = design.class_of[np.searchsorted(numbers(design.profiles), numbers(mastered))]
    counts = answers_by_class(fit.data.responses, classes, design.classes)
    df = (np.count_nonzero(counts.sum(axis=1), axis=1) - design.parameter_counts[0]).clip(0)
    if untested := np.array(fit.data.items)[df == 0].tolist():
        notes.append(
            f"There is no χ² p-value for {listed(untested)}: no degree of freedom is left, as the classes that hold "
            "anyone are no more than the item's parameters."
        )
    values = {name: statistic(counts, fit.solution.success[0]) for name, statistic in statistics.items()}
    return {name: {"statistic": own, "df": df, "p_value": chi_square_p(own, df)} for name, own in values.items()}
