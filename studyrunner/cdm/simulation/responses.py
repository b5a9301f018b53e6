"""Simulated responses, from any item model or any table of success probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.draws import draw_answers, padded_by_class
from studyrunner.cdm.models.items import MODELS, item_response_function, model_names
from studyrunner.cdm.models.profiles import every_profile, numbers, reduced_numbers
from studyrunner.cdm.models.response_functions import apply_link, inverse_link
from studyrunner.cdm.simulation.arguments import probabilities, q_matrix
from studyrunner.errors import UserError


def simulate(
    profiles: Any, q: Any, guess: Any, slip: Any, *, model: str | Sequence[str] = "dina", rng: Any = None
) -> np.ndarray:
    """Draw the responses of persons with known profiles.

    Parameters
    ----------
    profiles : array, (persons, attributes)
        0 and 1, as from `draw_profiles`.
    q, guess, slip, model
        As for `success_table`, which gives the success probabilities.
    rng : seed or generator, optional

    Returns
    -------
    array of int8, (persons, items)

    Examples
    --------
    >>> cdm.simulate([[0, 1], [1, 1]], [[1, 0], [0, 1], [1, 1]], guess=0, slip=0, rng=1).tolist()
    [[0, 1, 0], [1, 1, 1]]
    """
    profiles, q, rng = np.asarray(profiles, dtype=bool), q_matrix(q), np.random.default_rng(rng)
    if profiles.shape[1:] != q.shape[1:]:
        raise UserError("The profiles need one column for each attribute of the Q-matrix.")
    if len(profiles) < 2 ** q.shape[1]:  # most of a table of all profiles would go unused
        tabled, columns = profiles, np.arange(len(profiles))
    else:
        tabled, columns = every_profile(q.shape[1]), numbers(profiles)
    return draw_from_columns(columns, _success(tabled, q, guess, slip, model, rng), rng)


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
            succeeds = rule(*np.broadcast_arrays(np.bitwise_count(reduced[items]), sizes[items, None]))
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
