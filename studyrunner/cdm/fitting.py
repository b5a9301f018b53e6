"""`fit`: from a user's data and choices to a fitted model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from studyrunner.cdm.data import check
from studyrunner.cdm.design import design
from studyrunner.cdm.fitted import Fit
from studyrunner.cdm.starts import best_of
from studyrunner.cdm.structures import check_hierarchy
from studyrunner.errors import UserError


def check_models(model: str | Sequence[str] | Mapping[str, str], items: Sequence[str]) -> str | list[str]:
    """One model's name, or one for each item. Items that a mapping leaves out are DINA."""
    if isinstance(model, str):
        return plain_name(model)
    if not isinstance(model, Mapping):
        return [plain_name(name) for name in model]
    if unknown := [str(item) for item in model if item not in items]:
        raise UserError(f"A model is given for {', '.join(unknown)}, but the Q-matrix has no such item.")
    return [plain_name(model.get(item, "dina")) for item in items]


def plain_name(model: object) -> str:
    """Papers write G-DINA and A-CDM."""
    return str(model).lower().replace("-", "")


def fit(
    responses: Any,
    q: Any = None,
    *,
    model: str | Sequence[str] | Mapping[str, str] = "dina",
    estimator: str = "em",
    structure: str = "free",
    hierarchy: Iterable[Sequence[str | int]] | None = None,
    monotone: bool = False,
    starts: int | None = None,
    standard_errors: str | None = None,
    draws: int = 7000,
    burn_in: int = 3000,
    chains: int = 4,
    priors: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: Callable[[int, int], object] | None = None,
) -> Fit:
    """Fit a cognitive diagnosis model to `responses` (persons, items) and `q` (items, attributes).

    model: `dina`, `dino`, `gdina`, `lcdm`, `acdm`, `llm` or `rrum`; or a list or mapping with each item's.
    estimator: `em` for maximum likelihood, or `mcmc` for the Gibbs sampler (DINA and DINO).
    structure: `free`, `independent` or `higher_order`.
    hierarchy: pairs of attributes, the prerequisite first.
    monotone: whether mastering one more attribute may never lower the chance of success.
    starts: how many starts EM takes. By default, more where local maxima are likely.
    standard_errors: `complete`, `itemwise` or `bootstrap`. By default complete, or with under five persons for each
        parameter, bootstrap.
    draws, burn_in, chains: the draws that each chain keeps, those that it drops first, and the number of chains.
    priors: for the sampler, Beta parameters under `guess` and `slip`, and a Dirichlet's under `profiles`.
    rng: a seed or generator. Without one, EM's further starts are the same on every call.
    """
    if estimator not in {"em", "mcmc"}:
        raise UserError(f"There is no estimator {estimator!r}. Choose em or mcmc.")
    if standard_errors not in {None, "complete", "itemwise", "bootstrap"}:
        raise UserError(f"There are no {standard_errors!r} standard errors. Choose complete, itemwise or bootstrap.")
    if starts is not None and starts < 1:
        raise UserError("The number of starts must be at least 1.")
    if priors and estimator == "em":
        raise UserError("Priors belong to the sampler. Choose the estimator mcmc, or leave them out.")
    data = check(responses, q)
    hierarchy = check_hierarchy(hierarchy, data.attributes)
    plan = design(data.q, check_models(model, data.items), structure=structure, hierarchy=hierarchy, monotone=monotone)
    if estimator == "mcmc":
        from studyrunner.cdm.posterior import posterior_fit
        from studyrunner.cdm.sampler import Priors, sample

        beliefs = Priors.of(priors)
        drawn = sample(
            plan,
            data.responses,
            draws=draws,
            burn_in=burn_in,
            chains=chains,
            priors=beliefs,
            rng=rng,
            progress=progress,
        )
        return posterior_fit(data, drawn)
    solution, logliks = best_of(plan, data.responses, starts, 0 if rng is None else rng)
    return Fit(data, solution, standard_errors, tuple(logliks))
