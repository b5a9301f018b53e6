"""Simulated responses, from any item model or any table of success probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.draws import draw_answers, padded_by_class
from studyrunner.cdm.models.items import MODELS, item_response_function, model_names
from studyrunner.cdm.models.profiles import every_profile, numbers, reduced_numbers
from studyrunner.cdm.models.response_functions import apply_link, inverse_link
from studyrunner.cdm.scales import Levels, Steps
from studyrunner.cdm.simulation.arguments import level_array, probabilities, q_matrix, scale_values
from studyrunner.errors import UserError


def simulate(
    profiles: Any,
    q: Any,
    guess: Any,
    slip: Any,
    *,
    model: str | Sequence[str] = "dina",
    steps: int | Sequence[int] | None = None,
    levels: bool = False,
    rng: Any = None,
) -> np.ndarray:
    """Draw the responses of persons with known profiles.

    Parameters
    ----------
    profiles : array, (persons, attributes)
        0 and 1, or levels, as from `draw_profiles`.
    q, guess, slip, model
        As for `success_table`, which gives the success probabilities.
    steps : int or array, (items,), optional
        For partial credit, each item's highest score. Then `q` has a row for each item, which all its steps take, or
        else a row for each step, if `steps` is an array. `guess`, `slip` and `model` are those of the steps.
    levels : bool
        Whether `profiles` and `q` hold levels. An item then sees an attribute as mastered from its level in `q` up.
    rng : seed or generator, optional

    Returns
    -------
    array of int8, (persons, items)
        0 and 1, or with `steps` the number of steps that a person passed before the first failure.

    Examples
    --------
    >>> cdm.simulate([[0, 1], [1, 1]], [[1, 0], [0, 1], [1, 1]], guess=0, slip=0, rng=1).tolist()
    [[0, 1, 0], [1, 1, 1]]
    >>> cdm.simulate([[0, 1], [1, 0], [1, 1]], [[1, 0], [0, 1]], guess=0, slip=0, steps=[2]).tolist()
    [[0], [1], [2]]
    >>> cdm.simulate([[0], [1], [2]], [[1], [2]], guess=0, slip=0, levels=True).tolist()
    [[0, 0], [1, 0], [1, 1]]
    """
    profiles, q = (
        (level_array("profiles", profiles), level_array("q", q)) if levels else (np.asarray(profiles), q_matrix(q))
    )
    if profiles.shape[1:] != q.shape[1:]:
        raise UserError("The profiles need one column for each attribute of the Q-matrix.")
    if levels and q.any():
        asked = Levels.of(q, ())
        profiles, q = asked.binary_profiles(profiles), asked.binary_q(q)
    elif profiles.dtype != bool and (profiles > 1).any():
        raise UserError(f"`profiles` holds {profiles.max():g}. If attributes have levels, pass levels=True.")
    profiles, q, rng = profiles.astype(bool, copy=False), q_matrix(q), np.random.default_rng(rng)
    if scale := None if steps is None else _steps(steps, len(q)):
        q = q[scale.item] if len(q) == len(scale.counts) else q
    if len(profiles) < 2 ** q.shape[1]:  # most of a table of all profiles would go unused
        tabled, columns = profiles, np.arange(len(profiles))
    else:
        tabled, columns = every_profile(q.shape[1]), numbers(profiles)
    passed = draw_from_columns(columns, _success(tabled, q, guess, slip, model, rng), rng)
    return scale.scores(passed) if scale else passed


def _steps(steps: Any, rows: int) -> Steps:
    """Those of a Q-matrix with so many rows."""
    counts = scale_values("steps", steps, 1)
    counts = counts if counts.ndim else counts.repeat(rows)
    if counts.ndim > 1 or rows not in {len(counts), counts.sum()}:
        raise UserError(
            f"`steps` gives {len(counts)} items with {counts.sum()} steps, but `q` has {rows} rows. Give `steps` one "
            "number for each item, and `q` a row for each item or for each step."
        )
    return Steps(("",) * len(counts), counts)


def success_table(q: Any, guess: Any, slip: Any, *, model: str | Sequence[str] = "dina", rng: Any = None) -> np.ndarray:
    """The probability of success on each item for each profile.

    Parameters
    ----------
    q : array, (items, attributes)
    guess, slip : float or array, (items,)
        Success with none of an item's attributes, and failure with all of them.
    model : str or list
        As for `fit`: one for all items, or each item's.
    rng : seed or generator, optional
        For the effects of a saturated model.

    Returns
    -------
    array, (items, 2 ** attributes)
        Profiles are in binary order, with the first attribute highest.

    Notes
    -----
    On the scale of the model's link, success rises from the guess to 1 − slip. An additive model takes an equal step
    for each attribute. G-DINA and the LCDM divide the rise among all their effects, by a flat Dirichlet draw.

    Examples
    --------
    >>> cdm.success_table([[1, 1]], guess=0.2, slip=0.1, model="A-CDM").round(2)
    array([[0.2 , 0.55, 0.55, 0.9 ]])
    """
    q = q_matrix(q)
    return _success(every_profile(q.shape[1]), q, guess, slip, model, rng)


def draw_responses(profiles: Any, success: Any, *, rng: Any = None) -> np.ndarray:
    """Draw responses from a table of success probabilities of your own.

    Parameters
    ----------
    profiles : array, (persons, attributes)
    success : array, (items, 2 ** attributes)
        Laid out as `success_table` gives it.
    rng : seed or generator, optional

    Returns
    -------
    array of int8, (persons, items)

    Examples
    --------
    >>> cdm.draw_responses([[0], [1]], [[0.0, 1.0], [1.0, 1.0]], rng=1).tolist()
    [[0, 1], [1, 1]]
    """
    profiles, success = np.asarray(profiles, dtype=bool), np.asarray(success, dtype=float)
    if success.shape[1:] != (2 ** profiles.shape[1],):
        raise UserError(f"The table needs one column for each of the {2 ** profiles.shape[1]} profiles.")
    return draw_from_columns(numbers(profiles), success, rng)


def _success(
    profiles: np.ndarray, q: np.ndarray, guess: Any, slip: Any, model: str | Sequence[str], rng: Any
) -> np.ndarray:
    """(items, profiles)"""
    low, high = probabilities("guess", guess, len(q)), 1 - probabilities("slip", slip, len(q))
    reduced, sizes, names = reduced_numbers(q, profiles).T, q.sum(axis=1), np.array(model_names(model, len(q)))
    table = np.empty(reduced.shape)
    for name in dict.fromkeys(names.tolist()):
        rule, link, items = MODELS[name].rule, MODELS[name].link, names == name
        if rule:
            for size in set(sizes[items].tolist()):
                item_response_function(name, size)  # which checks the rule
            succeeds = rule(np.bitwise_count(reduced[items]), sizes[items, None].repeat(len(profiles), axis=1))
            table[items] = np.where(succeeds, high[items, None], low[items, None])
            continue
        rng = np.random.default_rng(rng)
        for item in np.flatnonzero(items):
            bottom, top = apply_link(link, np.clip([low[item], high[item]], 1e-12, 1 - 1e-12))
            rise = _shares_of_rise(name, int(sizes[item]), rng)
            table[item] = inverse_link(link, bottom + rise * (top - bottom))[reduced[item]]
    return table


def _shares_of_rise(name: str, size: int, rng: np.random.Generator) -> np.ndarray:
    """(reduced profiles,): how far each stands on the way from none of an item's attributes, at 0, to all, at 1."""
    function = item_response_function(name, size)
    if MODELS[name].is_saturated:
        return function.includes[:, 1:] @ rng.dirichlet(np.ones(2**size - 1))
    eta = function.design_matrix @ function.start  # as near to an even rise as the model's terms allow
    return (eta - eta[0]) / (eta[-1] - eta[0])


def draw_from_columns(columns: np.ndarray, success: np.ndarray, rng: Any) -> np.ndarray:
    """(persons, items), from a table (items, columns) and the column of each person."""
    responses = np.zeros((len(columns), len(success)), dtype=np.int8)
    draw_answers(np.random.default_rng(rng).integers(2**63), padded_by_class(success), columns, responses)
    return responses
