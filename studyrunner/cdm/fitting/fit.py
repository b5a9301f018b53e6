"""`fit`: from a user's data and choices to a fitted model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from studyrunner.cdm.data import check
from studyrunner.cdm.estimation.mcmc import Priors, sample
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.starts import best_of_starts
from studyrunner.cdm.fitting.posterior import posterior_fit
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.design import make_design
from studyrunner.cdm.models.items import ModelChoice, check_models
from studyrunner.cdm.models.profiles import check_hierarchy
from studyrunner.cdm.persons import Declared
from studyrunner.errors import UserError

DRAWS, BURN_IN, CHAINS = 7000, 3000, 4  # the draws are those of Wang, Shu, Shang and Xu (2015)


def fit(
    responses: Any,
    q: Any = None,
    *,
    model: ModelChoice = "dina",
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
    estimator : {"em", "mcmc"}
        Maximum likelihood, or the Gibbs sampler (DINA and DINO). An option of the other estimator is refused.
    structure : {"free", "independent", "higher_order"}
        How the attributes go together.
    hierarchy : pairs of attributes, optional
        In each, the prerequisite comes first.
    monotone : bool
        Whether mastering one more attribute may never lower the chance of success. Under MCMC it never does.
    starts : int, optional
        For EM, the number of starts. By default there are more where local maxima are likely.
    standard_errors : {"complete", "itemwise", "bootstrap"}, optional
        For EM. By default complete, or with under five persons for each parameter, bootstrap.
    draws, burn_in, chains : int, optional
        For MCMC, the draws that each chain keeps (7,000), those that it drops first (3,000), and the chains (4).
    priors : mapping, optional
        For MCMC, Beta parameters under `guess` and `slip`, and a Dirichlet's under `profiles`.
    rng : seed or generator, optional
        For further starts, bootstrapped errors, the draws that persons' posteriors are averaged over, and MCMC.
        Without one, a fit by EM is the same on every call.
    progress : callable, optional
        Called with the sweeps that MCMC has done, and their total.

    Returns
    -------
    Fit
        Read its `notes`: the first says so if the sample is too small for the model.

    Notes
    -----
    EM maximises the marginal log-likelihood Σᵢ log Σ_α π(α) Πⱼ Pⱼ(α)^xᵢⱼ (1 − Pⱼ(α))^(1 − xᵢⱼ), where the product is
    over the items that person i answered. The item models give Pⱼ(α), and the structure gives π(α).

    References
    ----------
    de la Torre, J. (2011). The generalized DINA model framework. Psychometrika, 76, 179–199.

    Examples
    --------
    >>> fit = cdm.fit(responses, q, model="G-DINA")
    >>> fit.model, fit.n_parameters, fit.converged
    ('gdina', 63, True)
    """
    if estimator not in {"em", "mcmc"}:
        raise UserError(f"There is no estimator {estimator!r}. Choose em or mcmc.")
    if standard_errors not in {None, "complete", "itemwise", "bootstrap"}:
        raise UserError(f"There are no {standard_errors!r} standard errors. Choose complete, itemwise or bootstrap.")
    if starts is not None and starts < 1:
        raise UserError("The number of starts must be at least 1.")
    if priors and estimator == "em":
        raise UserError("Priors belong to the sampler. Choose the estimator mcmc, or leave them out.")
    if estimator == "em":
        _refuse_options_of("mcmc", {"draws": draws, "burn-in": burn_in, "chains": chains})
    else:
        _refuse_options_of("em", {"starts": starts, "standard errors": standard_errors})
    data = check(responses, q, **declared)
    hierarchy = check_hierarchy([*(hierarchy or ()), *(data.levels.hierarchy if data.levels else ())], data.attributes)
    design = make_design(
        data.q, check_models(model, data.items), structure=structure, hierarchy=hierarchy, monotone=monotone
    )
    if estimator == "mcmc":
        drawn = sample(
            design,
            data.responses,
            draws=DRAWS if draws is None else draws,
            burn_in=BURN_IN if burn_in is None else burn_in,
            chains=CHAINS if chains is None else chains,
            priors=Priors.of(priors),
            rng=rng,
            progress=progress,
        )
        return posterior_fit(data, drawn, _seed(rng), has_own_priors=bool(priors))
    patterns = pack(data.responses, design.classes, weights=data.survey.weight if data.survey else None)
    solution, logliks = best_of_starts(design, data.responses, starts, 0 if rng is None else rng, patterns=patterns)
    return Fit(data, solution, standard_errors, tuple(logliks), _seed(rng))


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
