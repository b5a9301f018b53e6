"""Random Q-matrices that identify a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studyrunner.cdm.data import MAX_ATTRIBUTES, MAX_ITEMS
from studyrunner.cdm.models.identifiability import LEAST_ITEMS
from studyrunner.cdm.simulation.arguments import whole_number
from studyrunner.errors import UserError
from studyrunner.phrases import counted

TRIES = 1000  # for distinct columns, which can fail only with one identity matrix and few other items


def draw_q(
    items: int, attributes: int, *, sizes: Sequence[float] | None = None, identities: int = 2, rng: Any = None
) -> np.ndarray:
    """Draw a Q-matrix that meets the conditions for identifying a model.

    Parameters
    ----------
    items, attributes : int
    sizes : list of numbers, optional
        How many items ask for one attribute, for two, and so on: counts that sum to `items`, or shares that sum to 1.
        By default equally many ask for one, two and three (for one and two, if there are only two or three
        attributes), except that more ask for one if the identity matrices need them.
    identities : int
        The least number of identity matrices, that is, of items that ask for each attribute alone.
    rng : seed or generator, optional

    Returns
    -------
    array of int, (items, attributes)
        The identity matrices come first, and the other items follow by their number of attributes. All attributes have
        equally many items, to within one.

    Notes
    -----
    Every matrix can be written Q = (I; Q*), where I is an identity matrix and the columns of Q* are distinct, and each
    attribute has at least three items. That is necessary and sufficient to identify DINA (Gu and Xu, 2019), and so its
    mirror image DINO.

    Xu's (2017) sufficient conditions for any restricted latent class model are two identity matrices and, for each
    attribute k, a further item on which Pⱼ(eₖ) ≠ Pⱼ(0), where eₖ is the profile with that attribute alone. With
    `identities=2` they hold for G-DINA, the LCDM and the additive models if no main effect is zero. With `identities=3`
    they hold for every model. Both results assume that every profile occurs, which a hierarchy rules out.

    References
    ----------
    Gu, Y., & Xu, G. (2019). The sufficient and necessary condition for the identifiability and estimability of the DINA
    model. Psychometrika, 84, 468–483.

    Xu, G. (2017). Identifiability of restricted latent class models with binary responses. The Annals of Statistics,
    45, 675–707.

    Examples
    --------
    >>> drawn = cdm.draw_q(30, 5, rng=1)
    >>> np.bincount(drawn.sum(axis=1))[1:], drawn.sum(axis=0)
    (array([10, 10, 10]), array([12, 12, 12, 12, 12]))
    """
    items = whole_number("items", items, 1, MAX_ITEMS)
    attributes = whole_number("attributes", attributes, 1, MAX_ATTRIBUTES)
    identities = whole_number("identities", identities, 1, MAX_ITEMS)
    alone = identities * attributes
    if items < alone:
        raise UserError(
            f"With identities={identities}, {counted(attributes, 'attribute')} take {counted(alone, 'item')} that ask "
            f"for one alone, but there are only {items}. Ask for more items, or for fewer attributes or identities."
        )
    counts = _default_counts(items, attributes, alone) if sizes is None else _counts(sizes, items, attributes)
    if counts[0] < alone:
        raise UserError(
            f"`sizes` leaves {counted(counts[0], 'item')} with one attribute, but identities={identities} needs "
            f"{alone}. Raise the first of the sizes, or ask for fewer identities."
        )
    row_sums = np.repeat(np.arange(1, len(counts) + 1), counts)
    if row_sums.sum() < LEAST_ITEMS * attributes:
        raise UserError(
            f"These {counted(items, 'item')} cannot give each attribute the {LEAST_ITEMS} items that identify it. "
            "Ask for more items, or with `sizes` for more attributes an item."
        )
    rng, identity = np.random.default_rng(rng), np.tile(np.eye(attributes, dtype=int), (identities, 1))
    for _ in range(TRIES):
        q = np.vstack([identity, _balanced_rows(row_sums[alone:], attributes, rng)])
        if len({column.tobytes() for column in q[attributes:].T}) == attributes:
            return q
    raise UserError(
        "No Q-matrix of these sizes was found whose columns differ outside the identity matrix, as identification "
        "needs. Ask for more items, or with `sizes` for fewer attributes an item."
    )


def _default_counts(items: int, attributes: int, alone: int) -> np.ndarray:
    largest = 3 if attributes > 3 else min(attributes, 2)
    counts = _apportion(items, np.ones(largest))
    return counts if counts[0] >= alone else np.append(alone, _apportion(items - alone, np.ones(largest - 1)))


def _counts(sizes: Any, items: int, attributes: int) -> np.ndarray:
    """(largest size,): the items with one attribute, with two, and so on."""
    given = np.asarray(sizes)
    is_list = given.ndim == 1 and given.dtype.kind in "iuf" and (given >= 0).all()
    if not is_list or not (np.isclose(given.sum(), 1) or (given.sum() == items and not (given % 1).any())):
        raise UserError(
            f"`sizes` must list how many items ask for one attribute, for two, and so on: as counts that sum to "
            f"{items}, or as shares that sum to 1. It is {sizes!r}."
        )
    if given[attributes:].any():
        raise UserError(f"`sizes` has items with more attributes than the {attributes} that there are. Shorten it.")
    return _apportion(items, given)


def _apportion(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to the weights, by the method of largest remainders."""
    counts, remainders = np.divmod(total * weights, weights.sum())
    counts[np.argsort(-remainders, kind="stable")[: total - int(counts.sum())]] += 1
    return counts.astype(int)


def _balanced_rows(row_sums: np.ndarray, attributes: int, rng: np.random.Generator) -> np.ndarray:
    """(rows, attributes): in random order, each row takes the attributes with fewest items so far, and ties by lot."""
    rows, used = np.zeros((len(row_sums), attributes), dtype=int), np.zeros(attributes)
    for row, lots in zip(rng.permutation(len(rows)), rng.random(rows.shape), strict=True):
        rows[row, np.argsort(used + lots)[: row_sums[row]]] = 1
        used += rows[row]
    return rows
