"""The whole queries behind the two views and `summary`, put together from their steps."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from studyrunner.store.sql import pooling
from studyrunner.store.sql.columns import Expression, Selection, StudyColumns, step
from studyrunner.store.sql.measures import Measure, measures, used
from studyrunner.store.sql.sums import Sums


def results_query(columns: StudyColumns) -> sa.Select[Any]:
    """Every result, with its condition's levels and its stratum's method and tags."""
    sources = {name: f"c.{columns.alias(name)}" for name in columns.factors}
    sources |= {name: f"s.{columns.alias(name)}" for name in ("method", "is_null", *columns.tags)}
    sources |= {name: columns.shown_value(name, "r") for name in ("target", *columns.extra)}
    # Materialising reads the JSON once for each condition and stratum, not for each row. SQLite takes a CROSS JOIN
    # as the order to loop in, which is then the order of the results on disk.
    return (
        sa.select(*(_named(sources.get(name, f"r.{name}"), name) for name in columns.kinds))
        .add_cte(step("c", columns.conditions(Selection()), "MATERIALIZED"))
        .add_cte(step("s", columns.strata(Selection()), "MATERIALIZED"))
        .select_from(sa.text("c CROSS JOIN results r CROSS JOIN s"))
        .where(sa.text("r.condition_id = c.id AND s.id = r.stratum_id"))
    )


def summary_query(columns: StudyColumns, by: Sequence[str], selection: Selection, alpha: float) -> sa.Select[Any]:
    """Each measure with its Monte Carlo error and counts, for each method and each level of the `by` columns."""
    wanted = [m for m in measures(columns, alpha) if selection.measures is None or m.name in selection.measures]
    group, strata, rows = ["condition_id", "method_id"], columns.strata(selection), columns.results(selection)
    if tags := [columns.alias(name) for name in by if name in (*columns.tags, "is_null")]:
        # A method's strata that agree in these tags are one `tag_set`, which goes by the lowest of their ids.
        own = strata.selected_columns
        first = sa.func.min(own.id).over(partition_by=[own.method_id, *(own[tag] for tag in tags)])
        strata = strata.add_columns(first.label("tag_set"))
        group.append("tag_set")
    if "target" in by:
        group.append("target")
    if selection.methods is not None or selection.values.keys() - {"target"}:
        # This spares the first step the other strata's rows. The "+ 0" keeps the planner to one pass.
        rows = rows.where(sa.text("stratum_id + 0 IN (SELECT id FROM chosen_strata)"))
    steps = [
        step("chosen_conditions", columns.conditions(selection), "MATERIALIZED"),
        step("chosen_methods", columns.methods(selection)),
        step("chosen_strata", strata, "MATERIALIZED"),
        # One for each pass, since DuckDB 1.5 fails where a step on a SQLite table must be inlined twice.
        step("chosen_rows", rows, "NOT MATERIALIZED"),
        step("chosen_rows_again", rows, "NOT MATERIALIZED"),
        *Sums(columns, wanted, group).steps(selection),
        *pooling.with_counts(group, selection, pools_conditions=not columns.factors.keys() <= set(by)),
        *pooling.pooled(columns, by, group),
    ]
    counts = [sa.cast(sa.column(name), sa.BIGINT).label(f"n_{name}") for name in ("used", "failed")]
    keys = [_named(columns.alias(name), name) for name in (*by, "method", "measure")]
    query = sa.select(*keys, *_estimates(wanted), *counts).add_cte(*steps)
    return query.select_from(sa.text("pooled")).where(sa.text("preference = 1"))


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
