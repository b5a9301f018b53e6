"""The first half of a summary's query: from the results to `sums`, which has a row for each measure in each group.

A *group* is a condition and a method, split further by any tags, target or extra columns that the summary is by. Pooled
conditions that share their data sets are one group. Replication i gives a group
 n_i usable numbers x, with the mean x̄_i. Squares of raw numbers would cancel where the spread is small beside the
mean, so what is summed are deviations from the group's mean, its `centre`:

    y_i = Σ (x − centre),        q_i = Σ (x − x̄_i)² − within · n_i + y_i² / n_i,

where `within` is the group's mean of (x − x̄_i)². A row of `sums` has the sums over replications of n_i, y_i and q_i,
and of their products, such as `ny` = Σ n_i y_i. It also counts the replications that are `used`, and those that are
`incomplete` because an expected number is missing. Events are counted exactly, so they need no centre, and only a
standard deviation needs q_i.

All measures are summed side by side, so that the results are read once. A column's name therefore ends in a number:
that of its quantity in the first step, and that of its series in the later ones.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from sqlalchemy import CTE

from studyrunner.store.sql.columns import Expression, Selection, StudyColumns, commas, step
from studyrunner.store.sql.measures import Measure, Quantity, standard_deviation
from studyrunner.study.definition.columns import STANDARD

PRODUCTS = ("n", "y", "q", *map("".join, combinations_with_replacement("nyq", 2)))
SUMS = ("centre", "within", *PRODUCTS, "used", "incomplete")
MAIN_RESULTS = ("estimate", "p_value")
# Σ x² − (Σ x)² / n has lost four digits where it is this share of Σ x². Those replications are read a second time.
CANCELLATION = 1e-4


class Series(NamedTuple):
    """A quantity in some strata, as SQL text. Measures such as `mse` and `rmse` share one."""

    quantity: int  # its number
    x: str
    usable: str
    in_strata: str


def _where(*tests: str) -> str:
    return f" FILTER (WHERE {' AND '.join(filter(None, tests))})" if any(tests) else ""


class Sums:
    """Writes the steps, which follow `chosen_conditions`, `chosen_strata` and `chosen_rows`.

    `group` names the columns that make a group. With `shares_data`, its `condition_id` is a condition's `data_id`.
    """

    def __init__(
        self, columns: StudyColumns, measures: Sequence[Measure], group: Sequence[str], shares_data: bool
    ) -> None:
        self.columns, self.group, self.shares_data = columns, group, shares_data
        self.extra = [name for name in columns.extra if columns.alias(name) in group]
        self.quantities = list(dict.fromkeys(measure.quantity for measure in measures))
        self.texts = [(self._sql(q.x), self._sql(q.expected), self._sql(q.usable)) for q in self.quantities]
        of_measure = {measure: self._series(measure) for measure in measures}
        self.series = list(dict.fromkeys(of_measure.values()))
        # These hold the numbers of series.
        self.numbers = {measure: self.series.index(series) for measure, series in of_measure.items()}
        self.centred = {k for measure, k in self.numbers.items() if not measure.quantity.is_event}
        self.squared = sorted({k for measure, k in self.numbers.items() if measure.estimator is standard_deviation})
        # A group of one target has one number a replication, and so no spread within it.
        self.spread = [] if "target" in group and not shares_data else self.squared

    def _sql(self, expression: Expression | None) -> str:
        return "" if expression is None else f"({self.columns.render(expression)})"

    def _series(self, measure: Measure) -> Series:
        number, strata = self.quantities.index(measure.quantity), [self._sql(measure.strata)]
        if len(measure.analyses) < len(self.columns.returned):
            strata.append(f"s.analysis_id IN ({commas(*map(str, measure.analyses))})")
        x, _, usable = self.texts[number]
        return Series(number, x, usable, " AND ".join(filter(None, strata)))

    def keys(self, row: str) -> dict[str, str]:
        """SQL for each column of `group`, from a table `row` with a result's columns, and from `s` and `c`.

        None is ever NULL, so that they can be joined on.
        """
        found = {"condition_id": "c.data_id" if self.shares_data else f"{row}.condition_id"}
        found["target"] = self.columns.shown_value("target", row)
        for name in self.extra:
            alias, blank = self.columns.alias(name), {"text": "''", "boolean": "FALSE"}.get(self.columns.kinds[name], 0)
            found[alias] = f"COALESCE({self.columns.shown_value(name, row)}, {blank})"
            found[f"{alias}_given"] = f"CASE WHEN {row}.{self.columns.stored[name]} IS NULL THEN 0 ELSE 1 END"
        return {name: found.get(name, f"s.{name}") for name in self.group}

    def steps(self, selection: Selection) -> list[CTE]:
        steps = [*self.columns_given(selection), self._by_stratum()]
        if self.shares_data:
            failed = f"""
  SELECT data_id, analysis_id, replication FROM failures JOIN chosen_conditions c ON c.id = condition_id
  WHERE {self.columns.is_shown("failures")}"""
            steps.append(step("failed_data_sets", failed, "MATERIALIZED"))
        steps.append(self._by_replication())
        if self.spread:
            steps += self._with_spread()
        if self.centred:
            steps += self._deviations(steps[-1].name)
        return [*steps, self._by_group(steps[-1].name), self._by_measure()]

    def columns_given(self, selection: Selection) -> list[CTE]:
        """Which columns each method gives each target: in some first replication, and in any at all.

        A database computes a step only when a row asks for it, so `given_ever`, which reads every result, is rarely
        computed. Both look beyond the chosen conditions, so that choosing changes no condition's counts. Only a range
        of replications is judged on the chosen conditions alone.
        """
        every = f"conditions WHERE study_id = {self.columns.study_id} AND position IS NOT NULL"
        conditions = "chosen_conditions" if selection.replications else every
        needs_extra = any(name in self.columns.extra for quantity in self.quantities for name in quantity.needs)
        names = [self.columns.stored[name] for name in (*STANDARD, *(self.columns.extra if needs_extra else ()))]
        given = commas(*(f"CASE WHEN r.{name} IS NULL THEN 0 ELSE 1 END AS has_{name}" for name in names))
        # A method has many strata, and a target may have several ids.
        pooled = commas(*(f"max(has_{name}) OVER (PARTITION BY method_id, label) AS has_{name}" for name in names))
        query = f"""
  SELECT stratum_id, target_id, {pooled} FROM (
    SELECT DISTINCT r.stratum_id, r.target_id, {given} FROM results r
    WHERE r.condition_id IN (SELECT id FROM {conditions}) AND {self.columns.is_shown("results")} {{}}
  ) r JOIN strata ON strata.id = r.stratum_id JOIN labels ON labels.id = r.target_id"""
        steps = {"given_first": "AND r.replication = 1", "given_ever": ""}
        return [step(name, query.format(test), "MATERIALIZED") for name, test in steps.items()]

    def _is_never_given(self, column: str) -> str | None:
        """A test of whether the result `r` lacks a column only because its method never gives that target one.

        A method may give a standard error for a slope and none for a variance, and that is no failure. A target that
        never has an estimate or a p-value either has failed; for an extra column, one that never has any other value.
        None is returned if no analysis could be in this position.
        """
        main = MAIN_RESULTS if column in STANDARD else (*STANDARD, *self.columns.extra)
        others = [name for name in main if name != column]
        if not any(column in found and not found.isdisjoint(others) for found in self.columns.returned.values()):
            return None
        has_other = " + ".join(f"has_{self.columns.stored[name]}" for name in others)
        column = self.columns.stored[column]
        is_in = "(r.stratum_id, r.target_id) IN (SELECT stratum_id, target_id FROM"
        return f"""CASE WHEN r.{column} IS NOT NULL THEN FALSE
    WHEN {is_in} given_first WHERE has_{column} = 1) THEN FALSE
    WHEN {is_in} given_ever WHERE has_{column} = 0 AND {has_other} > 0) THEN TRUE ELSE FALSE END"""

    def is_excused(self, quantity: Quantity) -> str:
        """A test of whether the result `r` is unusable for want of a column that is never given. Empty if none is."""
        if not (never_given := " OR ".join(filter(None, map(self._is_never_given, quantity.needs)))):
            return ""
        return f"({never_given}) AND NOT COALESCE({self._sql(quantity.usable)}, FALSE)"

    def _by_stratum(self) -> CTE:
        """The one step that reads every chosen result. It groups them in their stored order, so it needs no sort."""
        needs_squares, columns = [self.series[k].quantity for k in self.spread], []
        for k, (quantity, (x, expected, usable)) in enumerate(zip(self.quantities, self.texts, strict=True)):
            counts = _where(usable)
            total = f"count(*){_where(x)}" if quantity.is_event else f"SUM({x}){counts}"
            missing = f"count(*){_where(expected)} - count(*){counts}"
            if excused := self.is_excused(quantity):
                missing += f" - count(*){_where(expected, excused)}"
            columns += [f"count(*){counts} AS n{k}", f"{total} AS y{k}", f"{missing} AS missing{k}"]
            if k in needs_squares:
                columns.append(f"SUM({x} * {x}){counts} AS raw_squares{k}")
        keys = "r.condition_id, r.replication, r.stratum_id" + (", r.target_id" if "target" in self.group else "")
        keys = commas(keys, *(f"r.{self.columns.stored[name]}" for name in self.extra))
        tables, tests = ["chosen_rows r"], ["r.condition_id IN (SELECT id FROM chosen_conditions)"]
        if any(quantity.reads_condition for quantity in self.quantities):
            tables.append("chosen_conditions c")
            tests.append("c.id = r.condition_id")
        if any(quantity.reads_stratum for quantity in self.quantities):
            tables.append("chosen_strata s")
            tests.append("s.id = r.stratum_id")
        query = f"""
  SELECT {commas(keys, *columns)}
  FROM {" CROSS JOIN ".join(tables)} WHERE {" AND ".join(tests)} GROUP BY {keys}"""
        return step("by_stratum", query)

    def _by_replication(self) -> CTE:
        """Adds up each series' strata, which gives n_i and Σ x."""
        keys = [f"{sql} AS {name}" for name, sql in self.keys("b").items()] + ["b.replication"]
        columns = ["min(s.id) AS first_stratum", "max(s.id) AS last_stratum"] if self.spread else []
        for k, series in enumerate(self.series):
            for term in ("n", "y", "missing", *(["raw_squares"] if k in self.spread else [])):
                number = f"{term}{series.quantity}"
                if term == "missing" and self.shares_data:
                    # `pooling` counts a data set that has failed in some condition, so it must not count here too.
                    has_failed = "(c.data_id, s.analysis_id, b.replication) IN (SELECT * FROM failed_data_sets)"
                    number = f"CASE WHEN {number} = 0 THEN 0 WHEN {has_failed} THEN 0 ELSE {number} END"
                total = f"SUM({number}){_where(series.in_strata)}"
                columns.append(f"CAST({total} AS DOUBLE PRECISION) AS {term}{k}")
        order = [1, len(keys), *range(2, len(keys))]  # by condition and replication first, as the rows come
        query = f"""
  SELECT {commas(*keys, *columns)}
  FROM by_stratum b {"JOIN chosen_conditions c ON c.id = b.condition_id" if self.shares_data else ""}
  CROSS JOIN chosen_strata s WHERE s.id = b.stratum_id GROUP BY {commas(*map(str, order))}"""
        return step("by_replication", query, "MATERIALIZED" if self.centred else "")

    def _with_spread(self) -> list[CTE]:
        """Adds `spread`, Σ (x − x̄_i)². It is Σ x² − (Σ x)² / n_i, or where that cancels, is summed in a second pass."""
        cancelled, second_pass, columns = [], [], []
        for k in self.spread:
            series, n, y = self.series[k], f"b.n{k}", f"b.y{k}"
            one_pass, deviation = f"b.raw_squares{k} - {y} * {y} / {n}", f"({series.x} - {y} / {n})"
            counts = _where(series.in_strata, series.usable)
            cancelled.append(f"CASE WHEN {n} > 1 THEN {one_pass} < {CANCELLATION} * b.raw_squares{k} END")
            drift = f"SUM({deviation}){counts}"  # the rounding error of x̄_i, n_i times
            second_pass.append(f"SUM({deviation} * {deviation}){counts} - {drift} * {drift} / max({n}) AS spread{k}")
            columns.append(f"CASE WHEN {n} > 1 THEN COALESCE(a.spread{k}, {one_pass}) ELSE 0 END AS spread{k}")
        names = [*self.group, "replication"]
        keys = commas(*(f"b.{name}" for name in names))
        same = " AND ".join(f"{sql} = b.{name}" for name, sql in self.keys("r").items())
        condition = "c.data_id" if self.shares_data else "c.id"
        read_again = f"""
  SELECT {commas(keys, *second_pass)}
  FROM by_replication b CROSS JOIN chosen_conditions c CROSS JOIN chosen_rows_again r CROSS JOIN chosen_strata s
  WHERE ({" OR ".join(cancelled)}) AND {condition} = b.condition_id
    AND r.condition_id = c.id AND r.replication = b.replication AND {same}
    AND r.stratum_id BETWEEN b.first_stratum AND b.last_stratum AND s.id = r.stratum_id GROUP BY {keys}"""
        both = f"SELECT {commas('b.*', *columns)} FROM by_replication b LEFT JOIN read_again a USING ({commas(*names)})"
        return [step("read_again", read_again, "MATERIALIZED"), step("with_spread", both, "NOT MATERIALIZED")]

    def _deviations(self, source: str) -> list[CTE]:
        """Finds each group's `centre` and `within`, and from them y_i and q_i."""
        means, columns, group = [], [], commas(*self.group)
        for k in range(len(self.series)):
            n, y = f"n{k}", f"y{k}"
            if k in self.centred:
                means.append(f"SUM({y}) / NULLIF(SUM({n}), 0) AS centre{k}")
                y = f"({y} - centre{k} * {n})"
                columns.append(f"centre{k}")
            columns += [n, f"{y} AS y{k}", f"missing{k}"]
            if k in self.spread:
                means.append(f"SUM(spread{k}) / NULLIF(SUM({n}), 0) AS within{k}")
                columns += [f"within{k}", f"spread{k} - within{k} * {n} + {y} * {y} / {n} AS q{k}"]
            elif k in self.squared:
                columns.append(f"{y} * {y} AS q{k}")
        return [
            step("centres", f"SELECT {commas(group, *means)} FROM {source} GROUP BY {group}", "MATERIALIZED"),
            step("deviations", f"SELECT {commas(group, *columns)} FROM {source} JOIN centres USING ({group})"),
        ]

    def _sums_of(self, k: int) -> dict[str, str]:
        """Those of `SUMS` that series k has. The others are zero."""
        products = [product for product in PRODUCTS if k in self.squared or "q" not in product]
        sums = {product: f"SUM({' * '.join(f'{term}{k}' for term in product)})" for product in products}
        for name, numbers in (("centre", self.centred), ("within", self.spread)):
            if k in numbers:
                sums[name] = f"max({name}{k})"
        return sums | {"used": f"count(*){_where(f'n{k} > 0')}", "incomplete": f"count(*){_where(f'missing{k} > 0')}"}

    def _by_group(self, source: str) -> CTE:
        group = commas(*self.group)
        columns = [f"{sql} AS {name}{k}" for k in range(len(self.series)) for name, sql in self._sums_of(k).items()]
        return step("by_group", f"SELECT {commas(group, *columns)} FROM {source} GROUP BY {group}", "MATERIALIZED")

    def _by_measure(self) -> CTE:
        """Turns each group's wide row into a row for each measure.

        It is a join, since for a union of a query for each measure SQLite would compile all the steps above each time.
        """
        measures = [
            f"SELECT {k} AS series, '{measure.name}' AS measure, "
            f"{measure.estimator is standard_deviation:d} AS of_squares, {measure.is_fallback:d} AS is_fallback"
            for measure, k in self.numbers.items()
        ] or ["SELECT 0 AS series, '' AS measure, 0 AS of_squares, 0 AS is_fallback"]
        columns, sums = [], list(map(self._sums_of, range(len(self.series))))
        for name in SUMS:
            cases = " ".join(f"WHEN {k} THEN {name}{k}" for k, own in enumerate(sums) if name in own)
            number = f"COALESCE(CASE series {cases} END, 0)" if cases else "0"
            columns.append(f"CAST({number} AS DOUBLE PRECISION) AS {name}")
        query = f"""
  SELECT * FROM (
    SELECT {commas(*self.group, "measure, of_squares, is_fallback", *columns)}
    FROM by_group CROSS JOIN ({" UNION ALL ".join(measures)}) measures
  ) every_measure WHERE used + incomplete > 0"""
        return step("sums", query, "MATERIALIZED")
