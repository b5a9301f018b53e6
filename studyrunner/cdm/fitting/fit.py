"""`fit`: from a user's data and choices to a fitted model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from studyrunner.cdm.data import Data, check
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.standard_errors import check_kind
from studyrunner.cdm.estimation.starts import best_of_starts
from studyrunner.cdm.fitting.covariates import RegressionFit, make_terms
from studyrunner.cdm.fitting.fixed import fix_items
from studyrunner.cdm.fitting.groups import fit_groups
from studyrunner.cdm.fitting.growth.result import fit_growth
from studyrunner.cdm.fitting.posterior import posterior_fit, sample_posterior
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.items import ModelChoice
from studyrunner.cdm.models.profiles import check_hierarchy
from studyrunner.cdm.models.structures import STRUCTURES
from studyrunner.cdm.persons import Declared
from studyrunner.errors import UserError

DRAWS, BURN_IN, CHAINS = 7000, 3000, 4  # the draws are those of Wang, Shu, Shang and Xu (2015)


def fit(
    responses: Any,
    q: Any = None,
    *,
    model: ModelChoice = "dina",
    group: Any = None,
    reference: Any = None,
    fixed: Any = None,
    estimator: str = "em",
    structure: str = "free",
    hierarchy: Iterable[Sequence[str | int]] | None = None,
    monotone: bool = False,
    starts: int | None = None,
    standard_errors: str | None = None,
    draws: int | None = None,
    burn_in: int | None = None,
    chains: int | None = None,
    priors: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: Callable[[int, int], object] | None = None,
    **declared: Unpack[Declared],
) -> Fit:
    """Fit a cognitive diagnosis model.

    Parameters
    ----------
    responses : array or data frame, (persons, items)
        0, 1 or missing.
    q : array or data frame, (items, attributes)
        The Q-matrix. Data from `studyrunner.files.read.read` hold their own.
    model : str, list or mapping
        `dina`, `dino`, `gdina`, `lcdm`, `acdm`, `llm` or `rrum`; or each item's, in order or by name. The spelling of
        papers, such as G-DINA, is taken too.
    group : array_like, (persons,), or str, or True, optional
        Each person's group, or the name of its column. The groups share the items, and each has its own distribution
        of profiles. `True` takes the groups that `Data` were read with, which are otherwise not used.
    reference : optional
        The group that the others are compared with. By default it is the one called so, or the first in sorted order.
        With `covariate`, it is the category that the others are compared with, in each covariate that has it.
    fixed : Fit, Calibration or path, optional
        An earlier fit. Items of the same name keep its models and parameters, and the others are calibrated.
    estimator : {"em", "mcmc"}
        Maximum likelihood, or the Gibbs sampler, which takes no groups or sampling design. An option of the other
        estimator is refused.
    structure : {"free", "independent", "higher_order"}
        How the attributes go together.
    hierarchy : pairs of attributes, optional
        In each, the prerequisite comes first.
    monotone : bool
        Whether mastering one more attribute may never lower the chance of success. Under MCMC it never does.
    starts : int, optional
        For EM, the number of starts. By default there are more where local maxima are likely.
    standard_errors : {"observed", "complete", "itemwise", "bootstrap", "sandwich", "replicates"}, optional
        For EM. By default observed, a sandwich around the observed information. Under a sampling design they come
        from its replicates, or else are a sandwich, and the first four kinds are refused.
    draws, burn_in, chains : int, optional
        For MCMC, the draws that each chain keeps (7,000), those that it drops first (3,000), and the chains (4).
    priors : mapping, optional
        For MCMC. `guess` and `slip` take the two parameters of a Beta distribution, and `profiles` that of a Dirichlet.
        `intercept`, `main` and `interaction` take the mean and SD of a normal distribution for those coefficients. One
        item's prior is written `{"guess": {"item3": (2, 8)}}` or `{"guess[item3]": (2, 8)}`.
    rng : seed or generator, optional
        For further starts, bootstrapped errors, the draws that persons' posteriors are averaged over, and MCMC.
        Without one, a fit by EM is the same on every call.
    progress : callable, optional
        Called with the sweeps that MCMC has done, and their total.
    **declared
        What `check` takes: `weight`, `count`, `cluster`, `jackknife`, `replicate_weights`, `fay`, `partial_credit` and
        `levels`. With `covariate`, the fit has a `regression` of mastery on those columns. With `occasion`, the rows
        that share an id are one pupil's, and the fit has their `growth` and `transitions`.

    Returns
    -------
    Fit
        Read its `notes`: the first says so if the sample is too small for the model.

    Notes
    -----
    EM maximises the marginal log-likelihood Σᵢ log Σ_α π(α) Πⱼ Pⱼ(α)^xᵢⱼ (1 − Pⱼ(α))^(1 − xᵢⱼ), where the product is
    over the items that person i answered. The item models give Pⱼ(α), and the structure gives π(α). Sampling
    weights multiply each person's term, and with groups each has its own π.

    References
    ----------
    de la Torre, J. (2011). The generalized DINA model framework. Psychometrika, 76, 179–199.

    Examples
    --------
    >>> fit = cdm.fit(responses, q, model="G-DINA")
    >>> fit.model, fit.n_parameters, fit.converged
    ('gdina', 63, True)
    """
    group = None if group is False else group
    if estimator not in {"em", "mcmc"}:
        raise UserError(f"There is no estimator {estimator!r}. Choose em or mcmc.")
    if starts is not None and starts < 1:
        raise UserError("The number of starts must be at least 1.")
    if priors and estimator == "em":
        raise UserError("Priors belong to the sampler. Choose the estimator mcmc, or leave them out.")
    if estimator == "em":
        _refuse_options_of("mcmc", {"draws": draws, "burn-in": burn_in, "chains": chains})
    else:
        _refuse_options_of("em", {"starts": starts, "standard errors": standard_errors})
    data = _checked(responses, q, group, reference, declared)
    check_kind(standard_errors, data.survey)
    if data.covariates and group is not None:
        raise UserError("A fit takes groups or covariates, not both. Give the group as a covariate.")
    if estimator == "mcmc" and (data.covariates or data.occasions or fixed is not None):
        raise UserError("The estimator mcmc cannot take covariates, occasions or fixed items. Choose em.")
    if estimator == "mcmc" and group is not None:
        raise UserError("The estimator mcmc cannot allow for groups. Choose em.")
    if data.levels and data.levels.hierarchy and STRUCTURES.get(structure):
        raise UserError(
            f"Attributes with levels cannot go with the structure {structure!r}, under which a level could be reached "
            "without those below it. Use the free structure."
        )
    hierarchy = check_hierarchy([*(hierarchy or ()), *(data.levels.hierarchy if data.levels else ())], data.attributes)
    data, models, given = fix_items(data, model, hierarchy, fixed)
    design_for = partial(
        make_design, data.q, models, structure=structure, hierarchy=hierarchy, monotone=monotone, fixed=given
    )
    if data.occasions:
        data = replace(data, group=None, groups=()) if group is None else data
        return fit_growth(data, design_for(), starts, rng, standard_errors)
    result = partial(RegressionFit, terms=make_terms(data, reference)) if data.covariates else Fit
    if group is not None:
        return fit_groups(data, design_for, starts, 0 if rng is None else rng, standard_errors, _seed(rng))
    design = design_for()
    if estimator == "mcmc":
        drawn = sample_posterior(
            data,
            design,
            draws=DRAWS if draws is None else draws,
            burn_in=BURN_IN if burn_in is None else burn_in,
            chains=CHAINS if chains is None else chains,
            priors=priors,
            rng=rng,
            progress=progress,
        )
        return posterior_fit(data, drawn, _seed(rng), has_own_priors=bool(priors))
    patterns = pack(data.responses, design.classes, weights=data.survey.weight if data.survey else None)
    solution, logliks = best_of_starts(design, data.responses, starts, 0 if rng is None else rng, patterns=patterns)
    return result(data, solution, standard_errors, tuple(logliks), _seed(rng))


def _checked(responses: Any, q: Any, group: Any, reference: Any, declared: Declared) -> Data:
    is_read = isinstance(responses, Data)
    if group is None and reference is not None:
        data = check(responses, q, **declared)
        if not data.covariates:
            raise UserError("A reference was named, but the fit has no groups or covariates. Give the group too.")
        return data
    if group is True and not (is_read and responses.groups):
        raise UserError("group=True takes the groups of data that were read with some. Name the column of groups.")
    if is_read and isinstance(group, str):
        raise UserError(f"These data are checked already. Give group={group!r} to `read`, and group=True to `fit`.")
    return check(responses, q, None if group is True else group, reference=reference, **declared)


def _refuse_options_of(estimator: str, options: Mapping[str, object]) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise UserError(
            f"Only the estimator {estimator} takes a choice of {' or '.join(given)}. Use it, or leave that out."
        )


def _seed(rng: Any) -> int:
    """A seed for what the fit draws later, so that its results do not depend on the order in which they are read."""
    if rng is None or isinstance(rng, int | np.integer):
        return int(rng or 0)
    return int(np.random.default_rng(rng).integers(2**63))
