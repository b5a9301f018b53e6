"""Other rows of the Q-matrix that an item might have, and what its model would be under them.

A row is written as a binary number with the first attribute highest, so that `profile & row` is a reduced profile.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from studyrunner.cdm._kernels.candidates import NO_RULE, pool_counts
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.items import MODELS, item_response_function
from studyrunner.cdm.models.profiles import bits, numbers

# Attributes. Trying every row takes 4^K steps an item, so past this only rows within two changes are candidates.
EVERY_ROW_UP_TO = 8


def candidate_rows(q: np.ndarray) -> np.ndarray:
    """(items, candidates), with each item's own row first. The empty row may be among them."""
    changes = np.argsort(np.bitwise_count(np.arange(2 ** q.shape[1])), kind="stable")
    if q.shape[1] > EVERY_ROW_UP_TO:
        changes = changes[np.bitwise_count(changes) <= 2]
    return numbers(q)[:, None] ^ changes


def with_rows(design: Design, rows: np.ndarray, structure: str = "", models: Sequence[str] = ()) -> Design:
    """The same design with other `rows` (items,), and if they are given, another structure or other item models."""
    q, structure = bits(rows, design.q.shape[1]).astype(bool), structure or design.structure
    return make_design(
        q, models or design.models, structure=structure, hierarchy=design.hierarchy, monotone=design.monotone
    )


def spans(matrix: np.ndarray, columns: np.ndarray) -> bool:
    """Whether each of the `columns` is a linear combination of the matrix's."""
    return np.allclose(matrix @ np.linalg.lstsq(matrix, columns)[0], columns)


@cache
def _has_main_effects(name: str) -> bool:
    function = item_response_function(name, size := min(3, MODELS[name].most_attributes))
    return spans(function.design_matrix[function.latent_group], bits(np.arange(2**size), size))


def has_main_effects(design: Design) -> np.ndarray:
    """(items, 1): whether each attribute has an effect of its own, so that a shorter row is a special case.

    That is so under G-DINA and the additive models. It is not under a rule, or if attributes share a coefficient.
    """
    return np.array([[_has_main_effects(name)] for name in design.models])


def has_rule(design: Design) -> np.ndarray:
    """(items, 1): whether the item's model has a condensation rule."""
    return np.array([[bool(MODELS[name].rule)] for name in design.models])


def is_allowed(design: Design, rows: np.ndarray) -> np.ndarray:
    """Which of `rows` (items, candidates) are not empty, not too long for the item's model, and not the first."""
    longest = [[MODELS[name].most_attributes] for name in design.models]
    return (rows > 0) & (np.bitwise_count(rows) <= longest) & (rows != rows[:, :1])


@cache
def _by_row_length(name: str, attributes: int) -> np.ndarray:
    """(2, attributes + 1): a model's rule, as `pool_counts` takes it, and its number of parameters."""
    model, table = MODELS[name], np.array([np.full(attributes + 1, NO_RULE), 2 ** np.arange(attributes + 1)])
    for size in range(1, min(attributes, model.most_attributes) + 1):
        mastered = np.arange(size + 1)
        if model.rule:
            table[:, size] = model.rule(mastered, np.array(size)) @ 2**mastered, 2
        elif model.terms:
            table[1, size] = len(item_response_function(name, size).start)
    return table


def condensation_rules(design: Design) -> np.ndarray:
    """(items, attributes + 1): by the length of a row, a number whose bit m says if m attributes suffice."""
    return np.array([_by_row_length(name, design.q.shape[1])[0] for name in design.models])


def latent_group_counts(design: Design, rows: np.ndarray) -> np.ndarray:
    """The latent groups that each item would have under `rows` (..., items, candidates)."""
    counts = 2 ** np.bitwise_count(rows).astype(np.intp)
    if design.hierarchy and not design.has_only_rules:
        distinct, place = np.unique(rows, return_inverse=True)
        profiles = numbers(design.profiles)
        counts = np.array([len(np.unique(profiles & row)) for row in distinct])[place]
    return np.where(has_rule(design), 2, counts)


def parameter_counts(design: Design, rows: np.ndarray) -> np.ndarray:
    """The parameters that each item would have under `rows` (..., items, candidates)."""
    table = np.array([_by_row_length(name, design.q.shape[1])[1] for name in design.models])
    return np.minimum(latent_group_counts(design, rows), table[np.arange(len(table))[:, None], np.bitwise_count(rows)])


def pooled(solution: Solution, rows: np.ndarray, *, saturated: bool = False, as_variance: bool = False) -> np.ndarray:
    """(items, candidates): the expected complete-data log-likelihood under each of an item's `rows`.

    The fit's expected right and wrong answers are pooled into the row's latent groups g, which gives
    Σ_g R_g log P_g + W_g log(1 − P_g) with P_g = R_g / (R_g + W_g). An item without a rule is taken as `saturated`,
    and on request any item is. With `as_variance`, a saturated item gets the variance of P_g over persons instead.
    """
    design, (filled, counts) = solution.design, solution.profile_counts[0]
    rules = np.where(saturated, NO_RULE, condensation_rules(design))
    return pool_counts(counts, numbers(design.profiles[filled]), rows, rules, as_variance)


def expected_gains(solution: Solution, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Candidate rows (items, candidates), and each one's gain in the expected complete-data log-likelihood.

    An item without a rule loses `penalty` for each latent group. The gain is −∞ for a row that is not allowed.
    """
    design, rows = solution.design, candidate_rows(solution.design.q)
    penalised = pooled(solution, rows) - penalty * 2.0 ** np.bitwise_count(rows) * ~has_rule(design)
    return rows, np.where(is_allowed(design, rows), penalised - penalised[:, :1], -np.inf)
