"""What is stored of a study's analyses, for deciding whether new results may join it."""

import json
from typing import Any

from sqlalchemy import Connection, select, text

from studyrunner.store import tables

Rows = dict[tuple[str, str], dict[str, Any]]  # a unit's results by method and target, without the missing values

RECIPES = """
    SELECT a.name, a.recipe,
      EXISTS (SELECT 1 FROM methods m JOIN strata s ON s.method_id = m.id WHERE m.analysis_id = a.id)
    FROM analyses a JOIN studies ON studies.id = a.study_id WHERE studies.name = :study"""
FIRST_SUCCESSES = """
    SELECT id, key, (
      SELECT replication FROM units u WHERE u.condition_id = c.id AND u.analysis_id = :analysis AND NOT EXISTS (
        SELECT 1 FROM failures f
        WHERE f.condition_id = u.condition_id AND f.analysis_id = u.analysis_id AND f.replication = u.replication
      ) ORDER BY replication LIMIT 1
    ) FROM conditions c WHERE study_id = :study"""
UNIT = """
    SELECT m.name AS method, (SELECT label FROM labels WHERE id = r.target_id) AS target, s.is_null, s.tags, r.*
    FROM results r CROSS JOIN strata s CROSS JOIN methods m
    WHERE r.condition_id = :condition AND r.replication = :replication
      AND s.id = r.stratum_id AND m.id = s.method_id AND m.analysis_id = :analysis"""


def stored_recipes(connection: Connection, study: str) -> dict[str, tuple[Any, bool]]:
    """Each analysis's recipe, and whether it has any results. Analyses that have left the study file are included."""
    rows = connection.execute(text(RECIPES), {"study": study})
    return {name: (json.loads(recipe), bool(has_results)) for name, recipe, has_results in rows}


def samples(connection: Connection, study: str, analysis: str) -> dict[str, tuple[int, Rows]]:
    """For each condition's key, the first replication of the analysis that succeeded, and its results."""
    analyses, labels = tables.analyses.c, tables.labels.c
    study_id = connection.scalar(select(tables.studies.c.id).where(tables.studies.c.name == study))
    query = select(analyses.id, analyses.reports).where(analyses.study_id == study_id, analyses.name == analysis)
    analysis_id, reports = connection.execute(query).one()
    found = {}
    firsts = connection.execute(text(FIRST_SUCCESSES), {"study": study_id, "analysis": analysis_id}).all()
    for condition, key, replication in firsts:
        if replication is None:
            continue
        rows: Rows = {}
        unit = {"condition": condition, "replication": replication, "analysis": analysis_id}
        for row in connection.execute(text(UNIT), unit).mappings().all():
            values = {"is_null": row["is_null"], **json.loads(row["tags"])}
            for name, (kind, slot) in json.loads(reports).items():
                values[name] = row[tables.stored_name(name, slot)]
                if kind == "text" and values[name] is not None:
                    values[name] = connection.scalar(select(labels.label).where(labels.id == int(values[name])))
            rows[row["method"], row["target"]] = {name: value for name, value in values.items() if value is not None}
        found[key] = replication, rows
    return found
