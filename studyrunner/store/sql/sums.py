"""The steps of a summary's query from results to `sums`, which has a row for each measure in each cell.

A *cell* is a condition and a method, and, where the summary is by those, a target and a `part` of the method's strata.
Replication i gives it n_i usable numbers x, with the mean x̄_i. Squares of raw numbers would cancel where the spread is
small beside the mean, so what is summed are deviations from the cell's mean, its `centre`:

    y_i = Σ (x − centre),        q_i = Σ (x − x̄_i)² − within · n_i + y_i² / n_i,

where `within` is the cell's mean of (x − x̄_i)². A row of `sums` has the sums over replications of n_i, y_i, q_i and
their products; how many replications are `used`; and how many are `incomplete`. Events are counted exactly, so they
need no centre, and only a standard deviation needs q_i.

A column's name ends in the place of its quantity in the first step, and of its series in the later ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from studyrunner.store.sql.absent import is_absent
from studyrunner.store.sql.columns import StudyColumns, among, commas
from studyrunner.store.sql.measures import Measure, Quantity

PRODUCTS = ("n", "y", "q", *map("".join, combinations_with_replacement("nyq", 2)))
SUMS = ("centre", "within", *PRODUCTS, "used", "incomplete")
# Σ x² − (Σ x)² / n has lost four digits where it is this share of Σ x². Those replications are read a second time.
CANCELLED = 1e-4


@dataclass(frozen=True)
class Series:
    """A quantity in some strata. Measures such as `mse` and `rmse` share one."""

    quantity: Quantity
    applies: str  # SQL on the stratum `s`

    @classmethod
    def of(cls, measure: Measure, layout: StudyColumns) -> "Series":
        analyses = "" if len(measure.analyses) == len(layout.returned) else among("s.analysis_id", measure.analyses)
        return cls(measure.quantity, _all(measure.stratum, analyses))


def _all(*tests: str) -> str:
    return " AND ".join(filter(None, tests)) or "1 = 1"


def _count(*tests: str) -> str:
    return f"count(*) FILTER (WHERE {_all(*tests)})" if any(tests) else "count(*)"


class Sums:
    """`cell` names the columns of a cell, and `tests` choose among the rows of `results r`."""

    def __init__(
        self, layout: StudyColumns, chosen: Sequence[Measure], cell: Sequence[str], tests: Sequence[str]
    ) -> None:
        self.columns, self.cell, self.tests = layout, cell, tests
        self.series = list(dict.fromkeys(Series.of(measure, layout) for measure in chosen))
        self.places = {measure: self.series.index(Series.of(measure, layout)) for measure in chosen}
        self.quantities = list(dict.fromkeys(series.quantity for series in self.series))
        self.centred = [place for place, series in enumerate(self.series) if not series.quantity.is_event]
        self.squared = [place for measure, place in self.places.items() if measure.estimator.of_squares]
        # A cell of one target has one number a replication, and so no spread within it.
        self.spread = [] if "target" in cell else self.squared

    def steps(self) -> list[str]:
        """Common table expressions, which follow `c`, the chosen conditions, and `s`, the chosen strata."""
        steps = [self._by_stratum(), self._by_replication()]
        source = "by_replication"
        if self.spread:
            steps += self._with_spread()
            source = "with_spread"
        if self.centred:
            steps += self._deviations(source)
            source = "deviations"
        return [*steps, self._by_cell(source), self._by_measure()]

    def _by_stratum(self) -> str:
        """The one step that reads every chosen result. It groups them in their stored order, so it needs no sort."""
        squared, columns = [self.series[place].quantity for place in self.spread], []
        for place, quantity in enumerate(self.quantities):
            number, usable = quantity.number, _all(quantity.due, quantity.usable)
            total = _count(number) if quantity.is_event else f"SUM({number}) FILTER (WHERE {usable})"
            missing = f"{_count(quantity.due)} - {_count(usable)}"
            if absent := [test for column in quantity.needs if (test := is_absent(self.columns, column))]:
                missing += f" - {_count(quantity.due, '(' + ' OR '.join(absent) + ')')}"
            columns += [f"{_count(usable)} AS n{place}", f"{total} AS y{place}", f"{missing} AS missing{place}"]
            if quantity in squared:
                columns.append(f"SUM({number} * {number}) FILTER (WHERE {usable}) AS raw{place}")
        stored = "r.condition_id, r.replication, r.stratum_id" + (", r.target_id" if "target" in self.cell else "")
        return f"""by_stratum AS (
  SELECT {commas(stored, *columns)}
  FROM results r WHERE {_all("r.condition_id IN (SELECT id FROM c)", *self.tests)} GROUP BY {stored}
)"""

    def _by_replication(self) -> str:
        sources = {"condition_id": "b.condition_id", "target": "(SELECT label FROM labels WHERE id = b.target_id)"}
        keys = [f"{sources.get(name, f's.{name}')} AS {name}" for name in self.cell] + ["b.replication"]
        columns = ["min(s.id) AS first_stratum", "max(s.id) AS last_stratum"] if self.spread else []
        for place, series in enumerate(self.series):
            source = self.quantities.index(series.quantity)
            for term in ("n", "y", "missing", *(["raw"] if place in self.spread else [])):
                total = f"SUM({term}{source}) FILTER (WHERE {series.applies})"
                columns.append(f"CAST({total} AS DOUBLE PRECISION) AS {term}{place}")
        # In this order the rows come all but sorted.
        order = [1, len(keys), *range(2, len(keys))]
        return f"""by_replication AS {"MATERIALIZED " if self.centred else ""}(
  SELECT {commas(*keys, *columns)}
  FROM by_stratum b CROSS JOIN s WHERE s.id = b.stratum_id GROUP BY {commas(*map(str, order))}
)"""

    def _with_spread(self) -> list[str]:
        """Adds Σ (x − x̄_i)², as `spread`."""
        cancelled, again, columns = [], [], []
        for place in self.spread:
            series, n, y = self.series[place], f"b.n{place}", f"b.y{place}"
            direct, deviation = f"b.raw{place} - {y} * {y} / {n}", f"({series.quantity.number} - {y} / {n})"
            usable = f"FILTER (WHERE {_all(series.applies, series.quantity.due, series.quantity.usable)})"
            cancelled.append(f"CASE WHEN {n} > 1 THEN {direct} < {CANCELLED} * b.raw{place} END")
            drift = f"SUM({deviation}) {usable}"  # the rounding error of x̄_i, n_i times
            again.append(f"SUM({deviation} * {deviation}) {usable} - {drift} * {drift} / max({n}) AS spread{place}")
            columns.append(f"CASE WHEN {n} > 1 THEN COALESCE(a.spread{place}, {direct}) ELSE 0 END AS spread{place}")
        keys = [*self.cell, "replication"]
        own = commas(*(f"b.{key}" for key in keys))
        same = [f"{'r' if key in ('condition_id', 'replication') else 's'}.{key} = b.{key}" for key in keys]
        same += ["r.stratum_id BETWEEN b.first_stratum AND b.last_stratum", "s.id = r.stratum_id"]
        return [
            f"""read_again AS MATERIALIZED (
  SELECT {commas(own, *again)} FROM by_replication b CROSS JOIN results r CROSS JOIN s
  WHERE ({" OR ".join(cancelled)}) AND {_all(*same, *self.tests)} GROUP BY {own}
)""",
            f"""with_spread AS NOT MATERIALIZED (
  SELECT {commas("b.*", *columns)} FROM by_replication b LEFT JOIN read_again a USING ({commas(*keys)})
)""",
        ]

    def _deviations(self, source: str) -> list[str]:
        means, columns = [], []
        for place in range(len(self.series)):
            n, y = f"n{place}", f"y{place}"
            if place in self.centred:
                means.append(f"SUM({y}) / NULLIF(SUM({n}), 0) AS centre{place}")
                y = f"({y} - centre{place} * {n})"
                columns.append(f"centre{place}")
            columns += [n, f"{y} AS y{place}", f"missing{place}"]
            if place in self.spread:
                means.append(f"SUM(spread{place}) / NULLIF(SUM({n}), 0) AS within{place}")
                columns += [f"within{place}", f"spread{place} - within{place} * {n} + {y} * {y} / {n} AS q{place}"]
            elif place in self.squared:
                columns.append(f"{y} * {y} AS q{place}")
        cell = commas(*self.cell)
        return [
            f"centres AS MATERIALIZED (SELECT {commas(cell, *means)} FROM {source} GROUP BY {cell})",
            f"deviations AS (SELECT {commas(cell, *columns)} FROM {source} JOIN centres USING ({cell}))",
        ]

    def _sums_of(self, place: int) -> dict[str, str]:
        """Those of `SUMS` that a series has. The others are zero."""
        terms = set("nyq" if place in self.squared else "ny")
        sums = {
            product: f"SUM({' * '.join(f'{term}{place}' for term in product)})"
            for product in PRODUCTS
            if terms >= set(product)
        }
        for name, places in {"centre": self.centred, "within": self.spread}.items():
            if place in places:
                sums[name] = f"max({name}{place})"
        sums["used"] = _count(f"n{place} > 0")
        sums["incomplete"] = _count(f"missing{place} > 0")
        return sums

    def _by_cell(self, source: str) -> str:
        places, cell = range(len(self.series)), commas(*self.cell)
        columns = [f"{sql} AS {name}{place}" for place in places for name, sql in self._sums_of(place).items()]
        return f"by_cell AS MATERIALIZED (SELECT {commas(cell, *columns)} FROM {source} GROUP BY {cell})"

    def _by_measure(self) -> str:
        """A join, not a union of a query for each measure: SQLite would compile all the steps above for each."""
        kinds = [
            f"SELECT {place} AS series, '{measure.name}' AS measure, "
            f"{measure.estimator.of_squares:d} AS of_squares, {measure.is_fallback:d} AS is_fallback"
            for measure, place in self.places.items()
        ] or ["SELECT 0 AS series, '' AS measure, 0 AS of_squares, 0 AS is_fallback"]
        columns = []
        for name in SUMS:
            places = [place for place in range(len(self.series)) if name in self._sums_of(place)]
            cases = " ".join(f"WHEN {place} THEN {name}{place}" for place in places)
            number = f"COALESCE(CASE series {cases} END, 0)" if places else "0"
            columns.append(f"CAST({number} AS DOUBLE PRECISION) AS {name}")
        return f"""sums AS MATERIALIZED (
  SELECT * FROM (
    SELECT {commas(*self.cell, "measure, of_squares, is_fallback", *columns)}
    FROM by_cell CROSS JOIN ({" UNION ALL ".join(kinds)}) kinds
  ) every_measure WHERE used + incomplete > 0
)"""
