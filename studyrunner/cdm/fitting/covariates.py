"""The regression of mastery on covariates, as a table: from the user's columns to odds ratios and their errors."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.regression import regress
from studyrunner.cdm.estimation.standard_errors import Linearised
from studyrunner.cdm.fitting.mastery import Mastery, effect_interval
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.fitting.wald import df_within, wald_columns
from studyrunner.cdm.frames import factorize, key
from studyrunner.cdm.results import Columns, frame
from studyrunner.cdm.survey import Survey
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed

if TYPE_CHECKING:
    import pandas as pd

MAX_TERMS = 60
PERSONS_PER_TERM = 10  # the usual least for a logistic regression
# The variance of a log odds ratio is the sum of one over each cell's count. Above 1, a cell holds under one person.
SEPARATED = 1.0
LOGITS_PER_RATE = 5  # an intercept moves with the rate p of mastery by 1 / (p (1 − p)), which is this at 0.28 and 0.72


@dataclass(frozen=True, repr=False)
class Terms:
    """The columns of the regression, for the persons who have every covariate."""

    names: tuple[str, ...]  # `intercept`, then a number's name, or `name=category` for each but the reference
    values: np.ndarray  # (rows, terms), with numbers standardised
    to_units: np.ndarray  # (terms, terms): it turns their coefficients into those of the covariates as given
    rows: np.ndarray
    df: np.ndarray  # (terms,): the design's, within the smaller of the two categories that a term compares
    notes: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class RegressionFit(Fit):
    """The result of `fit` with a `covariate`: the same fit as without one, and the further table `regression`.

    Notes
    -----
    For each attribute, logit P(αₖ = 1 | z) = z'βₖ. The estimator has two steps, so the covariates move neither the
    items' estimates nor the persons' classifications. The errors are a sandwich over both steps. With poor items and
    few persons, an effect's interval reaches further from 0 than its error implies: see docs/standard-errors.md.

    References
    ----------
    Bakk, Z., and Kuha, J. (2018). Two-step estimation of models between latent classes and external variables.
    Psychometrika, 83, 871–892.
    """

    terms: Terms = field(kw_only=True)

    TABLES: ClassVar[tuple[str, ...]] = (*Fit.TABLES, "regression")

    @cached_property
    def _regressed(self) -> tuple[Columns, list[str]]:
        return _regress(self.data, self.terms, self.solution, self.calibration.identified)

    @property
    def headline_tables(self) -> tuple[str, ...]:
        return (*super().headline_tables, "regression")

    def table(self, name: str) -> Columns:
        return self._regressed[0] if name == "regression" else super().table(name)

    @property
    def regression(self) -> "pd.DataFrame":
        """For each attribute and term: the log odds ratio, its error, the odds ratio, its 95% interval, and a test."""
        return frame(self.table("regression"))

    def _error_notes(self) -> list[str]:
        return [*super()._error_notes(), *self._regressed[1]]


def make_terms(data: Data, reference: object = None) -> Terms:
    """Those of the data's covariates. Covariates whose effects cannot be told apart are refused.

    Categories are compared with the `reference` in a covariate that has it, and otherwise with the first.
    """
    lacking = {name: own == "" if own.dtype == object else np.isnan(own) for name, own in data.covariates.items()}
    rows, notes = np.flatnonzero(~np.any(list(lacking.values()), axis=0)), []
    counts = listed(f"{name}: {own.sum():,}" for name, own in lacking.items() if own.any())
    if not len(rows):
        raise UserError(f"Nobody has every covariate (missing are {counts}). Leave out those that many lack.")
    if left_out := len(data.responses) - len(rows):
        notes.append(
            f"The regression leaves out {counted(left_out, 'person')} with a missing covariate ({counts}), "
            f"and rests on {len(rows):,}. Everything else rests on everyone."
        )
    names, columns, scales = ["intercept"], [np.ones(len(rows))], [(0.0, 1.0)]
    survey = data.survey and data.survey.take(rows)
    df = [whole := df_within(survey, np.zeros(len(rows), np.intp))[0]]
    categories: list[str] = []
    for name, given in data.covariates.items():
        own = given[rows]
        labels, codes = _categories(own, reference) if own.dtype == object else ([], own)
        categories += labels
        if not np.ptp(codes):
            raise UserError(f"The covariate {name} is the same for everyone in the regression. Leave it out.")
        most = min(MAX_TERMS, len(rows) // PERSONS_PER_TERM)
        if (count := len(names) + max(len(labels) - 1, 1)) > most:
            raise UserError(
                f"With {name} the regression has {count:,} terms, and {counted(len(rows), 'person')} allow {most}. "
                "Merge categories, or use fewer covariates. Schools belong in the option cluster."
            )
        if labels:
            names += [f"{name}={label}" for label in labels[1:]]
            columns += [codes == code for code in range(1, len(labels))]
            scales += [(0.0, 1.0)] * (len(labels) - 1)
            notes.append(
                f"The categories of {name} are compared with {labels[0]}. The option reference chooses another."
            )
        else:
            names.append(name)
            columns.append((own - own.mean()) / own.std())
            scales.append((own.mean(), own.std()))
        if labels or np.isin(own, [own.min(), own.max()]).all():
            first, *others = df_within(survey, codes if labels else (own > own.min()).astype(np.intp))
            df = [min(df[0], first), *df[1:], *np.minimum(others, first)]
        else:
            df.append(whole)
        values = np.column_stack(columns)
        if np.linalg.matrix_rank(values.T @ values, 1e-9 * len(rows)) < len(names):
            raise UserError(f"The covariate {name} follows from those before it. Leave it, or one of them, out.")
    if reference is not None and key(reference) not in map(key, categories):
        cure = f"Choose from {listed(categories)}." if categories else "They hold numbers, so leave the reference out."
        raise UserError(f"No covariate has the category {reference!r}. {cure}")
    mean, sd = np.array(scales).T
    to_units = np.diag(1 / sd)
    to_units[0] -= mean / sd
    if lone := [name for name, own in zip(names[1:], df[1:], strict=True) if not own]:
        notes.append(
            f"There is no standard error of {listed(lone)}: a category lies in one cluster, or a replicate leaves it "
            "out. Merge it with another."
        )
    return Terms(tuple(names), values, to_units, rows, np.array(df), tuple(notes))


def _categories(texts: np.ndarray, reference: object) -> tuple[list[str], np.ndarray]:
    """Their names, the `reference` first and the rest sorted, and each person's place there. Case does not matter."""
    distinct, places = factorize(texts.tolist())
    keys = ["" if reference is not None and key(text) == key(reference) else key(text) for text in distinct]
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return [distinct[first] for first in firsts], codes[places]


def _regress(data: Data, terms: Terms, solution: Solution, identified: np.ndarray) -> tuple[Columns, list[str]]:
    """A row for each attribute and term, and notes."""
    survey = data.survey or Survey(np.ones(len(data.responses)))
    weight = survey.weight[terms.rows]
    found = regress(solution, terms.rows, terms.values, weight)
    gradient = np.pad(found.sensitivity, ((0, 0), (0, len(solution.structure_parameters))))
    variation = Linearised(solution, "sandwich", survey)
    influence = variation.linear.influence(gradient)
    influence[terms.rows] += found.influence
    in_units = influence.reshape(len(influence), *found.coefficients.shape) @ terms.to_units.T
    se = np.sqrt(survey.covariance(in_units.reshape(influence.shape)).diagonal())

    is_separated = (found.variance_if_seen * weight.mean() > SEPARATED) & identified[:, None]
    is_unknown = (is_separated | ~identified[:, None] | (not found.converged)).ravel()
    estimate = np.where(is_unknown, np.nan, (found.coefficients @ terms.to_units.T).ravel())
    df, shortfall = np.tile(terms.df, len(identified)), Mastery(variation, identified).shortfall[0]
    se[is_unknown | (df == 0)] = np.nan
    is_intercept = np.arange(len(se)) % len(terms.names) == 0
    tests = wald_columns(estimate, np.sqrt(se**2 + LOGITS_PER_RATE**2 * shortfall * is_intercept), df)
    tests |= effect_interval(estimate, tests["upper"] - estimate, shortfall)
    with np.errstate(over="ignore"):
        table = {
            "attribute": np.repeat(data.attributes, len(terms.names)),
            "term": np.tile(terms.names, len(data.attributes)),
            "estimate": estimate,
            "se": se,
            "odds_ratio": np.exp(estimate),
            "lower": np.exp(tests["lower"]),
            "upper": np.exp(tests["upper"]),
            "p_value": tests["p_value"],
        }
    notes = list(terms.notes)
    if not found.converged:
        notes.append("The regression did not converge, so it has no estimates. Try fewer covariates.")
    if not identified.all():
        notes.append(
            f"There is no regression of {listed(np.array(data.attributes)[~identified])}, as it is not identified."
        )
    if places := [f"{terms.names[term]} on {data.attributes[k]}" for k, term in np.argwhere(is_separated)]:
        notes.append(
            f"There is no estimate of {listed(places)}: next to nobody masters the attribute, or lacks it, in one "
            "of the categories compared or on one side of some value. Merge small categories."
        )
    return table, notes
