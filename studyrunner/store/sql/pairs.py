"""The queries from which two methods are compared replication by replication."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from studyrunner.store.sql.columns import Selection, commas
from studyrunner.store.sql.sums import Sums

MISSING = 1e300  # stands for a number that is expected but not usable. No usable one comes near it


def _from_steps(query: str, steps: Sequence[sa.CTE]) -> sa.Select[Any]:
    return sa.select(sa.text("*")).select_from(sa.text(f"({query}) found")).add_cte(*steps)


def _data_id(sums: Sums) -> str:
    return "c.data_id" if sums.shares_data else "c.id AS data_id"


def numbers_query(chosen: list[sa.CTE], sums: Sums, by: Sequence[str], with_target: bool) -> sa.Select[Any]:
    """For each result: its `by` columns, method's id, `data_id`, condition, replication, and each series' number.

    Last comes its target's id, or else 0.
    """
    levels, numbers = [f"{sums.columns.source(name)} AS level{k}" for k, name in enumerate(by)], []
    for k, series in enumerate(sums.series):
        quantity, (_, expected, _) = sums.quantities[series.quantity], sums.texts[series.quantity]
        x = f"CASE WHEN {series.x} THEN 1 ELSE 0 END" if quantity.is_event else series.x
        missing = f"WHEN {sums.is_excused(quantity) or 'FALSE'} THEN NULL WHEN {expected or 'TRUE'} THEN {MISSING}"
        number = f"CASE WHEN {series.in_strata or 'TRUE'} THEN CASE WHEN {series.usable} THEN {x} {missing} END END"
        numbers.append(f"CAST({number} AS DOUBLE PRECISION) AS x{k}")
    numbers.append(f"{'r.target_id' if with_target else 0} AS paired_target")
    query = f"""
  SELECT {commas(*levels, "s.method_id", _data_id(sums), "r.condition_id, r.replication", *numbers)}
  FROM chosen_conditions c CROSS JOIN chosen_rows r CROSS JOIN chosen_strata s
  WHERE r.condition_id = c.id AND s.id = r.stratum_id"""
    return _from_steps(query, [*chosen, *sums.columns_given(Selection())])


def failures_query(chosen: list[sa.CTE], sums: Sums, factors: Sequence[str]) -> sa.Select[Any]:
    """For each method of each unit that failed: these factor columns, its id, `data_id`, condition and replication."""
    levels = map(sums.columns.source, factors)
    keys = commas(*levels, "m.id", _data_id(sums), "condition_id, replication")
    return _from_steps(f"SELECT {keys} {_of_chosen(sums, 'failures')}", chosen)


def tried_query(chosen: list[sa.CTE], sums: Sums) -> sa.Select[Any]:
    """For each method and `data_id`, the number of replications that were tried."""
    query = f"SELECT m.id, {_data_id(sums)}, count(DISTINCT replication) {_of_chosen(sums, 'units')} GROUP BY 1, 2"
    return _from_steps(query, chosen)


def _of_chosen(sums: Sums, table: str) -> str:
    return f"""
  FROM {table} JOIN chosen_conditions c ON c.id = condition_id JOIN chosen_methods m USING (analysis_id)
  WHERE {sums.columns.is_shown(table)}"""
