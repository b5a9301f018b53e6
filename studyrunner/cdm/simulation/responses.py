"""Simulated profiles and responses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm._kernels.draws import respond
from studyrunner.cdm._kernels.mstep import LOG, LOGIT
from studyrunner.cdm._kernels.vectors import whole_vectors
from studyrunner.cdm.data import MAX_ATTRIBUTES
from studyrunner.cdm.models.design import item_patterns, model_names
from studyrunner.cdm.models.items import LINKS, bits, item_curve, model_named, numbers
from studyrunner.cdm.models.structures import check_hierarchy
from studyrunner.errors import UserError


def draw_profiles(
    persons: int,
    attributes: int,
    *,
    correlation: float | np.ndarray = 0.0,
    mastery: float | np.ndarray = 0.5,
    hierarchy: Sequence[Sequence[int]] | None = None,
    rng: Any = None,
) -> np.ndarray:
    """Profiles (persons, attributes): a multivariate normal, cut so that a share `mastery` has each attribute.

    `correlation` is one number for all pairs, or a matrix. A `hierarchy` holds pairs of attribute places, the
    prerequisite first: whoever lacks a prerequisite then loses what it leads to.
    """
    from scipy.special import ndtri

    matrix = np.array(np.broadcast_to(correlation, (attributes, attributes)), dtype=float)
    np.fill_diagonal(matrix, 1)
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise UserError("No attributes can have these correlations. Give a positive definite matrix.") from None
    normal = np.random.default_rng(rng).standard_normal((persons, attributes))
    profiles = normal @ factor.T > -ndtri(_probabilities("mastery", mastery, attributes))
    for before, after in check_hierarchy(hierarchy, [str(k) for k in range(attributes)]) * attributes:
        profiles[:, after] &= profiles[:, before]
    return profiles


def success_table(q: Any, guess: Any, slip: Any, *, model: str | Sequence[str] = "dina", rng: Any = None) -> np.ndarray:
    """Success probabilities (items, 2 ** attributes), with profiles in binary order, the first attribute highest.

    They rise from `guess`, with none of an item's attributes, to 1 − `slip`, with all. On the way an additive model
    takes equal steps on its link's scale; G-DINA and the LCDM share the rise at random among all their effects.
    """
    q = _checked(q)
    return _success(_every_profile(q.shape[1]), q, guess, slip, model, rng)


def _every_profile(attributes: int) -> np.ndarray:
    return bits(np.arange(2**attributes), attributes)


def _checked(q: Any) -> np.ndarray:
    q = np.asarray(q, dtype=bool)
    if q.ndim != 2 or q.shape[1] > MAX_ATTRIBUTES or not q.any(axis=1).all():
        raise UserError(f"A Q-matrix needs at least one attribute in every row, and at most {MAX_ATTRIBUTES} columns.")
    return q


def _success(
    profiles: np.ndarray, q: np.ndarray, guess: Any, slip: Any, model: str | Sequence[str], rng: Any
) -> np.ndarray:
    """(items, profiles)"""
    items = len(q)
    low, high = _probabilities("guess", guess, items), 1 - _probabilities("slip", slip, items)
    pattern, sizes = item_patterns(q, profiles).T, q.sum(axis=1)
    names = np.array(model_names(model, items))
    table = np.empty(pattern.shape)
    for name in dict.fromkeys(names.tolist()):
        rule, rows = model_named(name), names == name
        if rule.gate:
            table[rows] = np.where(rule.gate(pattern[rows], sizes[rows, None]), high[rows, None], low[rows, None])
            continue
        rng = np.random.default_rng(rng)
        for item in np.flatnonzero(rows):
            own = item_curve(name, int(sizes[item])).patterns
            if rule.additive:
                share = np.bitwise_count(own) / sizes[item]
            else:
                share = (own[:, None] & own[1:] == own[1:]) @ rng.dirichlet(np.ones(len(own) - 1))
            bottom, top = LINKS[rule.link](np.clip([low[item], high[item]], 1e-12, 1 - 1e-12))
            eta = (bottom + share * (top - bottom))[pattern[item]]
            table[item] = 1 / (1 + np.exp(-eta)) if rule.link == LOGIT else np.exp(eta) if rule.link == LOG else eta
    return table


def simulate(
    profiles: Any, q: Any, guess: Any, slip: Any, *, model: str | Sequence[str] = "dina", rng: Any = None
) -> np.ndarray:
    """Responses (persons, items) of persons with these `profiles` (persons, attributes). See `success_table`."""
    profiles, q, rng = np.asarray(profiles, dtype=bool), _checked(q), np.random.default_rng(rng)
    if profiles.shape[1:] != q.shape[1:]:
        raise UserError("The profiles need one column for each attribute of the Q-matrix.")
    if len(profiles) < 2 ** q.shape[1]:  # most of a table of all profiles would go unused
        tabled, columns = profiles, np.arange(len(profiles))
    else:
        tabled, columns = _every_profile(q.shape[1]), numbers(profiles)
    return _draw(columns, _success(tabled, q, guess, slip, model, rng), rng)


def draw_responses(profiles: Any, success: Any, *, rng: Any = None) -> np.ndarray:
    """Responses (persons, items) from any table of success probabilities, laid out as `success_table`'s."""
    profiles, success = np.asarray(profiles, dtype=bool), np.asarray(success, dtype=float)
    if success.shape[1:] != (2 ** profiles.shape[1],):
        raise UserError(f"The table needs one column for each of the {2 ** profiles.shape[1]} profiles.")
    return _draw(numbers(profiles), success, rng)


def _draw(columns: np.ndarray, success: np.ndarray, rng: Any) -> np.ndarray:
    responses = np.zeros((len(columns), len(success)), dtype=np.int8)
    respond(np.random.default_rng(rng).integers(2**63), by_class(success), columns, responses)
    return responses


def by_class(success: np.ndarray) -> np.ndarray:
    """A table (items, classes) as the kernel that draws responses takes it."""
    table = np.zeros((success.shape[1], whole_vectors(len(success))))
    table[:, : len(success)] = success.T
    return table


def _probabilities(name: str, values: Any, count: int) -> np.ndarray:
    values = np.asarray(values, dtype=float)
    if values.shape not in {(), (count,)} or not ((values >= -1e-12) & (values <= 1 + 1e-12)).all():
        raise UserError(f"`{name}` must be one number, or {count} numbers, between 0 and 1.")
    return np.broadcast_to(values, count)
