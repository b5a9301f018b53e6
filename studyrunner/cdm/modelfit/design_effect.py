"""The second-order correction of M2 for a survey design (Rao and Scott, 1984)."""

from collections.abc import Callable, Iterator

import numpy as np

from studyrunner.cdm.survey import Survey

PERSONS_AT_ONCE = 1024  # whose residuals on every margin are held

Residuals = Callable[[slice], np.ndarray]  # some persons' unweighted residuals, (persons, margins)


def null_moments(
    survey: Survey, residuals: Residuals, standardize: Callable[[np.ndarray], np.ndarray]
) -> tuple[float, float]:
    """The mean and the variance that the weighted M2 has under the design, if the model is true.

    M2 is |Σ_c t_c|², where t_c is the standardized total of cluster c. The totals are independent with a mean of 0, so

        mean = Σ_c |t_c|²,    variance = 2 Σ_{c ≠ d} (t_c' t_d)².

    Rao and Scott's variance also has the terms c = d. Those vanish with many clusters, but with fewer clusters than
    margins, which is usual, they are most of the sum, and the test would never reject.

    With R replicates their changes stand for the t_c. The mean is then estimated apart from M2, and its error
    multiplies the variance by (R + 1) / (R − 1).
    """
    lengths, products = [], np.zeros((1, 1))
    for totals in map(standardize, _totals(survey, residuals)):
        lengths.append((totals**2).sum(axis=1))
        products = products + totals.T @ totals
    squares, replicates = np.concatenate(lengths), survey.n_replicates
    variance = 2 * ((products**2).sum() - squares @ squares)
    return squares.sum(), variance * (replicates + 1) / (replicates - 1) if replicates else variance


def _totals(survey: Survey, residuals: Residuals) -> Iterator[np.ndarray]:
    """Blocks (units, margins) of the weighted totals of clusters or of single persons, or of replicates' changes."""
    from scipy.sparse import csc_array

    persons = len(survey.weight)
    blocks = [slice(first, first + PERSONS_AT_ONCE) for first in range(0, persons, PERSONS_AT_ONCE)]
    if survey.n_replicates:
        shares = np.sqrt(survey.variance_factor) * (np.array(list(survey.replicate_weights())) - survey.weight)
    elif survey.cluster is not None:
        shares = csc_array((survey.weight, (survey.cluster, np.arange(persons))))
    else:
        yield from (survey.weight[rows, None] * residuals(rows) for rows in blocks)
        return
    yield np.asarray(sum(shares[:, rows] @ residuals(rows) for rows in blocks))
