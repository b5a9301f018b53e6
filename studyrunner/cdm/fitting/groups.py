"""A model whose items are shared by groups of persons, each of which has its own distribution of profiles."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from studyrunner.cdm.data import MISSING, Data
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.influence import is_at_bound
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.standard_errors import with_population
from studyrunner.cdm.estimation.starts import best_of_starts
from studyrunner.cdm.fitting import tables
from studyrunner.cdm.fitting.mastery import Mastery
from studyrunner.cdm.fitting.result import FEW_DEGREES_OF_FREEDOM, Fit
from studyrunner.cdm.fitting.wald import df_within, wald_columns
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.results import Columns, frame, holm
from studyrunner.cdm.survey import Survey
from studyrunner.phrases import listed

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class GroupFit(Fit):
    """The result of `fit` with a `group`. It has the further tables `groups` and `differences`.

    `solution` is the population as a whole: the shared items, with the groups' profile probabilities pooled. Persons
    are classified and the fit is saved with those, so that the same answers get the same decision in every group.
    """

    by_group: Solution = field(kw_only=True)
    rows: np.ndarray = field(kw_only=True)  # of the data, in the order of `by_group.responses`

    is_grouped: ClassVar[bool] = True
    TABLES: ClassVar[tuple[str, ...]] = (*Fit.TABLES, "groups", "differences")

    @property
    def maximum(self) -> Solution:
        return self.by_group

    @cached_property
    def survey(self) -> Survey | None:
        return self.data.survey and self.data.survey.take(self.rows)

    @property
    def label(self) -> str:
        return f"{super().label} in {len(self.data.groups)} groups"

    @property
    def n_estimated(self) -> int:
        """Those that classify a person, which are the same in every group."""
        return self.design.n_parameters - len(self.design.profiles) + self.design.classes

    @cached_property
    def group_sizes(self) -> np.ndarray:
        """(groups,): the persons in the sample."""
        assert self.data.group is not None
        return np.bincount(self.data.group[self.rows])

    @cached_property
    def group_df(self) -> np.ndarray:
        """(groups,): the design's degrees of freedom within each; 0 where it gives the group no error."""
        places = np.repeat(np.arange(len(self.group_sizes)), self.group_sizes)
        return df_within(self.survey, places) if self.survey else self.group_sizes - 1

    @cached_property
    def mastery(self) -> Mastery:
        return replace(super().mastery, is_estimable=np.append(self.group_df > 0, True)[:, None])

    @property
    def headline_tables(self) -> tuple[str, ...]:
        return (*super().headline_tables, "groups", "differences", "correlations")

    def table(self, name: str) -> Columns:
        names, attributes = self.data.groups, tables.attribute_names(self.data)
        if name == "groups":
            rates, errors = self.mastery.rates[:-1], self.mastery.errors[:-1]
            df = np.broadcast_to(self.group_df[:, None], rates.shape)
            values = {"mastery": rates, "mastery_se": errors, **self.mastery.intervals(df), "df": df}
            return tables.crossed({"group": names, "persons": self.group_sizes}, attributes, values)
        if name == "differences":
            return tables.crossed(
                {"group": names[1:], "reference": names[:1] * len(names[1:])}, attributes, self._differences()
            )
        if name == "correlations":
            pairs, values = tables.correlations(self.data, self.mastery)
            return tables.crossed({"group": names}, pairs, {column: own[:-1] for column, own in values.items()})
        return super().table(name)

    def _differences(self) -> Columns:
        differences, errors = self.mastery.rates[1:-1] - self.mastery.rates[0], self.mastery.difference_errors[1:-1]
        df = np.broadcast_to(np.minimum(self.group_df[1:, None], self.group_df[0]), differences.shape)
        tests = wald_columns(differences, errors, df)
        adjusted = holm(tests["p_value"].ravel()).reshape(differences.shape)
        return {"difference": differences, **tests, "p_adjusted": adjusted, "df": df}

    @property
    def groups(self) -> "pd.DataFrame":
        """The share of each group who master each attribute, with its standard error and 95% interval.

        The interval is Wilson's. With poor items it is wider than the error implies: see docs/standard-errors.md.
        """
        return frame(self.table("groups"))

    @property
    def differences(self) -> "pd.DataFrame":
        """Each group's mastery less the reference group's, with a 95% interval, a t test, and Holm's adjustment."""
        return frame(self.table("differences"))

    def by_em(self) -> Fit:
        """The model of one population, without the groups, at the maximum of its own likelihood."""
        pooled = self.solution
        solution = estimate(pooled.design, pooled.responses, patterns=pooled.patterns, start=pooled.parameters)
        return Fit(self.data, solution, self.asked_errors, seed=self.seed)

    def _error_notes(self) -> list[str]:
        notes, names = super()._error_notes(), np.array(self.data.groups)
        notes.append(
            "The groups are compared as if every item worked alike in all of them, which dif tests. Persons are "
            "classified without regard to their group, so take a group's mastery from its table, not from the persons."
        )
        if len(uniform := names[is_at_bound(self.mastery.rates[:-1]).any(axis=1)]):
            notes.append(
                f"In group {listed(uniform)}, nobody or everybody is estimated to master some attribute. The standard "
                "error and the interval of such a rate are only a rough guide."
            )
        if self.survey and len(lone := names[self.group_df == 0]):
            notes.append(
                f"Group {listed(lone)} lies in one cluster, or a replicate leaves it out, so its mastery has no "
                "standard error. Merge it with another group."
            )
        if self.survey and len(few := names[(self.group_df > 0) & (self.group_df < FEW_DEGREES_OF_FREEDOM)]):
            notes.append(f"The design has few degrees of freedom in group {listed(few)}, so go by the intervals.")
        return notes


def fit_groups(
    data: Data,
    design_for: Callable[..., Design],
    starts: int | None,
    rng: np.random.Generator | int,
    standard_errors: str | None,
    seed: int,
) -> GroupFit:
    """`design_for(groups=G)` gives the model of G groups. A person with no group is classified, but not fitted."""
    assert data.group is not None
    design, pooled = design_for(groups=len(data.groups)), design_for(groups=1)
    rows = np.argsort(data.group, kind="stable")[np.count_nonzero(data.group == MISSING) :]
    responses, weights = data.responses[rows], data.survey.weight if data.survey else None
    sizes = np.bincount(data.group[rows])
    patterns = pack(responses, design.classes, sizes, weights=None if weights is None else weights[rows])
    by_group, logliks = best_of_starts(design, responses, starts, rng, patterns=patterns)

    roots = np.sqrt(design.class_totals(with_population(by_group)[-1:])[0])
    start = np.append(by_group.parameters[: design.n_item_parameters], roots)
    patterns = pack(data.responses, design.classes, weights=weights)
    whole = estimate(pooled, data.responses, patterns=patterns, start=start, max_iterations=1)
    whole = replace(whole, converged=by_group.converged, iterations=by_group.iterations)
    return GroupFit(data, whole, standard_errors, tuple(logliks), seed, by_group=by_group, rows=rows)
