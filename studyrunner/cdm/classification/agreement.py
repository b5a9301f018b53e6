"""How far two classifications of the same persons agree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm.simulation.arguments import level_array, profile_array
from studyrunner.errors import UserError

OVERALL = ("profile", "attribute")  # the targets that come before the attributes' own


def agreement(
    estimated: Any,
    true: Any,
    targets: str | Sequence[str] | None = None,
    *,
    attributes: Sequence[str] | None = None,
    levels: bool = False,
) -> dict[str, Any]:
    """The rate of agreement and Cohen's kappa, for whole profiles and for each attribute.

    Parameters
    ----------
    estimated, true : array, (persons, attributes), or the result of `fit`, `score` or `classify`
        Two classifications of the same persons, in either order. Against the true profiles, agreement is classification
        accuracy. A person to whom a result gives no profile, for want of any answer, is left out.
    targets : str or list of str, optional
        The rows to give: `profile`, `attribute` for the mean over the attributes, or an attribute's name. By default
        all are given, in that order. In a study, the generator must name the same targets.
    attributes : list of str, optional
        The attributes' names. By default they are those of a result or a data frame, or else A1, A2 and so on.
    levels : bool
        Whether the arrays hold levels of the attributes. That needs no saying beside a result that has levels.

    Returns
    -------
    dict
        The columns `target`, `agreement` and `kappa`, which a study's analysis can return as they are.

    Notes
    -----
    Agreement pₒ is the share of persons who are put in the same category twice, a category being a whole profile, or
    mastery or not of one attribute, or its level. Papers call the first the pattern-wise agreement rate (PAR) or the
    proportion of correct vectors (PCV), and the mean of the second the attribute-wise rate (AAR or PCA). Every person
    counts once, whatever the sampling weights.

    Kappa is (pₒ − pₑ) / (1 − pₑ), where pₑ = Σ_c p₁(c) p₂(c) is the agreement of two independent classifications with
    the same shares in each category c. It is NaN if both put everyone in one and the same category, and such an
    attribute is left out of the mean kappa.

    References
    ----------
    Cohen, J. (1960). A coefficient of agreement for nominal scales. Educational and Psychological Measurement, 20,
    37–46.

    Examples
    --------
    >>> found = cdm.agreement([[1, 0], [1, 1], [0, 0], [0, 0]], [[1, 0], [1, 1], [0, 1], [0, 0]])
    >>> found["target"], found["agreement"].tolist(), found["kappa"].round(2).tolist()
    (['profile', 'attribute', 'A1', 'A2'], [0.75, 0.875, 1.0, 0.75], [0.67, 0.75, 1.0, 0.5])
    """
    levels = levels or any(result.data.levels for result in map(_result, (estimated, true)) if result)
    first, has_first, names = _read("estimated", estimated, levels)
    second, has_second, other_names = _read("true", true, levels)
    if first.shape != second.shape:
        raise UserError(
            f"The two classifications need the same persons and attributes, but have the shapes {first.shape} and "
            f"{second.shape}. If a fit left out persons with no answers, pass cdm.score(fit, responses) in its place."
        )
    if names and other_names and sorted(names) == sorted(other_names):
        second = second[:, [other_names.index(name) for name in names]]
    names = _names(attributes if attributes is not None else names or other_names, first.shape[1])
    if not (both := has_first & has_second).any():
        raise UserError("No person has a profile in both classifications. Check that the responses hold answers.")
    first, second = first[both], second[both]

    stacked, same = np.ascontiguousarray(np.vstack([first, second]), dtype=np.uint8), first == second
    profiles = np.unique(stacked.view(f"V{stacked.shape[1]}").ravel(), return_inverse=True)[1]
    observed = np.append(same.all(axis=1).mean(), same.mean(axis=0))
    chance = np.array([_chance(*categories.reshape(2, -1)) for categories in (profiles, *stacked.T)])
    kappa = (observed - chance) / np.where(chance < 1, 1 - chance, np.nan)
    mean_kappa = np.nan if np.isnan(kappa[1:]).all() else np.nanmean(kappa[1:])
    every = [*OVERALL, *names]
    wanted = every if targets is None else [targets] if isinstance(targets, str) else list(targets)
    if unknown := [target for target in wanted if target not in every]:
        raise UserError(f"There is no target {unknown[0]!r}. Choose from {', '.join(every)}.")
    rows = [every.index(target) for target in wanted]
    return {
        "target": wanted,
        "agreement": np.insert(observed, 1, same.mean())[rows],
        "kappa": np.insert(kappa, 1, mean_kappa)[rows],
    }


def _chance(first: np.ndarray, second: np.ndarray) -> float:
    """pₑ, from each person's category in the two classifications."""
    size = int(max(first.max(), second.max())) + 1
    return float(np.bincount(first, minlength=size) @ np.bincount(second, minlength=size)) / len(first) ** 2


def _result(given: Any) -> Any:
    """The `Scores` or `Classification` that was given, or a fit's own; None for an array or a data frame."""
    result = None if hasattr(given, "iloc") else getattr(given, "scores", given)
    return result if hasattr(result, "answered") else None


def _read(name: str, given: Any, levels: bool) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The profiles (persons, attributes), who has one (persons,), and the attributes' names if they have any."""
    if result := _result(given):
        own = result.data.levels
        return result.level if own else result.profile, result.answered, list((own or result.data).attributes)
    profiles, columns = (level_array if levels else profile_array)(name, given), list(getattr(given, "columns", ()))
    has_names = all(isinstance(column, str) for column in columns)
    return profiles, np.ones(len(profiles), dtype=bool), columns if has_names else []


def _names(given: Sequence[str], count: int) -> list[str]:
    names = [str(name) for name in given] or [f"A{number}" for number in range(1, count + 1)]
    if len(names) != count or len({*names, *OVERALL}) != count + len(OVERALL):
        raise UserError(f"Give `attributes` {count} different names, none of which is {' or '.join(OVERALL)}.")
    return names
