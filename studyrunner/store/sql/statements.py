"""The whole queries behind the views and `summary`, put together from their steps."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from studyrunner.store.sql import pooling, quantiles
from studyrunner.store.sql.columns import Expression, Selection, StudyColumns, step
from studyrunner.store.sql.measures import Measure, measures, seconds, used
from studyrunner.store.sql.own_measures import own_measures
from studyrunner.store.sql.sums import Sums
from studyrunner.study.definition.measures import SECONDS

# One step for each pass over the results, since DuckDB 1.5 fails where a step on a SQLite table must be inlined twice.
PASSES = ("chosen_rows", "chosen_rows_again", "chosen_rows_to_rank")


def results_query(columns: StudyColumns) -> sa.Select[Any]:
    """Every result, with its condition's levels and its stratum's method and tags."""
    # Materialising reads the JSON once for each condition and stratum, not for each row. SQLite takes a CROSS JOIN
    # as the order to loop in, which is then the order of the results on disk.
    return (
        sa.select(*(_named(columns.source(name), name) for name in columns.kinds))
        .add_cte(step("c", columns.conditions(Selection()), "MATERIALIZED"))
        .add_cte(step("s", columns.strata(Selection()), "MATERIALIZED"))
        .select_from(sa.text("c CROSS JOIN results r CROSS JOIN s"))
        .where(sa.text(f"r.condition_id = c.id AND s.id = r.stratum_id AND {columns.is_shown('results')}"))
    )


def chosen_measures(columns: StudyColumns, selection: Selection, alpha: float) -> list[Measure]:
    """The standard and own measures that the results have the columns for, and that the selection keeps."""
    found = [*measures(columns, alpha), *own_measures(columns)[0]]
    return [measure for measure in found if selection.measures is None or measure.name in selection.measures]


def summary_query(columns: StudyColumns, by: Sequence[str], selection: Selection, alpha: float) -> sa.Select[Any]:
    """Each measure with its Monte Carlo error and counts, for each method and each level of the `by` columns."""
    return _summarised(*from_results(columns, by, selection, alpha), by, selection)


def seconds_query(columns: StudyColumns, by: Sequence[str], selection: Selection) -> sa.Select[Any]:
    """The same for the mean time of a unit. `by` can hold only factor columns."""
    return _summarised(*from_units(columns, by, selection), by, selection).where(sa.text(f"measure = '{SECONDS}'"))


def from_results(
    columns: StudyColumns, by: Sequence[str], selection: Selection, alpha: float
) -> tuple[list[sa.CTE], Sums]:
    """The steps that choose the results, and the writer of the steps that sum them."""
    group, strata, rows = ["condition_id", "method_id"], columns.strata(selection), columns.results(selection)
    if tags := [columns.alias(name) for name in by if name in (*columns.tags, "is_null")]:
        # A method's strata that agree in these tags are one `tag_set`, which goes by the lowest of their ids.
        own = strata.selected_columns
        first = sa.func.min(own.id).over(partition_by=[own.method_id, *(own[tag] for tag in tags)])
        strata = strata.add_columns(first.label("tag_set"))
        group.append("tag_set")
    if "target" in by:
        group.append("target")
    for name in by:
        if name in columns.extra:
            group += [columns.alias(name), f"{columns.alias(name)}_given"]
    if selection.methods is not None or not selection.tested.isdisjoint([*columns.tags, "is_null"]):
        # This spares the first step the other strata's rows. The "+ 0" keeps the planner to one pass.
        rows = rows.where(sa.text("stratum_id + 0 IN (SELECT id FROM chosen_strata)"))
    sums = Sums(columns, chosen_measures(columns, selection, alpha), group, columns.pools_same_data(by))
    return _chosen(columns, by, selection, strata, rows), sums


def from_units(columns: StudyColumns, by: Sequence[str], selection: Selection) -> tuple[list[sa.CTE], Sums]:
    """As `from_results`, with a timed unit in the place of a result, and each method as a stratum."""
    methods = columns.methods(selection)
    strata = methods.add_columns(methods.selected_columns.id.label("method_id"))
    rows = f"""
  SELECT condition_id, replication, s.id AS stratum_id, seconds FROM units JOIN chosen_strata s USING (analysis_id)
  WHERE seconds IS NOT NULL AND {columns.is_shown("units")}"""
    sums = Sums(columns, [seconds(columns)], ["condition_id", "method_id"], columns.pools_same_data(by))
    return _chosen(columns, by, selection, strata, rows), sums


def _chosen(
    columns: StudyColumns, by: Sequence[str], selection: Selection, strata: sa.Select[Any], rows: str | sa.Select[Any]
) -> list[sa.CTE]:
    conditions = columns.conditions(selection)
    if columns.pools_same_data(by):
        # Conditions that are pooled and share their data sets are summed as one, which goes by the lowest of their ids.
        own = conditions.selected_columns
        apart = [own[columns.alias(name)] for name in columns.factors if name in by or name not in columns.same_data]
        conditions = conditions.add_columns(sa.func.min(own.id).over(partition_by=apart or None).label("data_id"))
    return [
        step("chosen_conditions", conditions, "MATERIALIZED"),
        step("chosen_methods", columns.methods(selection)),
        step("chosen_strata", strata, "MATERIALIZED"),
        *(step(name, rows, "NOT MATERIALIZED") for name in PASSES),
    ]


def _summarised(chosen: list[sa.CTE], sums: Sums, by: Sequence[str], selection: Selection) -> sa.Select[Any]:
    columns, wanted = sums.columns, list(sums.numbers)
    ranked = [measure for measure in wanted if measure.probability]
    steps = [
        *chosen,
        *sums.steps(selection),
        *pooling.with_counts(sums, selection, pools_conditions=not columns.factors.keys() <= set(by)),
        *pooling.pooled(columns, by, sums.group, numbers_pools=bool(ranked)),
        *(quantiles.steps(sums, ranked) if ranked else ()),
    ]
    counts = [sa.cast(sa.column(name), sa.BIGINT).label(f"n_{name}") for name in ("used", "failed")]
    keys = [_named(columns.alias(name), name) for name in (*by, "method", "measure")]
    query = sa.select(*keys, *_estimates(wanted), *counts).add_cte(*steps)
    source = "pooled LEFT JOIN quantiles USING (pool)" if ranked else "pooled"
    return query.select_from(sa.text(source)).where(sa.text("preference = 1"))


def _estimates(wanted: Sequence[Measure]) -> list[Expression]:
    """The columns `value` and `mcse`, each row's by its measure's estimator. An error takes two replications."""
    values: list[Any] = [(used < 1, None)]
    errors: list[Any] = [(used < 2, None)]
    for estimator in dict.fromkeys(measure.estimator for measure in wanted):
        applies = sa.column("measure").in_([measure.name for measure in wanted if measure.estimator is estimator])
        value, mcse = estimator()
        values.append((applies, value))
        errors.append((applies, mcse))
    return [sa.cast(sa.case(*x), sa.DOUBLE_PRECISION).label(name) for name, x in (("value", values), ("mcse", errors))]


def _named(sql: str, name: str) -> Expression:
    """Users' names are always quoted, since DuckDB reserves words that SQLite does not."""
    return sa.literal_column(sql).label(sa.quoted_name(name, quote=True))
