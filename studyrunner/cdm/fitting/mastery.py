"""What a population masters: rates, differences between groups and correlations of attributes, with their errors.

All are functions of the means of αₖ and of αₖ αₗ in each group, so their errors follow by the delta method.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
import scipy  # its submodules load on first use

from studyrunner.cdm.estimation.influence import is_at_bound
from studyrunner.cdm.estimation.standard_errors import (
    Variation,
    has_few_persons,
    variance_at_bound,
    with_population,
)
from studyrunner.cdm.intervals import Z_95, wilson_interval
from studyrunner.cdm.results import Columns

NEARLY_NOBODY = 1e-5  # a share of the population; with such a cell in its table, a correlation has no standard error
BISECTIONS, NODES = 45, 24  # these give a tetrachoric correlation to many more digits than its error has
# The factor in `second_order_variance`, the most that this may be, and the most that one rate's
# first-order variance counts for in it. They were chosen by simulation: docs/standard-errors.md has the coverage.
SECOND_ORDER, MOST_SECOND_ORDER, MOST_FROM_ITEMS = 150, 0.03, 0.02
# `Mastery.shortfall` fades beyond so many persons for each item parameter, and is at most so large. They too were
# chosen by simulation: docs/findings/growth.md has the coverage.
FEW_PER_ITEM_PARAMETER, MOST_SHORTFALL = 4, 0.04


def second_order_variance(from_items: np.ndarray) -> np.ndarray:
    """(..., 1): what the delta method misses of the variance of rates, from the items' part in it (..., attributes).

    Poor items trade guess and slip against mastery along a curved ridge of the likelihood, and a rate's standard error
    is smallest just where the estimate has strayed furthest. The next term of its variance is of the order of the
    square of the items' part. That part is averaged over the attributes, since it is itself uncertain.
    """
    mean = from_items.clip(0, MOST_FROM_ITEMS).sum(axis=-1, keepdims=True) / max(from_items.shape[-1], 1)
    return np.minimum(SECOND_ORDER * mean**2, MOST_SECOND_ORDER)


def rate_interval(rates: np.ndarray, variances: np.ndarray, df: np.ndarray) -> Columns:
    """Wilson's 95% interval, for the number of persons of known mastery who would give those `variances`.

    That number is reduced by Student's t on `df` degrees of freedom, as by Korn and Graubard (1998). It is taken at a
    rate at least √2 errors away from 0 and 1, which at a bound gives the group's size: see `variance_at_bound`.
    """
    errors = np.sqrt(variances)
    inside = np.maximum(np.minimum(rates, 1 - rates), 2**0.5 * errors).clip(max=0.5)
    persons = inside * (1 - inside) / (errors * scipy.special.stdtrit(df, 0.975) / Z_95) ** 2
    lower, upper = wilson_interval(rates.clip(0, 1), persons)
    return {"lower": lower.clip(0, 1), "upper": upper.clip(0, 1)}


def effect_interval(estimate: np.ndarray, margin: np.ndarray, shortfall: np.ndarray | float) -> Columns:
    """Fieller's (1954) 95% interval for a change in mastery or an effect on it, from the `margin` of Wald's.

    Items that put a share d of the persons on the wrong side shrink an effect β by about 2 d β, and d² is of the size
    of `Mastery.shortfall`. So the interval holds each β with (estimate − β)² ≤ margin² + 4 z² shortfall β². It reaches
    further away from 0 than Wald's, and holds 0 just when that does.
    """
    stretch = 4 * Z_95**2 * shortfall  # under 1, as the shortfall is at most `MOST_SHORTFALL`
    reach = np.sqrt(stretch * estimate**2 + (1 - stretch) * margin**2)
    return {"lower": (estimate - reach) / (1 - stretch), "upper": (estimate + reach) / (1 - stretch)}


@dataclass(frozen=True, repr=False)
class Mastery:
    """Each array has a row for each group of persons, and if there are several, a last one for all of them together."""

    variation: Variation
    identified: np.ndarray  # (attributes,), bool: the others get no standard error
    is_estimable: np.ndarray | bool = True  # (rows, 1): whether the design gives the group an error

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return with_population(self.variation.solution)

    @property
    def _profiles(self) -> np.ndarray:
        return self.variation.solution.design.profiles

    @cached_property
    def rates(self) -> np.ndarray:
        """(rows, attributes)"""
        return self._probabilities @ self._profiles

    @cached_property
    def _covariance(self) -> np.ndarray:
        """(attributes, rows, rows): of the rates."""
        patterns = self.variation.solution.patterns
        sizes = np.add.reduceat(np.bincount(patterns.pattern), patterns.bounds[:-1])
        at_bound = is_at_bound(self.rates).T * variance_at_bound(np.append(sizes, sizes.sum())[: len(self.rates)])
        return np.einsum("gkhk->kgh", self.variation.of_means(self._profiles)) + at_bound[:, None] * np.eye(
            len(self.rates)
        )

    def _errors(self, variances: np.ndarray, identified: np.ndarray) -> np.ndarray:
        return np.where(identified & self.is_estimable, np.sqrt(np.abs(variances)), np.nan)

    @property
    def errors(self) -> np.ndarray:
        """(rows, attributes): of the rates."""
        return self._errors(np.einsum("kgg->gk", self._covariance), self.identified)

    @cached_property
    def _observed(self) -> np.ndarray:
        """(2, attributes, groups, groups): the `observed` covariance of the rates, and that with the items known.

        It takes weights for counts of persons, so each group's part is scaled to its effective size (Kish, 1965).
        """
        sandwich, patterns = self.variation.observed.sandwich, self.variation.solution.patterns
        both = [sandwich.of_means(self._profiles, items_known=known) for known in (False, True)]
        sums = [patterns.weight**2 / np.bincount(patterns.pattern), patterns.weight]
        scale = np.sqrt(np.divide(*np.add.reduceat(sums, patterns.bounds[:-1], axis=1)))
        return np.einsum("bgkhk->bkgh", both) * np.outer(scale, scale)

    @cached_property
    def _missed(self) -> np.ndarray:
        """(groups, attributes): what the `errors` miss of the rates' variances. That includes the second-order term.

        Errors of other kinds than `observed` hold estimates at their bounds, and so miss much of the items' part in a
        small sample. Their variance is raised towards the observed one, by no more than that part.
        """
        observed, if_known = np.einsum("bkgg->bgk", self._observed)
        from_items, variances = (observed - if_known).clip(0), self.errors[: len(observed)] ** 2
        return (observed - variances).clip(0, from_items) + second_order_variance(from_items[:, self.identified])

    def intervals(self, df: np.ndarray) -> Columns:
        """(groups, attributes): the `lower` and `upper` ends for the groups' rates, with their degrees of freedom."""
        return rate_interval(self.rates[: len(df)], self.errors[: len(df)] ** 2 + self._missed, df)

    @property
    def shortfall(self) -> np.ndarray:
        """(groups,): the variance that the errors miss in a typical rate, for intervals of growth and of effects.

        It comes of items that fit the noise, and so fades with the number of persons for each item parameter.
        """
        solution = self.variation.solution
        share = min(FEW_PER_ITEM_PARAMETER * solution.design.n_item_parameters / len(solution.responses), 1)
        mean = self._missed[:, self.identified].sum(axis=1) / max(self.identified.sum(), 1)
        return np.minimum(share * mean, MOST_SHORTFALL)

    @property
    def difference_errors(self) -> np.ndarray:
        """(rows, attributes): of each rate less the first group's. The two share the error of the items.

        With few persons for each parameter, no kind of error may be smaller than the `observed` one.
        """
        variances = _less_first(self._covariance)
        if has_few_persons(self.variation.solution):
            least = _less_first(self._observed[0])
            variances[: len(least)] = np.maximum(variances[: len(least)], least)
        return self._errors(variances, ~np.isnan(self.errors[0]))

    def correlations(self, first: np.ndarray, second: np.ndarray) -> Columns:
        """(rows, pairs): the tetrachoric correlations of those attributes, and Pearson's, each with its error."""
        size, both = self._profiles.shape[1], self._profiles[:, first] * self._profiles[:, second]
        a, b, ab = self.rates[:, first], self.rates[:, second], self._probabilities @ both
        places = np.column_stack([first, second, size + np.arange(len(first))])
        within = np.einsum("gfgh->gfh", self.variation.of_means(np.hstack([self._profiles, both])))
        covariance = within[:, places[:, :, None], places[:, None]]
        is_filled = np.min([ab, a - ab, b - ab, 1 - a - b + ab], axis=0) > NEARLY_NOBODY
        varies = np.min([a, b, 1 - a, 1 - b], axis=0) > NEARLY_NOBODY
        a, b = np.where(varies, [a, b], 0.5)
        columns = {}
        for name, statistic in (("tetrachoric", _tetrachoric), ("phi", _phi)):
            with np.errstate(all="ignore"):  # where a cell is empty
                value, gradient = statistic(a, b, ab)
                variances = np.einsum("igp,gpij,jgp->gp", gradient, covariance, gradient)
            columns[name] = np.where(varies, value, np.nan)
            columns[f"{name}_se"] = self._errors(
                variances, is_filled & self.identified[first] & self.identified[second]
            )
        return columns


def _less_first(covariance: np.ndarray) -> np.ndarray:
    """(rows, attributes): the variance of each rate less the first row's, from their (attributes, rows, rows)."""
    own = np.einsum("kgg->gk", covariance)
    return own + own[0] - 2 * covariance[:, 0].T


def _phi(a: np.ndarray, b: np.ndarray, ab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pearson's correlation of attributes with the rates a and b and the joint rate ab, and its gradient in those."""
    spread = np.sqrt(a * (1 - a) * b * (1 - b))
    phi = (ab - a * b) / spread
    slopes = [-other / spread - phi * (0.5 - own) / (own * (1 - own)) for own, other in ((a, b), (b, a))]
    return phi, np.array([*slopes, 1 / spread])


def _tetrachoric(a: np.ndarray, b: np.ndarray, ab: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlation ρ of two normal traits that, when cut, give those rates; and its gradient in them.

    With h = Φ⁻¹(a) and k = Φ⁻¹(b), ab − a b is the integral of the bivariate normal density φ(h, k; r) over r from 0 to
    ρ (Plackett, 1954). It is taken over t = arcsin r, where it is smooth.
    """
    cdf, quantile = (np.vectorize(function, [float]) for function in (NormalDist().cdf, NormalDist().inv_cdf))
    h, k, (nodes, weights) = quantile(a), quantile(b), np.polynomial.legendre.leggauss(NODES)

    def density(t: np.ndarray) -> np.ndarray:
        return np.exp(-(h**2 + k**2 - 2 * h * k * np.sin(t)) / (2 * np.cos(t) ** 2)) / (2 * np.pi)

    t = np.zeros(a.shape)
    for halvings in range(2, BISECTIONS):
        excess = t / 2 * np.tensordot(weights, density(np.multiply.outer((nodes + 1) / 2, t)), 1)
        t += np.where(excess < ab - a * b, np.pi, -np.pi) / 2**halvings
    rho, root = np.sin(t), np.cos(t)
    return rho, np.array([-cdf((k - rho * h) / root), -cdf((h - rho * k) / root), np.ones(a.shape)]) * root / density(t)
