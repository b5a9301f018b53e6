"""A stored study's performance measures, and their tables with Monte Carlo intervals."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from studyrunner.cdm.intervals import Z_95, wilson_interval
from studyrunner.phrases import counted
from studyrunner.report.labels import Labels
from studyrunner.report.page import MAX_ROWS, Estimate, Grid
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.reference import reference_level
from studyrunner.store.queries.selecting import selection
from studyrunner.store.queries.summary import summary
from studyrunner.store.queries.uneven import uneven
from studyrunner.study.definition import columns, where

Record = dict[str, Any]


@dataclass(frozen=True)
class Summaries:
    study: StoredStudy
    alpha: float = 0.05
    versus: str | None = None  # the method or the level from which `records` gives differences

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.study.definition.labels)

    @cached_property
    def shares(self) -> set[str]:
        """The measures that lie between 0 and 1."""
        return set() if self.versus else set(self.study.shares)

    def records(self, measure: str, by: Sequence[str], chosen: Mapping[str, Any]) -> list[Record]:
        """The rows of a summary that have a finite value, each with its interval's ends, `lower` and `upper`."""
        found = summary(self.study, by, {**chosen, "measure": measure}, self.alpha, self.versus).records()
        return [
            record | dict(zip(("lower", "upper"), interval(record, self.shares), strict=True))
            for record in found
            if record["value"] is not None and math.isfinite(record["value"])
        ]

    @cached_property
    def measures(self) -> list[str]:
        """Those that the study's results give."""
        found = {
            record["measure"] for record in summary(self.study, [], None, self.alpha).records() if record["n_used"]
        }
        return [measure for measure in self.study.measures if measure in found]

    @cached_property
    def with_own_intervals(self) -> set[str]:
        """The methods that return `lower` and `upper`. Any other's intervals come from its standard errors."""
        study = self.study
        return {
            method
            for analysis, methods in study.definition.methods_of.items()
            if {"lower", "upper"} <= set(study.columns.returned[study.analysis_ids[analysis]])
            for method in methods
        }

    def nominal(self, measure: str, methods: Sequence[str]) -> float | None:
        """What the measure should be, if that is the same for all these methods."""
        if self.versus:
            return 0
        if measure != "coverage":
            return {"type_i_error": self.alpha, "bias": 0, "relative_bias": 0}.get(measure)
        # An analysis's own intervals are taken to be of 95%. Those made from its standard errors follow alpha.
        levels = {0.95 if method in self.with_own_intervals else 1 - self.alpha for method in methods}
        return levels.pop() if len(levels) == 1 else None

    def in_order(self, names: Sequence[str], found: list[Record]) -> list[tuple[Any, ...]]:
        """The combinations of these columns' levels that the rows have, in the study's order."""
        orders = list(map(self.study.sort_key, names))
        keys = {tuple(record[name] for name in names) for record in found}
        return sorted(keys, key=lambda key: [order(level) for order, level in zip(orders, key, strict=True)])

    def conditions(self, chosen: Mapping[str, Any]) -> list[Record]:
        definition = self.study.as_shown
        factors = where.on_columns(chosen, definition.columns)
        return [definition.conditions[place] for place in where.select(definition.conditions, factors)]

    def describe(self, chosen: Mapping[str, Any]) -> str:
        """A `where` in words. A value that was typed as text gets the label of the level that it names."""

        def named(key: str, value: Any) -> Any:
            column, _ = where.split_key(key)
            levels = self.study.levels(column) if column in self.study.groups else []
            return next((level for level in levels if where.matches(level, value)), value)

        return self.labels.conditions({key: [named(key, own) for own in where.listed(chosen[key])] for key in chosen})

    def pooled(self, by: Sequence[str], chosen: Mapping[str, Any]) -> list[str]:
        """The factor columns that vary within a row of a summary."""
        conditions = self.conditions(chosen)
        return [
            name for name in self.study.definition.columns if _count(conditions, [*by, name]) > _count(conditions, by)
        ]

    def reference(self, versus: str) -> str:
        """The method or the level that `versus` names, in words."""
        level = reference_level(self.study, versus)
        return self.labels.heading(level.column, level.level) if level else self.labels.method(versus)

    def about_differences(self, versus: str | None) -> str:
        if not versus:
            return ""
        each = "level" if reference_level(self.study, versus) else "method"
        return f"Values are paired differences: each {each} less {self.reference(versus)}."

    def caveat(self, by: Sequence[str], chosen: Mapping[str, Any], found: list[Record]) -> str:
        """A sentence if these rows of a summary pool different conditions for different methods."""
        conditions = selection(self.study, where.on_columns(chosen, self.study.definition.columns)).conditions
        problem = uneven(self.study, by, conditions, found)
        return problem.sentence(self.labels.method, self.labels.column) if problem else ""

    def identifying(self, by: Sequence[str], chosen: Mapping[str, Any]) -> list[str]:
        """Factor columns that, with `by`, tell all conditions apart. None follows from those before it."""
        conditions, names = self.conditions(chosen), list(by)
        for name in self.study.definition.columns:
            if _count(conditions, [*names, name]) > _count(conditions, names):
                names.append(name)
        return names[len(by) :]


def _count(conditions: list[Record], names: Sequence[str]) -> int:
    """How many combinations of these columns' levels there are."""
    return len({str([condition.get(name) for name in names]) for condition in conditions})


def replications(found: list[Record]) -> str:
    """How many these rows of a summary rest on, as in `96 to 100 replications`."""
    least, most = min(record["n_used"] for record in found), max(record["n_used"] for record in found)
    return (f"{least:,} to " if least < most else "") + counted(most, "replication")


def interval(record: Record, shares: Collection[str] = columns.SHARES) -> tuple[float, float]:
    """The 95% Monte Carlo interval of a row of a summary. Without an error, it is the value alone.

    A rate p has Wilson's interval, which stays within 0 and 1, for the effective sample size p (1 − p) / mcse². Where
    the error is zero, as at a rate of 1, the size is the number of replications. Other measures have value ± 1.96 mcse.
    """
    value, mcse = record["value"], record["mcse"]
    if mcse is None:
        return value, value
    if record["measure"] not in shares or not 0 <= value <= 1:
        return value - Z_95 * mcse, value + Z_95 * mcse
    size = value * (1 - value) / mcse**2 if mcse and 0 < value < 1 else record["n_used"]
    lower, upper = wilson_interval(value, size)
    return min(max(lower, 0), value), max(min(upper, 1), value)


def measure_grid(
    found: list[Record],
    by: Sequence[str],
    methods: Sequence[str],
    labels: Labels,
    shares: Collection[str] = columns.SHARES,
) -> Grid:
    """One measure, with a row for each level of `by` and a column for each method."""
    errors = sorted(record["mcse"] for record in found if record["mcse"] and math.isfinite(record["mcse"]))
    decimals = 3
    if errors and found[0]["measure"] not in shares:
        # Two significant digits of the median interval's half-width.
        decimals = min(8, max(0, 1 - math.floor(math.log10(Z_95 * errors[len(errors) // 2]))))
    cells: dict[tuple[Any, ...], dict[str, Estimate]] = {}
    for record in found:
        row = cells.setdefault(tuple(record[name] for name in by), {})
        row[record["method"]] = _estimate(record, decimals, shares)
    rows = [
        [*map(labels.level, by, levels), *(own.get(method, "") for method in methods)] for levels, own in cells.items()
    ]
    numeric = [False] * len(by) + [True] * len(methods)
    return Grid(
        [*map(labels.column, by), *map(labels.method, methods)],
        rows[:MAX_ROWS],
        numeric,
        left_out=max(0, len(rows) - MAX_ROWS),
    )


def _estimate(record: Record, decimals: int, shares: Collection[str]) -> Estimate:
    def text(value: float) -> str:
        return f"{value:z,.{decimals}f}".replace("-", "−")

    value, details = record["value"], []
    if value is not None and record["mcse"] is not None:
        details.append(" to ".join(map(text, interval(record, shares))))
    if record["n_failed"]:
        details.append(f"{record['n_failed']:,} failed")
    if record.get("published") is not None:
        details.append(f"published {text(record['published'])}")
    return Estimate("" if value is None else text(value), details)
