"""Recording what stored results were computed from.

A *recipe* names the seed, settings, code and files that an analysis used. A *cell* is one analysis of one condition,
and all its units have the same recipe.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, text, update

from studyrunner.store import schema
from studyrunner.study.definition.code import Files
from studyrunner.study.provenance.recipe import Recipe

CELLS = """
    SELECT c.key, a.name, condition_id, analysis_id, recipe_id, reads,
      (SELECT count(*) FROM units u WHERE u.condition_id = c.id AND u.analysis_id = a.id) AS units,
      (SELECT count(*) FROM failures f WHERE f.condition_id = c.id AND f.analysis_id = a.id) AS failed,
      (SELECT max(replication) FROM units u WHERE u.condition_id = c.id AND u.analysis_id = a.id) AS highest
    FROM cells JOIN conditions c ON c.id = condition_id JOIN analyses a ON a.id = analysis_id
    WHERE c.study_id = :study ORDER BY condition_id, analysis_id"""
PUT_CELL = """
    INSERT INTO cells (condition_id, analysis_id, recipe_id, reads) VALUES (:condition, :analysis, :recipe, :reads)
    ON CONFLICT (condition_id, analysis_id) DO UPDATE SET recipe_id = excluded.recipe_id, reads = excluded.reads"""

Reads = dict[str, int]  # each source that a cell's units opened, with a replication that did


class Key(NamedTuple):
    condition: str  # its key
    analysis: str


@dataclass(frozen=True)
class Cell:
    condition_id: int
    analysis_id: int
    recipe_id: int
    reads: Reads
    units: int
    failed: int
    highest: int  # replication

    @property
    def has_results(self) -> bool:
        return self.units > self.failed


@dataclass(frozen=True)
class Record:
    """A study's cells and their recipes. Those that have left the study file are included."""

    cells: dict[Key, Cell] = field(default_factory=dict)
    recipes: dict[int, Recipe] = field(default_factory=dict)
    scratch: frozenset[str] = frozenset()  # of all its recipes, whether or not a cell follows them


@dataclass(frozen=True)
class Entries:
    """What is to be recorded: today's recipes by analysis, the cells that follow them, and files."""

    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    cells: Mapping[Key, Reads] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
    scratch: Collection[str] = ()  # files that have turned out to be the study's own output


def read(connection: Connection, study: str) -> Record:
    study_id = connection.scalar(select(schema.studies.c.id).where(schema.studies.c.name == study))
    cells = {
        Key(key, name): Cell(condition, analysis, recipe, json.loads(reads), units, failed, highest or 0)
        for key, name, condition, analysis, recipe, reads, units, failed, highest in connection.execute(
            text(CELLS), {"study": study_id or 0}
        )
    }
    own = select(schema.analyses.c.id).where(schema.analyses.c.study_id == (study_id or 0))
    query = select(schema.recipes).where(schema.recipes.c.analysis_id.in_(own))
    recipes = {row.id: Recipe(**json.loads(row.recipe)) for row in connection.execute(query)}
    scratch = frozenset(name for recipe in recipes.values() for name in recipe.scratch)
    return Record(cells, {cell.recipe_id: recipes[cell.recipe_id] for cell in cells.values()}, scratch)


def start(connection: Connection, study_id: int, entries: Entries) -> None:
    """Give each analysis a new recipe and the study new files, and drop the recipes that no cell follows."""
    recipes = schema.recipes.c
    ids = schema.ids_by("name", schema.analyses, connection, study_id)
    rows = [{"analysis_id": ids[name], "recipe": "{}"} for name in entries.recipes]
    connection.execute(insert(schema.recipes), rows)
    connection.execute(delete(schema.files).where(schema.files.c.study_id == study_id))
    add(connection, study_id, entries)
    own = recipes.analysis_id.in_(ids.values())
    is_followed = select(schema.cells).where(schema.cells.c.recipe_id == recipes.id).exists()
    newest = [_newest(connection, ids[name]) for name in entries.recipes]
    connection.execute(delete(schema.recipes).where(own, ~is_followed, recipes.id.not_in(newest)))


def add(connection: Connection, study_id: int, entries: Entries) -> None:
    """Bring the newest recipes up to date, and put the cells under them."""
    files, conditions = schema.files, schema.conditions.c
    if entries.scratch:
        connection.execute(delete(files).where(files.c.study_id == study_id, files.c.path.in_(entries.scratch)))
    for path, content in entries.files.items():
        connection.execute(insert(files).values(study_id=study_id, path=path, content=content))
    if not entries.recipes and not entries.cells:
        return
    ids = schema.ids_by("name", schema.analyses, connection, study_id)
    newest = {name: _newest(connection, ids[name]) for name in {*entries.recipes, *(k.analysis for k in entries.cells)}}
    for name, recipe in entries.recipes.items():
        changed = update(schema.recipes).where(schema.recipes.c.id == newest[name])
        connection.execute(changed.values(recipe=json.dumps(asdict(recipe))))
    query = select(conditions.key, conditions.id).where(conditions.study_id == study_id)
    if len(keys := {key.condition for key in entries.cells}) < 500:
        query = query.where(conditions.key.in_(keys))
    condition_ids: dict[str, int] = {row.key: row.id for row in connection.execute(query)}
    rows: list[dict[str, Any]] = [
        {"condition": condition_ids[key], "analysis": ids[name], "recipe": newest[name], "reads": json.dumps(reads)}
        for (key, name), reads in entries.cells.items()
    ]
    if rows:
        connection.execute(text(PUT_CELL), rows)


def _newest(connection: Connection, analysis_id: int) -> int:
    recipes = schema.recipes.c
    return connection.execute(select(func.max(recipes.id)).where(recipes.analysis_id == analysis_id)).scalar_one()
