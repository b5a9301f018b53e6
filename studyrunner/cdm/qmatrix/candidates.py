"""Other rows of the Q-matrix that an item might have, and what its model would be under them.

A row is written as a binary number with the first attribute highest, so that `profile & row` is a reduced profile.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from studyrunner.cdm._kernels.candidates import NO_RULE, pool_counts
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.items import MODELS, item_response_function
from studyrunner.cdm.models.profiles import bits, numbers
from studyrunner.cdm.scales import Levels

# Attributes. Trying every row takes 4^K steps an item, so past this only rows within two changes are candidates.
EVERY_ROW_UP_TO = 8


def candidate_rows(q: np.ndarray, levels: Levels | None = None) -> np.ndarray:
    """(items, candidates), with each item's own row first. The empty row may be among them."""
    if levels:
        return _rows_of_levels(q, levels)
    changes = np.argsort(np.bitwise_count(np.arange(2 ** q.shape[1])), kind="stable")
    if q.shape[1] > EVERY_ROW_UP_TO:
        changes = changes[np.bitwise_count(changes) <= 2]
    return numbers(q)[:, None] ^ changes


def other_levels(levels: Levels) -> np.ndarray:
    """(binary attributes,): for each, the row that has all the other levels of its attribute."""
    return numbers((levels.attribute[:, None] == levels.attribute) & ~np.eye(len(levels.level), dtype=bool))


def level_moves(q: np.ndarray, levels: Levels | None) -> list[tuple[int, int]]:
    """Each item with each row in which one of its attributes has another level.

    A wrong level moves persons between the levels until it looks right, so only a refit shows what these rows gain.
    """
    if levels is None:
        return []
    rows, others, each = numbers(q), other_levels(levels), numbers(np.eye(q.shape[1], dtype=int))
    return [(j, rows[j] & ~others[k] | each[k]) for j, k in np.argwhere(rows[:, None] & others).tolist()]


def _rows_of_levels(q: np.ndarray, levels: Levels) -> np.ndarray:
    """The candidates that have at most one level of each attribute. Any move within an attribute is one change."""
    rows, masks = np.zeros(1, dtype=np.intp), numbers(np.unique(levels.attribute)[:, None] == levels.attribute)
    each = numbers(np.eye(q.shape[1], dtype=int))
    for mask in masks:
        rows = (rows[:, None] | np.append(0, each[each & mask > 0])).ravel()
    candidates = []
    for own in numbers(q):
        changes = np.count_nonzero((rows ^ own)[:, None] & masks, axis=1)
        order = np.argsort(changes, kind="stable")
        candidates.append(rows[order if len(rows) <= 2**EVERY_ROW_UP_TO else order[changes[order] <= 2]])
    return np.array(candidates)


def with_rows(design: Design, rows: np.ndarray, structure: str = "", models: Sequence[str] = ()) -> Design:
    """The same design with other `rows` (items,), and if they are given, another structure or other item models."""
    q, structure = bits(rows, design.q.shape[1]).astype(bool), structure or design.structure
    return make_design(
        q, models or design.models, structure=structure, hierarchy=design.hierarchy, monotone=design.monotone
    )


def spans(matrix: np.ndarray, columns: np.ndarray) -> bool:
    """Whether each of the `columns` is a linear combination of the matrix's."""
    return np.allclose(matrix @ np.linalg.lstsq(matrix, columns)[0], columns)


class ItemModels(NamedTuple):
    """What a search needs to know of each item's model. Every array has a row for each item."""

    rules: np.ndarray  # (items, attributes + 1): by a row's length, a number whose bit m says if m attributes suffice
    parameters: np.ndarray  # (items, attributes + 1): by a row's length, the most that the item has
    longest_row: np.ndarray  # (items, 1), as are the next two
    has_rule: np.ndarray
    # Whether each attribute has an effect of its own, so that a shorter row is a special case of a longer one. That is
    # so under G-DINA and the additive models, and not under a rule or where attributes share a coefficient.
    has_main_effects: np.ndarray


def item_models(design: Design) -> ItemModels:
    return _describe(tuple(design.models), design.q.shape[1])


@lru_cache(maxsize=64)
def _describe(names: tuple[str, ...], attributes: int) -> ItemModels:
    described = {}
    for name in set(names):
        model, rules, parameters = MODELS[name], np.full(attributes + 1, NO_RULE), 2 ** np.arange(attributes + 1)
        for size in range(1, min(attributes, model.most_attributes) + 1):
            if model.rule:
                rules[size] = model.rule(np.arange(size + 1), np.array(size)) @ 2 ** np.arange(size + 1)
            elif model.terms:
                parameters[size] = len(item_response_function(name, size).start)
        function = item_response_function(name, size := min(3, model.most_attributes))
        has_main_effects = spans(function.design_matrix[function.latent_group], bits(np.arange(2**size), size))
        described[name] = rules, parameters, [model.most_attributes], [bool(model.rule)], [has_main_effects]
    return ItemModels(*map(np.array, zip(*map(described.get, names), strict=True)))


def is_allowed(design: Design, rows: np.ndarray) -> np.ndarray:
    """Which of `rows` (items, candidates) are not empty, not too long for the item's model, and not the first."""
    return (rows > 0) & (np.bitwise_count(rows) <= item_models(design).longest_row) & (rows != rows[:, :1])


def parameter_counts(design: Design, rows: np.ndarray, *, saturated: bool = False) -> np.ndarray:
    """Each item's parameters under `rows` (..., items, candidates), or if `saturated`, its latent groups."""
    models, sizes = item_models(design), np.bitwise_count(rows).astype(np.intp)
    counts = 2**sizes
    if design.hierarchy and not design.has_only_rules:
        distinct, place = np.unique(rows, return_inverse=True)
        profiles = numbers(design.profiles)
        counts = np.array([len(np.unique(profiles & row)) for row in distinct])[place]
    counts = np.where(models.has_rule, 2, counts)
    return counts if saturated else np.minimum(counts, models.parameters[np.arange(len(design.q))[:, None], sizes])


def pooled(solution: Solution, rows: np.ndarray, *, saturated: bool = False, as_variance: bool = False) -> np.ndarray:
    """(items, candidates): the expected complete-data log-likelihood under each of an item's `rows`.

    The fit's expected right and wrong answers are pooled into the row's latent groups g, which gives
    Σ_g R_g log P_g + W_g log(1 − P_g) with P_g = R_g / (R_g + W_g). An item without a rule is taken as `saturated`,
    and on request any item is. With `as_variance`, a saturated item gets the variance of P_g over persons instead.
    """
    design, (filled, counts) = solution.design, solution.profile_counts[0]
    rules = np.where(saturated, NO_RULE, item_models(design).rules)
    return pool_counts(counts, numbers(design.profiles[filled]), rows, rules, as_variance)


def expected_gains(solution: Solution, penalty: float, levels: Levels | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Candidate rows (items, candidates), and each one's gain in the expected complete-data log-likelihood.

    An item without a rule loses `penalty` for each latent group. The gain is −∞ for a row that is not allowed.
    """
    design, rows = solution.design, candidate_rows(solution.design.q, levels)
    penalised = pooled(solution, rows) - penalty * 2.0 ** np.bitwise_count(rows) * ~item_models(design).has_rule
    return rows, np.where(is_allowed(design, rows), penalised - penalised[:, :1], -np.inf)
