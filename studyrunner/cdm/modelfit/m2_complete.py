"""M2 on all margins of complete data, without forming their covariance Ξ.

M2 is N times the largest 2 y'e − y'Ξy over the y with Δ'y = 0, which conjugate gradients find in ten or twenty steps.
Each step takes a few products of (items, items) with (items, classes), where factoring Ξ takes items⁶ / 24.

The scores are centred, and scaled to a mean variance of 1 within classes. That leaves M2 as it is and brings Ξ near the
identity. A constant 1 then stands before the items, so that a single margin is a pair too, and any vector over the
margins is a symmetric matrix with a zero diagonal.
"""

from collections.abc import Callable

import numpy as np

from studyrunner.cdm.modelfit.moments import ClassMoments, identified_parameters

TOLERANCE = 1e-9  # the share of M2 that a step may add and still be the last


def complete_m2(model: ClassMoments, gaps: np.ndarray, persons: int) -> tuple[float, int]:
    """M2 and its degrees of freedom. `gaps` (items, items) is e, with the single margins on its diagonal."""
    prior, filled, size = model.prior, len(model.prior), len(gaps) + 1
    centre, scale = model.means[:, :filled] @ prior, np.sqrt(model.variances @ prior)
    means, variances = np.ones((size, model.means.shape[1])), np.zeros((size, filled))
    means[1:], variances[1:] = (model.means - centre[:, None]) / scale[:, None], model.variances / scale[:, None] ** 2
    singles, residual = np.outer(centre, gaps.diagonal()), np.zeros((size, size))
    residual[1:, 1:] = (gaps - singles - singles.T) / np.outer(scale, scale)
    residual[0, 1:] = residual[1:, 0] = gaps.diagonal() / scale
    np.fill_diagonal(residual, 0)

    project, rank = _projection(model, means)
    if (df := size * (size - 1) // 2 - rank) <= 0:
        return 0.0, 0
    means, weighted = np.ascontiguousarray(means[:, :filled]), variances * prior
    of_pairs = weighted @ variances.T

    def times_covariance(y: np.ndarray) -> np.ndarray:
        """In a class, X_j X_k less its mean is z_j z_k + m_k z_j + m_j z_k, where z = X − m. These are uncorrelated."""
        partners = y @ means
        by_class = (means * partners).sum(axis=0) / 2
        between = prior * (by_class - by_class @ prior) / 2
        return of_pairs * y + _symmetric((weighted * partners + means * between) @ means.T)

    direction = residual = project(residual)
    m2, length = 0.0, np.vdot(residual, residual)
    for _ in range(10 * df if length else 0):  # without rounding errors, df steps would reach the maximum
        image = times_covariance(direction)
        step = length / np.vdot(direction, image)
        m2 += step * length / 2
        if step * length < TOLERANCE * m2:
            break
        residual = project(residual - step * image)
        length, before = np.vdot(residual, residual), length
        if length < TOLERANCE**2 * before:
            break
        direction = residual + length / before * direction
    return float(persons * m2), df


def _symmetric(half: np.ndarray) -> np.ndarray:
    whole = half + half.T
    whole.flat[:: len(whole) + 1] = 0
    return whole


def _projection(model: ClassMoments, means: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """A function that takes the span of Δ out of a vector over the margins, and the rank of Δ.

    An item's parameter moves only the margins in that item's row, and a class's probability moves them by m m'.
    """
    from scipy.linalg import lapack

    item, count = model.item + 1, len(model.item)
    rows = model.slopes @ means[:, : len(model.prior)].T
    rows[np.arange(count), item] = 0
    crossing, squares = rows.take(item, axis=1), means**2
    of_items = np.where(item[:, None] == item, rows @ rows.T, crossing * crossing.T)
    mixed = model.by_structure(rows @ means * means[item])
    of_classes = model.by_structure(model.by_structure(((means.T @ means) ** 2 - squares.T @ squares) / 2).T)
    kept, root = identified_parameters(np.vstack([np.hstack([of_items, mixed]), np.hstack([mixed.T, of_classes])]))
    firsts, change = np.searchsorted(model.item, np.arange(len(model.means))), np.zeros(count + len(of_classes))

    def project(y: np.ndarray) -> np.ndarray:
        products = np.concatenate([np.vecdot(rows, y[item]), model.by_structure((y @ means * means).sum(axis=0) / 2)])
        change[kept] = lapack.dpotrs(root, products[kept])[0]
        half = means * (model.change_of_prior(change[count:]) / 2) @ means.T
        half[1:] += np.add.reduceat(rows * change[:count, None], firsts)
        return y - _symmetric(half)

    return project, len(kept)
