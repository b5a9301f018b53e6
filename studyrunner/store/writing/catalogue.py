"""Storing a study's definition, and removing a study or an analysis's results."""

import json
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from studyrunner.store import schema
from studyrunner.store.request import Request
from studyrunner.store.sql import views
from studyrunner.store.writing.provenance import Cell
from studyrunner.study.definition.columns import shown
from studyrunner.study.definition.load import Study
from studyrunner.study.definition.schema import Definition
from studyrunner.study.replication.streams import condition_keys


def save(
    connection: Connection, study: Study, database: Path | None, cleared: Collection[str], request: Request | None
) -> int:
    """Store the study's definition, dropping what the `cleared` analyses have stored. Returns its id.

    `database` is the path of a SQLite file, from which the way to the study file is stored too.
    """
    definition, studies = study.definition, schema.studies
    stored = {
        "table": definition.model_dump(exclude_none=True),
        "columns": definition.columns,
        "same_data": definition.same_data_columns,
        "conditions": len(definition.conditions),
        "cells": sum(map(len, definition.analyses_of)),
    }
    values = {
        "definition": json.dumps(stored),
        "source": study.source,
        "path": str(study.path),
        "published": json.dumps(study.published),
    }
    if database and not study.is_stored:
        with suppress(ValueError):  # they are on different drives
            values["relative_path"] = Path(os.path.relpath(study.path, database.resolve().parent)).as_posix()
    study_id = connection.scalar(select(studies.c.id).where(studies.c.name == definition.name))
    if request or study_id is None:
        values["request"] = json.dumps(asdict(request or Request()))
    if study_id is None:
        created = insert(studies).values(name=definition.name, views="", **values).returning(studies.c.id)
        study_id = connection.execute(created).scalar_one()
    else:
        connection.execute(update(studies).where(studies.c.id == study_id).values(**values))
    _save_conditions(connection, study_id, definition)
    _save_analyses(connection, study_id, definition, cleared)
    hide_cells(connection, study_id, definition)
    views.refresh(connection, study_id)
    return study_id


def _save_conditions(connection: Connection, study_id: int, definition: Definition) -> None:
    table = schema.conditions
    ids = schema.ids_by("key", table, connection, study_id)
    connection.execute(update(table).where(table.c.study_id == study_id).values(position=None))
    new, old = [], []
    for position, (condition, key) in enumerate(zip(definition.conditions, condition_keys(definition), strict=True)):
        levels = {column: shown(condition[column], kind) for column, kind in definition.columns.items()}
        row = {"position": position, "levels": json.dumps(levels, ensure_ascii=False)}
        if key in ids:
            old.append(row | {"known": ids[key]})
        else:
            new.append(row | {"study_id": study_id, "key": key})
    if old:
        connection.execute(update(table).where(table.c.id == bindparam("known")), old)
    if new:
        connection.execute(insert(table), new)


def _save_analyses(connection: Connection, study_id: int, definition: Definition, cleared: Collection[str]) -> None:
    table = schema.analyses
    ids = schema.ids_by("name", table, connection, study_id)
    _remove_analyses(connection, study_id, [ids.pop(name) for name in cleared if name in ids])
    connection.execute(update(table).where(table.c.study_id == study_id).values(position=None))
    for position, (name, methods) in enumerate(definition.methods_of.items()):
        if name in ids:
            connection.execute(update(table).where(table.c.id == ids[name]).values(position=position))
            continue
        created = insert(table).values(study_id=study_id, name=name, reports="{}", tags="{}", position=position)
        analysis_id = connection.execute(created.returning(table.c.id)).scalar_one()
        connection.execute(insert(schema.methods), [{"analysis_id": analysis_id, "name": m} for m in methods])


def hide_cells(connection: Connection, study_id: int, definition: Definition) -> None:
    """Hide the stored cells that their analysis's `where` leaves out, and show the others."""
    cells = schema.cells.c
    analysis_ids = schema.ids_by("name", schema.analyses, connection, study_id)
    own = cells.analysis_id.in_(analysis_ids.values())
    connection.execute(update(schema.cells).where(own, cells.is_hidden).values(is_hidden=False))
    condition_ids = connection.scalars(schema.shown_rows(schema.conditions, study_id, "id")).all()
    left_out = [
        {"condition": condition_id, "analysis": analysis_ids[name]}
        for condition_id, names in zip(condition_ids, definition.analyses_of, strict=True)
        for name in definition.analyses
        if name not in names
    ]
    if left_out:
        cell = cells.condition_id == bindparam("condition"), cells.analysis_id == bindparam("analysis")
        connection.execute(update(schema.cells).where(*cell).values(is_hidden=True), left_out)


def _remove_units(connection: Connection, conditions: Any, analysis_ids: list[int]) -> None:
    """The four large tables have no foreign keys, which would be checked at every row, so they are emptied here."""
    methods = select(schema.methods.c.id).where(schema.methods.c.analysis_id.in_(analysis_ids))
    strata = select(schema.strata.c.id).where(schema.strata.c.method_id.in_(methods))
    results = schema.results.c
    # The "+ 0" keeps the planner to one pass over each condition's rows.
    connection.execute(
        delete(schema.results).where(results.condition_id.in_(conditions), (results.stratum_id + 0).in_(strata))
    )
    for table in (schema.units, schema.failures, schema.warnings, schema.cells):
        own = table.c.condition_id.in_(conditions), table.c.analysis_id.in_(analysis_ids)
        connection.execute(delete(table).where(*own))


def _remove_analyses(connection: Connection, study_id: int, ids: list[int]) -> None:
    if ids:
        _remove_units(connection, select(schema.conditions.c.id).where(schema.conditions.c.study_id == study_id), ids)
        connection.execute(delete(schema.analyses).where(schema.analyses.c.id.in_(ids)))


def remove_cells(connection: Connection, cells: Iterable[Cell]) -> None:
    for cell in cells:
        _remove_units(connection, [cell.condition_id], [cell.analysis_id])


def remove(connection: Connection, study_id: int, name: str) -> None:
    views.drop(connection, name)
    _remove_analyses(connection, study_id, list(schema.ids_by("name", schema.analyses, connection, study_id).values()))
    connection.execute(delete(schema.studies).where(schema.studies.c.id == study_id))
