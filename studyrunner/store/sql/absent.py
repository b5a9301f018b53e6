"""Telling a value that failed from one that a method never gives for a target, as SQL.

A method may give a standard error for a slope and none for a variance. A column is *absent* for a method and target if
no result of the study has it, though some have an estimate or a p-value. A target that never has either has failed.
"""

from studyrunner.store.sql.columns import Selection, StudyColumns, commas
from studyrunner.study.definition.columns import STANDARD

MAIN_RESULTS = ("estimate", "p_value")


def absent_steps(layout: StudyColumns, selection: Selection) -> list[str]:
    """The columns that each method and target has: `early` in some first replication, and `ever` in any.

    A database computes such a step only when `is_absent` asks for it, so `ever`, which reads every result, is rarely
    computed. It looks beyond the selection, so that choosing conditions changes none of their counts; but a range of
    replications is judged alone.
    """
    conditions = layout.conditions_sql(selection if selection.replications else Selection())
    given = commas(*(f"CASE WHEN r.{name} IS NULL THEN 0 ELSE 1 END AS has_{name}" for name in STANDARD))

    # A method has many strata, and a target may have several ids.
    pooled = commas(*(f"max(has_{name}) OVER (PARTITION BY method_id, label) AS has_{name}" for name in STANDARD))

    def step(name: str, test: str) -> str:
        return f"""{name} AS MATERIALIZED (
  SELECT stratum_id, target_id, {pooled}
  FROM (
    SELECT DISTINCT r.stratum_id, r.target_id, {given} FROM results r
    WHERE r.condition_id IN (SELECT id FROM ({conditions}) c) AND {test}
  ) r JOIN strata ON strata.id = r.stratum_id JOIN labels ON labels.id = r.target_id
)"""

    return [step("early", "r.replication = 1"), step("ever", "1 = 1")]


def is_absent(layout: StudyColumns, column: str) -> str | None:
    """SQL on a row of `results r`, or None where no analysis could lack the column in this way."""
    others = [name for name in MAIN_RESULTS if name != column]
    if not any(column in found and not found.isdisjoint(others) for found in layout.returned.values()):
        return None
    has_other = " + ".join(f"has_{name}" for name in others)
    is_among = "(r.stratum_id, r.target_id) IN (SELECT stratum_id, target_id FROM {})".format
    return (
        f"CASE WHEN r.{column} IS NOT NULL THEN FALSE WHEN {is_among(f'early WHERE has_{column} = 1')} THEN FALSE "
        f"WHEN {is_among(f'ever WHERE has_{column} = 0 AND {has_other} > 0')} THEN TRUE ELSE FALSE END"
    )
