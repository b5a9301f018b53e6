"""Ranking a study's factors, and their pairs, by how much of a measure's variance they explain."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

MAX_PARAMETERS = 400  # each term costs two least-squares solutions of this size, which then take about 0.1 s

Term = tuple[str, ...]  # a factor, or a pair of factors


@dataclass(frozen=True)
class Ranking:
    """Shares of the sum of squares of some values about their mean."""

    shares: dict[Term, float]  # η², from the largest down
    confounded: list[Term]  # those of which the design leaves nothing to estimate
    remainder: float  # what no factor and no pair explains
    noise: float  # what Monte Carlo error alone would give; it is part of the shares and of the remainder
    has_pairs: bool


def rank(values: Sequence[float], errors: Sequence[float], factors: Mapping[str, Sequence[Hashable]]) -> Ranking | None:
    """Divide the variance of some cells' values among the factors and their pairs.

    Parameters
    ----------
    values, errors : sequence of float
        Each cell's value y and its Monte Carlo standard error s.
    factors : dict
        For each factor, each cell's level. One that has a single level is left out.

    Returns
    -------
    Ranking or None
        None if the values do not vary, or the factors have too many levels.

    Notes
    -----
    A term's η² is its Type II sum of squares over SST = Σ (y − ȳ)², in the linear model of all factors and pairs: the
    fall in the residual sum of squares when it joins all the terms that do not contain it. That does not depend on the
    factors' order. In a full cross it is the classical η², and the shares and the remainder add up to 1. With cells
    missing, a term gets only what is its own.

    Independent errors in N cells add (1 − 1 / N) Σ s² to the expected SST. Methods that share data sets have correlated
    errors, which changes this by a fraction of the order of one over the number of conditions.

    Examples
    --------
    >>> found = rank([0, 1, 2, 3], [0.1] * 4, {"a": "xxyy", "b": "uvuv"})
    >>> {term: round(share, 3) for term, share in found.shares.items()}, round(found.noise, 3)
    ({('a',): 0.8, ('b',): 0.2, ('a', 'b'): 0.0}, 0.006)
    """
    y = np.asarray(values, dtype=float)
    if len(y) < 2 or np.ptp(y) <= 1e-12 * np.abs(y).max():
        return None
    y = (y - y.mean()) / np.ptp(y)
    total, noise = y @ y, (1 - 1 / len(y)) * np.sum(np.square(np.divide(errors, np.ptp(values))))
    codes = {name: code for name, levels in factors.items() if (code := _codes(levels)).any()}

    def size(term: Term) -> int:
        return math.prod(int(codes[name].max()) for name in term)

    terms: list[Term] = [(), *((name,) for name in codes)]
    if sum(map(size, terms)) > MAX_PARAMETERS:
        return None
    pairs = list(combinations(codes, 2))
    has_pairs = sum(map(size, [*terms, *pairs])) <= MAX_PARAMETERS
    terms += pairs if has_pairs else []
    design = sparse.hstack([_dummies([codes[name] for name in term], len(y)) for term in terms], format="csr")
    gram, moments = (design.T @ design).toarray(), design.T @ y
    owners = np.repeat(np.arange(len(terms)), list(map(size, terms)))

    def explained(model: Sequence[Term]) -> tuple[float, int]:
        """The model's sum of squares, and its rank."""
        kept = np.isin(owners, [terms.index(term) for term in model])
        coefficients, _, dimensions, _ = np.linalg.lstsq(gram[np.ix_(kept, kept)], moments[kept], rcond=1e-11)
        return float(coefficients @ moments[kept]), int(dimensions)

    shares, confounded = {}, []
    for term in terms[1:]:
        others = [other for other in terms if not set(term) <= set(other)]
        (without, lower_rank), (with_it, higher_rank) = explained(others), explained([*others, term])
        if higher_rank > lower_rank:
            shares[term] = max(0.0, float((with_it - without) / total))
        else:
            confounded.append(term)
    ranked = dict(sorted(shares.items(), key=lambda pair: -round(pair[1], 12)))
    return Ranking(
        ranked, confounded, max(0.0, float(1 - explained(terms)[0] / total)), float(noise / total), has_pairs
    )


def _codes(levels: Sequence[Hashable]) -> np.ndarray:
    numbers = {level: number for number, level in enumerate(dict.fromkeys(levels))}
    return np.array([numbers[level] for level in levels])


def _dummies(codes: list[np.ndarray], cells: int) -> sparse.csr_array:
    """A term's columns of the design matrix, (cells, parameters), with each factor's first level as the reference."""
    is_set, column, width = np.ones(cells, bool), np.zeros(cells, int), 1
    for code in codes:
        is_set, column, width = is_set & (code > 0), column * code.max() + code - 1, width * code.max()
    return sparse.csr_array((np.ones(is_set.sum()), (np.flatnonzero(is_set), column[is_set])), shape=(cells, width))
