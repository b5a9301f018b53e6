"""A Q-matrix with random errors."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from studyrunner.cdm.data import check_q
from studyrunner.cdm.frames import QMatrix, Table
from studyrunner.cdm.simulation.arguments import whole_number
from studyrunner.errors import UserError

KINDS = {"both": (0, 1), "over": (0,), "under": (1,)}  # the values that each may flip


def misspecify(
    q: Any,
    share: float | None = None,
    *,
    entries: int | None = None,
    kind: str = "both",
    items: Sequence[int] | Sequence[str] | Sequence[bool] | None = None,
    rng: Any = None,
) -> Any:
    """Flip entries of a Q-matrix at random, leaving no item without an attribute and no attribute without an item.

    Parameters
    ----------
    q : array or data frame, (items, attributes)
    share : float
        The share of all entries, zeros and ones, that are flipped. With `items`, it is a share of those items' entries.
    entries : int
        Their number, in the place of `share`.
    kind : {"both", "over", "under"}
        `over` turns only zeros to ones, and `under` only ones to zeros. `both` picks entries whatever their value.
    items : list, optional
        The only items that may change: their rows counted from 0, their names, or True or False for each item.
    rng : seed or generator, optional

    Returns
    -------
    array of int, or data frame
        A new Q-matrix: a data frame with the items' and attributes' names, if `q` is a data frame.

    Notes
    -----
    For J items and K attributes, exactly ⌊share × J × K + ½⌋ entries differ from those of `q`. They are taken in random
    order, and one is passed over if it is the last 1 of its row or column. Whether a number is refused as too large
    does not depend on `rng`.

    The result need not identify a model. To keep the identity matrices of `draw_q`, leave their rows out of `items`.

    References
    ----------
    Rupp, A. A., & Templin, J. (2008). The effects of Q-matrix misspecification on parameter estimates and
    classification accuracy in the DINA model. Educational and Psychological Measurement, 68, 78–96.

    Examples
    --------
    >>> int((cdm.misspecify(q, 0.1, rng=1) != q).sum())
    6
    >>> int((cdm.misspecify(q, entries=2, kind="under", rng=1) - q).sum())
    -2
    """
    if kind not in KINDS:
        raise UserError(f"There is no kind {kind!r}. Choose from {', '.join(KINDS)}.")
    checked, rng = check_q(Table.of(q, "q")), np.random.default_rng(rng)
    true, chosen = checked.values, _chosen(items, checked)
    count = _count(share, entries, true[chosen].size)
    candidates = np.isin(true, KINDS[kind]) & chosen[:, None]
    spare = candidates if kind == "over" else candidates & ~_fewest_ones_to_keep(true, chosen, rng)
    if count > spare.sum():
        raise UserError(
            f"At most {spare.sum():,} of these entries can be flipped with kind={kind!r}, as every item and attribute "
            f"keeps a 1, but {count:,} were asked for. Ask for fewer, or choose another kind or more items."
        )
    wrong = _flip(true, candidates, count, rng)
    if (wrong != true).sum() < count:  # near the limit, the first flips can leave too few that are allowed
        wrong = _flip(true, spare, count, rng)
    if not hasattr(q, "iloc"):
        return wrong
    return type(q)(wrong, index=checked.items and list(checked.items), columns=list(checked.attributes))


def _chosen(items: Any, q: QMatrix) -> np.ndarray:
    """(items,), bool"""
    size = len(q.values)
    if items is None:
        return np.ones(size, dtype=bool)
    given = np.asarray(items)
    if given.dtype == bool and given.shape == (size,):
        return given
    if given.ndim != 1 or given.dtype == bool:
        raise UserError(f"`items` must list rows counted from 0, or names, or True or False for all {size} items.")
    rows = {name: row for row, name in (*enumerate(range(size)), *enumerate(q.items or ()))}
    if unknown := [item for item in given.tolist() if item not in rows]:
        names = ", or their names" if q.items else ""
        raise UserError(f"The Q-matrix has no item {unknown[0]!r}. Give rows from 0 to {size - 1}{names}.")
    return np.isin(np.arange(size), [rows[item] for item in given.tolist()])


def _count(share: Any, entries: Any, size: int) -> int:
    if (share is None) == (entries is None):
        raise UserError("Give either `share`, such as 0.1, or `entries`, the number to flip.")
    if share is None:
        return whole_number("entries", entries, 0, size)
    if not isinstance(share, Real) or not 0 <= float(share) <= 1:
        raise UserError(f"`share` must be between 0 and 1, and is {share!r}. For a number of entries, use `entries`.")
    return int(round(float(share) * size, 6) + 0.5)


def _flip(q: np.ndarray, candidates: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`q` with up to `count` of the candidates flipped."""
    wrong, row_sums, column_sums = q.astype(int), q.sum(axis=1).tolist(), q.sum(axis=0).tolist()
    for row, column in rng.permutation(np.argwhere(candidates)).tolist():
        if not count:
            break
        change = -1 if q[row, column] else 1
        if row_sums[row] + change and column_sums[column] + change:
            wrong[row, column] += change
            row_sums[row] += change
            column_sums[column] += change
            count -= 1
    return wrong


def _fewest_ones_to_keep(q: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(items, attributes), bool: a smallest set of the chosen items' ones that leaves no row or column empty.

    It is a minimum edge cover: a maximum matching of items to attributes, and any 1 for each that is left over.
    """
    from scipy.optimize import linear_sum_assignment

    lots, at_risk = q * (1 + rng.random(q.shape) / q.size) * chosen[:, None], ~q[~chosen].any(axis=0)
    keep = np.zeros_like(q)
    keep[linear_sum_assignment(lots * at_risk, maximize=True)] = True
    keep &= lots * at_risk > 0
    rows, columns = np.flatnonzero(chosen & ~keep.any(axis=1)), np.flatnonzero(at_risk & ~keep.any(axis=0))
    keep[rows, lots[rows].argmax(axis=1)] = keep[lots[:, columns].argmax(axis=0), columns] = True
    return keep
