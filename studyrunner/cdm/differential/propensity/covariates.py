"""The regression of group on proficiency: the propensity score, if every item is fair.

With shares π(θ) of the groups at each proficiency θ, E[group | answers] = E[π(θ) | answers]. That is linear in the
posterior means of whatever functions of θ make up π, so least squares on such means estimates it.

Polynomials in the overall proficiency are always in the regression. Every further covariate takes power from the test,
so it enters only if the groups differ in it, and for each item only if they still do when that item may have DIF.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from studyrunner.cdm.differential.forms import group_counts
from studyrunner.cdm.differential.propensity.factors import Traits
from studyrunner.cdm.differential.sampling import Sampling
from studyrunner.cdm.survey import Survey

# A lower level for entering keeps power, and a higher one lets less impact pass for DIF.
ATTRIBUTE_ALPHA = 0.01  # at which the groups must differ in an attribute for its first covariate to enter
FURTHER_ALPHA = 0.1  # for its other covariates, for those of overall proficiency, and for each item's own choice
CLEAR_IMPACT = 6  # times its critical value: impact this clear needs the other attributes too, to say where it lies
OVERALL = -1  # in place of an attribute
LEAST_PERSONS = 5  # of a group, for it to be compared on an item; a sum of fewer scores is far from normal
LEAST_DF = 2  # of the design, for a group to be compared; one that lies in one or two clusters has fewer
MOST_CHANGE = 4.0  # the share by which an item's weight may change with a unit of easiness; guessing gives up to 2
CHANGE_ERRORS = 3  # the standard errors by which an estimate of that change may exceed it by chance
COLLINEAR = 1e-5  # a covariate with less than this share of its variance left adds nothing


@dataclass(frozen=True)
class Groups:
    """Persons are compared within forms, so a group's indicator is centred at its share of the person's form."""

    form: np.ndarray  # (persons,)
    shares: np.ndarray  # (groups, persons): of the person's form
    centred: np.ndarray  # (groups, persons)
    sampling: Sampling | None
    df: np.ndarray  # (groups,): the design's effective degrees of freedom, against the other groups; or infinite

    @classmethod
    def of(cls, group: np.ndarray, n_groups: int, form: np.ndarray, survey: Survey | None = None) -> "Groups":
        sampling = Sampling.of(survey) if survey else None
        counts = group_counts(form, group, n_groups, sampling.weight if sampling else None)
        shares = (counts.T / np.maximum(counts.sum(axis=1), 1e-300)).take(form, axis=1)
        centred = (np.arange(n_groups)[:, None] == group) - shares
        df = np.array([sampling.effective_df(own) if sampling else np.inf for own in centred])
        return cls(form, shares, centred, sampling, df)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """`values` (..., persons) times the sampling weights."""
        return values * self.sampling.weight if self.sampling else values

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """`values` (..., persons) times the weights' roots, after which least squares is weighted least squares."""
        return values * np.sqrt(self.sampling.weight) if self.sampling else values

    def standard(self, values: np.ndarray) -> np.ndarray:
        """`values` (persons,) with a weighted mean of 0 and variance of 1."""
        values = values - self.weighted(values).mean()
        return values / (np.sqrt(self.weighted(values**2).mean()) + 1e-9)

    @property
    def weighting_effect(self) -> float:
        """Kish's factor, by which unequal weights raise a variance."""
        return float((self.sampling.weight**2).mean()) if self.sampling else 1.0

    def compared(self, responses: np.ndarray) -> np.ndarray:
        """(items, groups): the persons who answered, of `responses` (items, persons), and whose form has other groups.

        It is 0 where they are too few, and for an item whose answers do not vary. Under a design it is their weight.
        """
        persons = np.column_stack([np.count_nonzero(responses[:, own > 0] >= 0, axis=1) for own in self.centred])
        is_enough = (persons >= LEAST_PERSONS) & varies(responses)[:, None] & (self.df >= LEAST_DF)
        return is_enough * ((responses >= 0) @ self.weighted(self.centred > 0).T if self.sampling else persons)

    def within_forms(self, covariates: np.ndarray) -> np.ndarray:
        """Centre (covariates, persons) in each form, and scale them by how mixed it is, as a propensity's slope is."""
        if not self.form.any():
            covariates -= self.weighted(covariates).mean(axis=1, keepdims=True)
            return self.scaled(covariates)
        sizes = np.maximum(np.bincount(self.form, self.sampling.weight if self.sampling else None), 1e-300)
        means = np.array([np.bincount(self.form, row) / sizes for row in self.weighted(covariates)])
        return (covariates - means[:, self.form]) * self.scaled(1 - (self.shares**2).sum(axis=0))


@dataclass(frozen=True)
class Candidates:
    """Covariates from which those that are always in the regression have been partialled out."""

    values: np.ndarray  # (covariates, persons)
    attribute: np.ndarray  # (covariates,): whose covariate it is, or OVERALL
    is_first: np.ndarray  # (covariates,): whether it may be the first of its attribute to enter
    gram: np.ndarray  # (covariates, covariates)
    with_groups: np.ndarray  # (covariates, groups): cross-products with the groups' residuals

    def only(self, kept: np.ndarray) -> "Candidates":
        gram = self.gram[kept][:, kept]
        return Candidates(self.values[kept], self.attribute[kept], self.is_first[kept], gram, self.with_groups[kept])

    def coefficients(self, chosen: np.ndarray, cross: np.ndarray) -> np.ndarray:
        """(regressions, covariates, n): of n columns with these `cross`-products, on the `chosen` covariates."""
        gram = np.where(chosen[:, :, None] & chosen[:, None], self.gram, np.eye(len(self.gram)))
        return np.linalg.solve(gram, cross * chosen[:, :, None])

    def select(
        self, first_alpha: float, weights: np.ndarray, given: np.ndarray, given_groups: np.ndarray
    ) -> np.ndarray:
        """Forward selection in several regressions at once, (regressions, covariates).

        Each starts from some orthonormal columns of its own, whose cross-products with the candidates are `given`
        (regressions, covariates, n) and with the groups `given_groups` (regressions, n, groups). The squared
        cross-products with the groups, times their `weights`, add up to a χ².
        """
        first, further = chdtri(max(np.count_nonzero(weights) - 1, 1), [first_alpha, FURTHER_ALPHA])
        each, whole = np.arange(len(given)), self.gram.diagonal()
        left, with_groups = whole - (given**2).sum(axis=2), self.with_groups - given @ given_groups
        critical = np.where(self.attribute == OVERALL, further, np.where(self.is_first, first, np.inf)) + 0 * left
        chosen = np.zeros(left.shape, bool)
        for _ in whole:
            ratio = (with_groups**2 @ weights) / np.where(left > COLLINEAR * whole + 1e-9, left, np.inf) / critical
            best = ratio.argmax(axis=1)
            enters = ratio[each, best] > 1
            if not enters.any():
                break
            # One step of a pivoted Cholesky factorisation partials the new covariate out of the others.
            scale = (enters / np.sqrt(np.where(enters, left[each, best], 1)))[:, None]
            column = (self.gram[best] - np.einsum("rcn,rn->rc", given, given[each, best])) * scale
            with_groups = with_groups - column[:, :, None] * (with_groups[each, best] * scale)[:, None]
            given, left = np.concatenate([given, column[:, :, None]], axis=2), left - column**2
            chosen[each, best] |= enters
            # Its attribute's other covariates now enter more easily; after clear impact, so do all first ones.
            entered, is_clear = self.attribute[best, None], ratio[each, best, None] > CLEAR_IMPACT
            is_eased = self.is_first & is_clear | (self.attribute == entered)
            critical[enters[:, None] & (entered != OVERALL) & is_eased] = further
        return chosen


@dataclass(frozen=True)
class Propensity:
    """The covariates and the residuals are `Groups.scaled`."""

    groups: Groups
    basis: np.ndarray  # (n, persons): orthonormal, for the covariates that are always in
    further: Candidates  # those that entered
    residuals: np.ndarray  # (groups, persons): after `basis` alone
    left: np.ndarray  # (groups, persons): after all covariates, and so group − π
    weights: np.ndarray  # (groups,): see `Candidates.select`
    fitted: np.ndarray  # (groups, persons): π
    variance: np.ndarray  # (groups, persons): π (1 − π)
    slopes: np.ndarray  # (attributes, groups): of π, by each attribute's weighted sum of answers

    @property
    def overlap(self) -> np.ndarray:
        """(persons,): how far each has counterparts in other groups, and so counts in a comparison."""
        return self.variance.sum(axis=0)

    @property
    def impact(self) -> list[int]:
        """The attributes on which the groups differ beyond their overall proficiency."""
        return sorted(set(self.further.attribute.tolist()) - {OVERALL})

    def partial_out(self, columns: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray | None:
        """Replace each item's `columns` (items, n, persons) by what its own choice of covariates leaves of them.

        Returns that choice among the `further` ones, (items, covariates), which can be given again as `chosen`.
        """
        flat = columns.reshape(-1, columns.shape[2])
        flat -= flat @ self.basis.T @ self.basis
        further = self.further
        if not len(further.gram):
            return None
        cross = (flat @ further.values.T).reshape(*columns.shape[:2], -1)
        if chosen is None:
            whiten = np.linalg.inv(np.linalg.cholesky(ridged(columns @ columns.mT)))
            with_groups = (flat @ self.residuals.T).reshape(*columns.shape[:2], -1)
            chosen = further.select(FURTHER_ALPHA, self.weights, (whiten @ cross).mT, whiten @ with_groups)
        flat -= further.coefficients(chosen, cross.mT).mT.reshape(len(flat), -1) @ further.values
        return chosen

    def left_by(self, chosen: np.ndarray | None) -> np.ndarray:
        """(items, groups): the squared residuals of group under each item's `chosen` covariates, over those under all.

        It is well above 1 where covariates entered only because of that item's DIF.
        """
        if chosen is None:
            return np.ones((1, len(self.left)))
        explained = (self.further.coefficients(chosen, self.further.with_groups) * self.further.with_groups).sum(axis=1)
        return ((self.residuals**2).sum(axis=1) - explained + 1e-9) / ((self.left**2).sum(axis=1) + 1e-9)


def regress(groups: Groups, mastery: np.ndarray, traits: Traits, kind: str) -> Propensity:
    """Regress group on posterior `mastery` (attributes, persons) and on `traits`.

    The covariates that are always in are of one `kind`: polynomials in the "count" of attributes mastered or in the
    overall "trait", or that trait's "linear" term alone.
    """
    (attributes, persons), means = mastery.shape, traits.means.T.copy()
    count, trait = groups.standard(mastery.sum(axis=0)), groups.standard(means.sum(axis=0))
    by_count, by_trait = [count, count**2], [trait, trait**2, trait * trait**2]
    always, other = {"count": (by_count, by_trait), "trait": (by_trait, by_count), "linear": ([trait], [])}[kind]
    basis = _orthonormal(groups.within_forms(np.array(always)))
    centred = groups.scaled(groups.centred)
    residuals = centred - centred @ basis.T @ basis

    # The candidates: each attribute's trait and mastery beyond the overall ones, which enter first, and their products.
    specific = means - np.outer(means @ groups.weighted(trait) / persons, trait)
    mastered = mastery - groups.weighted(mastery).mean(axis=1, keepdims=True)
    mastered -= np.outer(mastery @ groups.weighted(count) / persons, count)
    squared, contrasts = specific**2, _easiness_contrasts(groups, traits)
    by_attribute = [specific, mastered, contrasts[:-1], squared, specific * squared, specific * trait, mastered * count]
    overall = [*other, contrasts[-1]]
    values = groups.within_forms(np.vstack([*by_attribute, *overall]))
    values -= values @ basis.T @ basis
    attribute = np.append(np.tile(np.arange(attributes), len(by_attribute)), [OVERALL] * len(overall))
    is_first = np.arange(len(attribute)) < 2 * attributes
    candidates = Candidates(values, attribute, is_first, values @ values.T, values @ residuals.T)

    # Forward selection among them, and the fitted propensity.
    squares = (residuals**2).sum(axis=1)
    effective = persons / groups.weighting_effect
    weights = (1 - groups.shares.mean(axis=1)) * effective / np.where(squares > 1e-6, squares, np.inf)
    nothing = np.empty((1, len(attribute), 0)), np.empty((1, 0, len(weights)))
    further = candidates.only(candidates.select(ATTRIBUTE_ALPHA, weights, *nothing)[0])
    left = residuals - np.linalg.solve(further.gram, further.with_groups).T @ further.values
    explained = groups.centred - left / groups.scaled(np.ones(persons))
    fitted = (groups.shares + explained).clip(0, 1) * (groups.shares > 0)

    # Least squares spreads π too widely where it nears 0 or 1, so the variances are topped up to the residuals' own.
    variance, unexplained = fitted * (1 - fitted), groups.shares * (1 - groups.shares)
    df = max(persons - len(basis) - len(further.gram) - groups.form.max() - 1, 1)
    lacking = (left**2).sum(axis=1) * persons / df - groups.weighted(variance).sum(axis=1)
    variance += unexplained * (lacking.clip(0) / (groups.weighted(unexplained).sum(axis=1) + 1e-12))[:, None]
    slopes = np.linalg.solve(ridged(groups.weighted(means) @ means.T), groups.weighted(means) @ explained.T)
    slopes = traits.covariance.mean(axis=0) @ slopes
    return Propensity(groups, basis, further, residuals, left, weights, fitted, variance, slopes)


def _easiness_contrasts(groups: Groups, traits: Traits) -> np.ndarray:
    """(attributes + 1, persons): each attribute's easy items less its hard ones, and their sum; or zeros.

    These covariates only correct the items' weights under impact. Groups that differ in one by far more than their
    impact explains have DIF in the easy or in the hard items, which the covariate would hide, so it is set to zero.
    """
    contrasts = np.vstack([traits.easy_less_hard.T, traits.easy_less_hard.sum(axis=1)])
    means, scaled, centred = map(groups.scaled, (traits.means.T, contrasts, groups.centred))
    inverse = np.linalg.inv(ridged(means @ means.T))
    impact = np.abs(traits.covariance.mean(axis=0) @ inverse @ (means @ centred.T))
    left = scaled - scaled @ means.T @ inverse @ means
    squares = (left**2).sum(axis=1, keepdims=True) + 1e-12
    errors = centred.std(axis=1) * np.sqrt(groups.weighting_effect / squares)
    least = np.abs(left @ centred.T) / squares - CHANGE_ERRORS * errors
    return contrasts * (least < MOST_CHANGE * np.vstack([impact, impact.mean(axis=0)])).all(axis=1, keepdims=True)


def varies(responses: np.ndarray) -> np.ndarray:
    """(items,): whether `responses` (items, persons) has both right and wrong answers."""
    return (responses == 0).any(axis=1) & (responses == 1).any(axis=1)


def ridged(matrices: np.ndarray) -> np.ndarray:
    """Cross-products (..., n, n) that can be inverted, though a column is constant or repeats another."""
    identity = np.eye(matrices.shape[-1])
    return matrices * (1 + 1e-6 * identity) + 1e-12 * identity


def _orthonormal(covariates: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariates @ covariates.T)
    kept = values > COLLINEAR * values[-1] + 1e-9
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ covariates
