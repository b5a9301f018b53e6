"""The second half of a summary's query: from each group's `sums` to the columns that the estimators of `measures` use.

A row of the summary pools the groups that agree in the columns that it is by. Replication i gives n_i usable numbers
x, which sum to Y_i. The pool has N = Σ n_i of them, with the mean m and the variance v = Σ (x − m)² / N. To first
order a replication moves the measure in proportion to its influence

    e_i = Y_i − m n_i  for a mean,        e_i = Σ (x − m)² − v n_i  for a standard deviation.

Replications are independent and conditions are fixed, so V, the variance of Σ e_i, is a sum over conditions of

    u / (u − 1) · Σ (e_i − ē)²  +  u (1 − u / R) ē²,

where u (`used`) of the condition's R (`tried`) replications are usable, with the mean influence ē. The second term is
there because the condition's weight in the pool is random too if u < R. Where u = 1 there is no spread to see, and the
whole of e_i counts, which errs on the safe side.

In the terms of `sums`, e_i = weight_n n_i + weight_y y_i + weight_q q_i, so Σ e_i² follows from the sums of products.
`gap` is a group's centre less m, and `pool_variance` is v.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

from sqlalchemy import CTE

from studyrunner.store.sql.columns import Selection, StudyColumns, commas, step
from studyrunner.store.sql.sums import SUMS, Sums

# Sums over a group's numbers x.
TOTAL = "(centre * n + y)"  # Σ x
DEVIATIONS = "(y + gap * n)"  # Σ (x − m)
SQUARES = "(q + within * n + gap * (2 * y + gap * n))"  # Σ (x − m)²
INFLUENCE = "(weight_n * n + weight_y * y + weight_q * q)"  # Σ e_i = u ē
# u Σ (e_i − ē)². The sums behind a rate are whole numbers, so that each bracket is exact.
INFLUENCE_SPREAD = " + ".join(
    f"{1 if a == b else 2} * weight_{a} * weight_{b} * (used * {a}{b} - {a} * {b})"
    for a, b in combinations_with_replacement("nyq", 2)
)
WEIGHTS = """
    CASE WHEN of_squares = 1 THEN within + gap * gap - pool_variance ELSE gap END AS weight_n,
    CASE WHEN of_squares = 1 THEN 2 * gap ELSE 1 END AS weight_y,
    of_squares AS weight_q"""
INFLUENCE_VARIANCE = f"""SUM(CASE WHEN used > 1
      THEN ({INFLUENCE_SPREAD}) / (used - 1) + {INFLUENCE} * {INFLUENCE} * (tried - used) / tried / used ELSE 0 END)
    + SUM(CASE WHEN used = 1 THEN {INFLUENCE} * {INFLUENCE} ELSE 0 END) * SUM(used) / NULLIF(SUM(used) - 1, 0)"""
# The second term of `squares` takes out the rounding error of m.
POOLED = f"""
    SUM(n) AS n, SUM(used) AS used, SUM(failed) AS failed, count(*) FILTER (WHERE used > 0) AS pooled_conditions,
    SUM({TOTAL}) / NULLIF(SUM(n), 0) AS mean,
    SUM({SQUARES}) - SUM({DEVIATIONS}) * SUM({DEVIATIONS}) / NULLIF(SUM(n), 0) AS squares,
    {INFLUENCE_VARIANCE} AS influence_variance"""


def with_counts(sums: Sums, selection: Selection, pools_conditions: bool) -> list[CTE]:
    """Steps to `counted`: `sums` with the replications that `failed` and were `tried`.

    A condition in which all of a method's units failed has no sums. It gets a row for each measure that the method has
    elsewhere, or else one row with the measure `failed`.
    """
    limit = "AND replication BETWEEN {:d} AND {:d}".format(*selection.replications) if selection.replications else ""
    group = sums.group

    def count(table: str) -> str:
        counts = f"condition_id, analysis_id, count(*) AS units FROM {table}"
        if sums.shares_data:
            counts = f"""data_id AS condition_id, analysis_id, count(DISTINCT replication) AS units
    FROM {table} JOIN chosen_conditions c ON c.id = condition_id"""
        return f"""
  SELECT condition_id, m.id AS method_id, units FROM (
    SELECT {counts}
    WHERE condition_id IN (SELECT id FROM chosen_conditions) AND {sums.columns.is_shown(table)} {limit} GROUP BY 1, 2
  ) u JOIN chosen_methods m USING (analysis_id)"""

    # Only the weights of pooled conditions depend on how many replications were tried.
    pair = "USING (condition_id, method_id)"
    tried, join = ("tried_units.units", f"JOIN tried_units {pair}") if pools_conditions else ("used", "")
    counted = f"""
  SELECT {commas(*group, "measure, of_squares, is_fallback", *SUMS)},
    incomplete + COALESCE(failed_units.units, 0) AS failed, {tried} AS tried
  FROM sums {join} LEFT JOIN failed_units {pair}
  UNION ALL
  SELECT {commas(*group, "COALESCE(measure, 'failed'), 0, COALESCE(is_fallback, 0)", *"0" * len(SUMS))}, units, 0
  FROM (SELECT condition_id, method_id FROM failed_units EXCEPT SELECT condition_id, method_id FROM sums) all_failed
  JOIN failed_units {pair}
  LEFT JOIN (SELECT DISTINCT {commas(*group[1:])}, measure, is_fallback FROM sums) elsewhere USING (method_id)"""
    failed_units = step("failed_units", count("failures"), "MATERIALIZED")
    return [failed_units, step("tried_units", count("units")), step("counted", counted)]


def level(columns: StudyColumns, name: str) -> str:
    """SQL for a column that a summary is by, from a group `t`, its condition `c` and a stratum `s` of its `tag_set`."""
    alias = columns.alias(name)
    if name in columns.extra:
        return f"CASE WHEN t.{alias}_given = 1 THEN t.{alias} END"
    return f"{'c' if name in columns.factors else 't' if name == 'target' else 's'}.{alias}"


def pooled(columns: StudyColumns, by: Sequence[str], group: Sequence[str], numbers_pools: bool) -> list[CTE]:
    """Steps from `counted` to `pooled`, with a row for each level of `by`, method and measure.

    Of a measure and its fallback, the one to show has a `preference` of 1. With `numbers_pools`, each row has a number,
    its `pool`, and `named` says which groups it pools.
    """
    levels = [f"{level(columns, name)} AS {columns.alias(name)}" for name in by]
    if numbers_pools:
        order = commas(*(level(columns, name) for name in by), "m.name, measure")
        levels += [f"dense_rank() OVER (ORDER BY {order}) AS pool", *(f"t.{name} AS group_{name}" for name in group)]
    named = f"""
  SELECT {commas(*levels, "m.name AS method, measure, of_squares, is_fallback, failed, tried", *SUMS)}
  FROM counted t JOIN chosen_conditions c ON c.id = t.condition_id JOIN chosen_methods m ON m.id = t.method_id
  {"LEFT JOIN chosen_strata s ON s.id = t.tag_set" if "tag_set" in group else ""}"""
    row = commas(*map(columns.alias, by), "method", "measure")
    pool = f"OVER (PARTITION BY {row}, is_fallback)"
    preference = f"rank() OVER (PARTITION BY {row} ORDER BY SUM(used + incomplete) = 0, is_fallback) AS preference"
    sums = commas(POOLED, preference, *["max(pool) AS pool"] * numbers_pools)
    steps = {
        "named": named,
        "with_gap": f"SELECT *, centre - SUM({TOTAL}) {pool} / NULLIF(SUM(n) {pool}, 0) AS gap FROM named",
        "with_variance": f"SELECT *, SUM({SQUARES}) {pool} / NULLIF(SUM(n) {pool}, 0) AS pool_variance FROM with_gap",
        "weighted": f"SELECT *, {WEIGHTS} FROM with_variance",
        "pooled": f"SELECT {row}, {sums} FROM weighted GROUP BY {row}, is_fallback",
    }
    return [step(name, query) for name, query in steps.items()]
