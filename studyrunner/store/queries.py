"""The queries behind the two views and `summary`, written once for both databases."""

from collections.abc import Sequence
from typing import Any

from studyrunner.store.layout import SQL_TYPES, Layout, Selection, among, commas, quoted
from studyrunner.store.measures import Measure, measures
from studyrunner.store.tables import stored_name
from studyrunner.study.columns import STANDARD

Query = tuple[str, dict[str, Any]]  # SQL, and the values to bind

PRODUCTS = ("n", "y", "nn", "ny", "yy", "q", "qn", "qy", "qq")


def results_query(layout: Layout) -> str:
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


def summary_query(layout: Layout, by: Sequence[str], selection: Selection, alpha: float) -> Query:
    """The measures by the `by` columns and method.

    Only the first step reads every result, and it groups them in their stored order, so it needs no sort.
    """
    chosen = [m for m in measures(layout, alpha) if selection.measures is None or m.name in selection.measures]
    bound: dict[str, Any] = {}
    inner = [layout.alias(name) for name in by if name not in layout.factors]  # vary within a replication
    tests = layout.row_tests(selection, bound)
    if selection.methods is not None or selection.values.keys() - {"target"}:
        # This spares the first step the other strata's rows. The "+ 0" keeps the planner to one pass.
        tests.append("r.stratum_id + 0 IN (SELECT id FROM s)")
    cell = commas("condition_id", "method_id", *inner)
    shown = [f"{'c' if name in layout.factors else 't'}.{layout.alias(name)}" for name in by]
    counts = [f"CAST(SUM({name}) AS DOUBLE PRECISION) AS {name}" for name in (*PRODUCTS, "used")]
    limit = " AND f.replication BETWEEN {:d} AND {:d}".format(*selection.replications) if selection.replications else ""

    def formula(part: str, least: int) -> str:
        cases = " ".join(dict.fromkeys(f"WHEN measure = '{m.name}' THEN {getattr(m, part)}" for m in chosen))
        return f"CAST(CASE WHEN used < {least} THEN NULL {cases} END AS DOUBLE PRECISION)"

    sql = f"""
WITH c AS MATERIALIZED ({layout.conditions_sql(selection)}),
m AS ({layout.methods_sql(selection)}),
s AS MATERIALIZED ({layout.strata_sql(selection, bound)}),
{_sums(layout, chosen, inner, tests)},
lost AS MATERIALIZED (
  SELECT f.condition_id, m.id AS method_id, count(*) AS units FROM failures f JOIN m ON m.analysis_id = f.analysis_id
  WHERE f.condition_id IN (SELECT id FROM c){limit} GROUP BY f.condition_id, m.id
),
counted AS (
  SELECT {cell}, measure, {commas(*PRODUCTS)}, used, incomplete + COALESCE(lost.units, 0) AS failed
  FROM sums LEFT JOIN lost USING (condition_id, method_id)
  UNION ALL
  SELECT {cell}, COALESCE(measure, 'failed'), {commas(*("0" for _ in PRODUCTS))}, 0, units
  FROM (SELECT condition_id, method_id FROM lost EXCEPT SELECT condition_id, method_id FROM sums) wholly_lost
  JOIN lost USING (condition_id, method_id)
  LEFT JOIN (SELECT DISTINCT {commas("method_id", *inner)}, measure FROM sums) elsewhere USING (method_id)
),
pooled AS (
  SELECT {commas(*shown, "m.name AS method", "measure", *counts)}, SUM(failed) AS failed
  FROM counted t JOIN c ON c.id = t.condition_id JOIN m ON m.id = t.method_id
  GROUP BY {commas(*shown, "m.name", "measure")}
)
SELECT {commas(*(f"{layout.alias(name)} AS {quoted(name)}" for name in by), "method", "measure")},
  {formula("value", 1)} AS value,
  {formula("mcse", 2)} AS mcse,
  CAST(used AS BIGINT) AS n_used, CAST(failed AS BIGINT) AS n_failed
FROM pooled"""
    return sql, bound


def _sums(layout: Layout, chosen: list[Measure], inner: list[str], tests: list[str]) -> str:
    """The steps from results to `sums`, which has a row for each condition, method, `inner` group and measure.

    `measures` explains n, y, q and their products. d counts the targets for which a quantity is due. A column's name
    ends in the place of its quantity in the first step, and of its measure in the later ones.
    """
    quantities = list(dict.fromkeys(measure.quantity for measure in chosen))
    of_stratum, of_replication, of_condition, rows = [], [], [], []
    for place, quantity in enumerate(quantities):
        usable = " AND ".join(filter(None, [quantity.due, quantity.usable]))
        of_stratum += [
            f"count(*){f' FILTER (WHERE {quantity.due})' if quantity.due else ''} AS d{place}",
            f"count(*) FILTER (WHERE {usable}) AS n{place}",
            f"SUM({quantity.number}) FILTER (WHERE {usable}) AS y{place}",
        ]
        if quantity.squared:
            of_stratum.append(f"SUM({quantity.number} * {quantity.number}) FILTER (WHERE {usable}) AS q{place}")
    cell = commas("condition_id", "method_id", *inner)
    for place, measure in enumerate(chosen):
        terms, source = "dnyq" if measure.quantity.squared else "dny", quantities.index(measure.quantity)
        applies = " AND ".join(filter(None, [measure.stratum, among("s.analysis_id", measure.analyses)]))
        of_replication += [
            f"CAST(SUM({term}{source}) FILTER (WHERE {applies}) AS DOUBLE PRECISION) AS {term}{place}" for term in terms
        ]
        products = [product for product in PRODUCTS if product[0] in terms]
        of_condition += [f"SUM({' * '.join(f'{term}{place}' for term in p)}) AS {p}{place}" for p in products]
        of_condition += [
            f"count(*) FILTER (WHERE n{place} > 0) AS used{place}",
            f"count(*) FILTER (WHERE n{place} < d{place}) AS incomplete{place}",
        ]
        sums = commas(*(f"{p}{place} AS {p}" if p in products else f"0 AS {p}" for p in PRODUCTS))
        rows.append(
            f"SELECT {cell}, '{measure.name}' AS measure, {sums}, used{place} AS used, incomplete{place} AS incomplete "
            f"FROM by_condition WHERE used{place} + incomplete{place} > 0"
        )
    if not chosen:
        zeros = commas(*(f"0 AS {name}" for name in (*PRODUCTS, "used", "incomplete")))
        rows.append(f"SELECT {cell}, '' AS measure, {zeros} FROM by_condition WHERE 1 = 0")
    stored = "r.condition_id, r.replication, r.stratum_id" + (", r.target_id" if "target" in inner else "")
    sources = {
        name: "(SELECT label FROM labels WHERE id = b.target_id)" if name == "target" else f"s.{name}" for name in inner
    }
    groups = ["b.condition_id", "b.replication", "s.method_id", *(f"{sql} AS {name}" for name, sql in sources.items())]
    union = "\n  UNION ALL ".join(rows)
    return f"""by_stratum AS (
  SELECT {commas(stored, *of_stratum)}
  FROM results r WHERE {" AND ".join(["r.condition_id IN (SELECT id FROM c)", *tests])} GROUP BY {stored}
),
by_replication AS (
  SELECT {commas(*groups, *of_replication)}
  FROM by_stratum b CROSS JOIN s WHERE s.id = b.stratum_id
  GROUP BY {commas(*(str(place + 1) for place in range(len(groups))))}
),
by_condition AS MATERIALIZED (SELECT {commas(cell, *of_condition)} FROM by_replication GROUP BY {cell}),
sums AS MATERIALIZED (
  {union}
)"""
