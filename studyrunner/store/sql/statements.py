"""The queries behind the two views and `summary`, written once for both databases."""

from collections.abc import Sequence
from typing import Any

from studyrunner.store.schema import stored_name
from studyrunner.store.sql.absent import absent_steps
from studyrunner.store.sql.columns import SQL_TYPES, Selection, StudyColumns, commas, quoted
from studyrunner.store.sql.estimators import POOLED, SQUARES, TOTAL, WEIGHTS
from studyrunner.store.sql.measures import measures
from studyrunner.store.sql.sums import SUMS, Sums
from studyrunner.study.definition.columns import STANDARD

Query = tuple[str, dict[str, Any]]  # SQL, and the values to bind


def results_query(layout: StudyColumns) -> str:
    sources = {name: f"r.{name}" for name in ("condition_id", "replication", "truth", *STANDARD)}
    sources |= {name: f"c.{layout.alias(name)}" for name in layout.factors}
    sources |= {name: f"s.{layout.alias(name)}" for name in ("method", "is_null", *layout.tags)}
    sources["target"] = "(SELECT label FROM labels WHERE id = r.target_id)"
    for name, (kind, slot) in layout.further.items():
        stored = f"r.{stored_name(name, slot)}"
        whole = f"CAST({stored} AS {SQL_TYPES['integer']})"
        special = {
            "text": f"(SELECT label FROM labels WHERE id = {whole})",
            "integer": whole,
            "boolean": f"{stored} <> 0",
        }
        sources[name] = special.get(kind or "", stored)
    # Materialising reads the JSON once for each condition and stratum, not for each row. SQLite takes a CROSS JOIN
    # as the order to loop in, which is then the order of the results on disk.
    return f"""
WITH c AS MATERIALIZED ({layout.conditions_sql(Selection())}),
s AS MATERIALIZED ({layout.strata_sql(Selection(), {})})
SELECT {commas(*(f"{sources[name]} AS {quoted(name)}" for name in layout.result_columns))}
FROM c CROSS JOIN results r CROSS JOIN s
WHERE r.condition_id = c.id AND s.id = r.stratum_id"""


def summary_query(layout: StudyColumns, by: Sequence[str], selection: Selection, alpha: float) -> Query:
    """The measures by the `by` columns and method: `sums` for each condition, which `estimators` then pools."""
    chosen = [m for m in measures(layout, alpha) if selection.measures is None or m.name in selection.measures]
    bound: dict[str, Any] = {}
    tags = [layout.alias(name) for name in by if name not in (*layout.factors, "target")]
    cell = ["condition_id", "method_id", *(["part"] if tags else []), *(["target"] if "target" in by else [])]
    tests = layout.row_tests(selection, bound)
    if selection.methods is not None or selection.values.keys() - {"target"}:
        # This spares the first step the other strata's rows. The "+ 0" keeps the planner to one pass.
        tests.append("r.stratum_id + 0 IN (SELECT id FROM s)")
    strata = layout.strata_sql(selection, bound)
    if tags:  # A method's strata with the same values of these are a part, which goes by its first stratum.
        strata = f"SELECT *, min(id) OVER (PARTITION BY {commas('method_id', *tags)}) AS part FROM ({strata}) s"
    steps = [
        f"c AS MATERIALIZED ({layout.conditions_sql(selection)})",
        f"m AS ({layout.methods_sql(selection)})",
        f"s AS MATERIALIZED ({strata})",
        *absent_steps(layout, selection),
        *Sums(layout, chosen, cell, tests).steps(),
        *_counted(cell, selection, pools=not layout.factors.keys() <= set(by)),
        *_pooled(layout, by, tags),
    ]

    def formula(part: str, least: int) -> str:
        cases = dict.fromkeys(f"WHEN measure = '{m.name}' THEN {getattr(m.estimator, part)}" for m in chosen)
        return f"CAST(CASE WHEN used < {least} THEN NULL {' '.join(cases)} END AS DOUBLE PRECISION)"

    expressions = ",\n".join(steps)
    sql = f"""
WITH {expressions}
SELECT {commas(*(f"{layout.alias(name)} AS {quoted(name)}" for name in by), "method", "measure")},
  {formula("value", 1)} AS value,
  {formula("mcse", 2)} AS mcse,
  CAST(used AS BIGINT) AS n_used, CAST(failed AS BIGINT) AS n_failed
FROM pooled WHERE preference = 1"""
    return sql, bound


def _counted(cell: list[str], selection: Selection, pools: bool) -> list[str]:
    """`sums` with the replications that `failed` and were `tried`, and with rows for the cells in which all failed."""
    limit = " AND u.replication BETWEEN {:d} AND {:d}".format(*selection.replications) if selection.replications else ""

    def count(table: str) -> str:
        return f"""
  SELECT condition_id, m.id AS method_id, units FROM (
    SELECT u.condition_id, u.analysis_id, count(*) AS units FROM {table} u
    WHERE u.condition_id IN (SELECT id FROM c){limit} GROUP BY u.condition_id, u.analysis_id
  ) u JOIN m USING (analysis_id)
"""

    # Only the weights of pooled conditions depend on how many were tried.
    tried, marks = ("marks.units", "JOIN marks USING (condition_id, method_id)") if pools else ("used", "")
    return [
        f"lost AS MATERIALIZED ({count('failures')})",
        f"marks AS ({count('units')})",
        f"""counted AS (
  SELECT {commas(*cell, "measure, of_squares, is_fallback", *SUMS)},
    incomplete + COALESCE(lost.units, 0) AS failed, {tried} AS tried
  FROM sums {marks} LEFT JOIN lost USING (condition_id, method_id)
  UNION ALL
  SELECT {commas(*cell)}, COALESCE(measure, 'failed'), 0, COALESCE(is_fallback, 0), {commas(*"0" * len(SUMS))}, units, 0
  FROM (SELECT condition_id, method_id FROM lost EXCEPT SELECT condition_id, method_id FROM sums) wholly_lost
  JOIN lost USING (condition_id, method_id)
  LEFT JOIN (SELECT DISTINCT {commas(*cell[1:])}, measure, is_fallback FROM sums) elsewhere USING (method_id)
)""",
    ]


def _pooled(layout: StudyColumns, by: Sequence[str], tags: list[str]) -> list[str]:
    """From `counted` to a row for each level of `by`, method and measure."""
    shown = [layout.alias(name) for name in by]
    sources = [
        f"{'c' if name in layout.factors else 't' if name == 'target' else 's'}.{layout.alias(name)}" for name in by
    ]
    row = commas(*shown, "method", "measure")
    pool = f"OVER (PARTITION BY {row}, is_fallback)"
    carried = commas(*sources, "m.name AS method, measure, of_squares, is_fallback, failed, tried", *SUMS)
    parts = "LEFT JOIN s ON s.id = t.part" if tags else ""
    return [
        f"""named AS (
  SELECT {carried} FROM counted t JOIN c ON c.id = t.condition_id JOIN m ON m.id = t.method_id {parts}
)""",
        f"with_gap AS (SELECT *, centre - SUM({TOTAL}) {pool} / NULLIF(SUM(n) {pool}, 0) AS gap FROM named)",
        f"with_variance AS (SELECT *, SUM({SQUARES}) {pool} / NULLIF(SUM(n) {pool}, 0) AS pool_variance FROM with_gap)",
        f"weighted AS (SELECT *, {_columns(WEIGHTS)} FROM with_variance)",
        f"""pooled AS (
  SELECT {row}, {_columns(POOLED)}, SUM(failed) AS failed,
    rank() OVER (PARTITION BY {row} ORDER BY SUM(used + incomplete) = 0, is_fallback) AS preference
  FROM weighted GROUP BY {row}, is_fallback
)""",
    ]


def _columns(formulas: dict[str, str]) -> str:
    return commas(*(f"{sql} AS {name}" for name, sql in formulas.items()))
