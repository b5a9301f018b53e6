"""Adding one study of one database to another database, within the latter's transaction."""

import json
import sqlite3
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from sqlalchemy import Connection, delete, insert, select, update

from studyrunner.errors import UserError
from studyrunner.store import schema
from studyrunner.store.connection.database import Database
from studyrunner.store.merging import ids, recipes, units
from studyrunner.store.queries.reading import StoredStudy, study_names
from studyrunner.store.request import Request
from studyrunner.store.writing import catalogue, provenance

Check = Callable[[recipes.Union], None]  # refuses a union


@dataclass(frozen=True)
class Absorbed:
    added: int  # units
    superseded: set[str]  # see `recipes.Union`
    lost_measures: set[str]  # own measures that the target had, and that the study file which replaces its own lacks


def last_run(study: StoredStudy) -> tuple[str, Request]:
    """When the study's latest run began, in this database or in one that it was merged from, and what it asked for."""
    runs = schema.runs.c
    query = select(runs.started, runs.request).where(runs.study_id == study.id, runs.state != ids.MERGED)
    found = [(started, Request(**json.loads(text))) for started, text in study.execute(query.order_by(runs.id.desc()))]
    return max(found, key=_recency, default=("", study.request))


def _recency(run: tuple[str, Request]) -> tuple[str, int]:
    """Older databases have whole seconds. Of two runs at one time, the one that asks for more counts as the later."""
    return run[0], run[1].replications or 0


def _leads(source: StoredStudy, held: StoredStudy) -> bool:
    """Whether the source has the later study file: one that replaced the other's in its runs, or else that ran last."""

    def has_replaced(study: StoredStudy, other: StoredStudy) -> bool:
        runs = schema.runs.c
        query = select(runs.id).where(runs.study_id == study.id, runs.source == other.source).limit(1)
        return study.source != other.source and study.execute(query).first() is not None

    if (is_later := has_replaced(source, held)) != has_replaced(held, source):
        return is_later
    return _recency(last_run(source)) > _recency(last_run(held))


def absorb(
    target: Database, renumberer: sqlite3.Connection, source: StoredStudy, called: tuple[str, str], check: Check
) -> Absorbed:
    """Add what the target lacks. The database with the later study file gives the study its definition and request.

    `called` has the names of the source and of the target, for messages.
    """
    connection = target.connection
    held = StoredStudy(target, source.name) if source.name in study_names(target) else None
    leads = not held or _leads(source, held)
    newer, older = (held, source) if held and not leads else (source, held)
    union = recipes.unite(newer, older, called if leads else called[::-1])
    check(union)

    lost_measures = set(held.definition.measures if held else ()) - set(newer.definition.measures)
    study_id = _save_study(connection, newer, held)
    names = _analyses_with_units(source.database.connection, source.id)
    if leads:
        _remove_analyses_without_results(connection, source.name, study_id, union.superseded)
    names = names | source.analysis_ids.keys() if leads else names - union.superseded
    try:
        numbers = ids.carry_over(connection, study_id, source, names, leads)
    except UserError as error:
        raise UserError(f"The columns of {source.database.name} do not fit the others'. {error}") from None
    added = units.copy_units(target, renumberer, numbers)
    _save_provenance(connection, study_id, union)
    catalogue.hide_cells(connection, study_id, newer.definition)
    return Absorbed(added, union.superseded, lost_measures)


def _save_study(connection: Connection, newer: StoredStudy, held: StoredStudy | None) -> int:
    studies = schema.studies
    row = newer.execute(select(studies).where(studies.c.id == newer.id)).mappings().one()
    values = {name: value for name, value in row.items() if name not in ("id", "views")}
    request = replace(newer.request, shard=None)
    if held and not request.target_mcse and last_run(newer)[1].shard:  # a shard cannot ask for a target, nor drop one
        request = replace(request, target_mcse=held.request.target_mcse, max_replications=held.request.max_replications)
    values["request"] = json.dumps(asdict(request))
    if held:
        connection.execute(update(studies).where(studies.c.id == held.id).values(values))
        return held.id
    return connection.execute(insert(studies).values(views="", **values).returning(studies.c.id)).scalar_one()


def _analyses_with_units(connection: Connection, study_id: int) -> set[str]:
    analyses = schema.analyses.c
    has_cell = select(schema.cells).where(schema.cells.c.analysis_id == analyses.id).exists()
    return set(connection.scalars(select(analyses.name).where(analyses.study_id == study_id, has_cell)))


def _remove_analyses_without_results(connection: Connection, study: str, study_id: int, superseded: set[str]) -> None:
    """Those that are superseded or have no units. Their methods and columns need not be the newer study's."""
    if superseded:
        cells = provenance.read(connection, study).cells
        catalogue.remove_cells(connection, [cell for key, cell in cells.items() if key.analysis in superseded])
    analyses, kept = schema.analyses.c, _analyses_with_units(connection, study_id) - superseded
    connection.execute(delete(schema.analyses).where(analyses.study_id == study_id, analyses.name.not_in(kept)))


def _save_provenance(connection: Connection, study_id: int, union: recipes.Union) -> None:
    """Replace the study's files, recipes and cells. An analysis's current recipe is stored last, as its newest."""
    conditions = schema.ids_by("key", schema.conditions, connection, study_id)
    analyses = schema.ids_by("name", schema.analyses, connection, study_id)
    for table in (schema.cells, schema.recipes):
        connection.execute(delete(table).where(table.c.analysis_id.in_(analyses.values())))
    connection.execute(delete(schema.files).where(schema.files.c.study_id == study_id))
    provenance.add(connection, study_id, provenance.Entries(files=union.files))

    current = {name: json.dumps(asdict(recipe)) for name, recipe in union.current.items()}
    followed = {
        key: (
            key.analysis,
            current[key.analysis] if own is union.current.get(key.analysis) else json.dumps(asdict(own)),
        )
        for key, own in union.recipes.items()
    }
    recipe_ids = {}
    for name, recipe in (*sorted(set(followed.values()) - current.items()), *current.items()):
        created = insert(schema.recipes).values(analysis_id=analyses[name], recipe=recipe)
        recipe_ids[name, recipe] = connection.execute(created.returning(schema.recipes.c.id)).scalar_one()
    cells = [
        {
            "condition_id": conditions[key.condition],
            "analysis_id": analyses[key.analysis],
            "recipe_id": recipe_ids[followed[key]],
            "reads": json.dumps(reads),
        }
        for key, reads in union.reads.items()
    ]
    if cells:
        connection.execute(insert(schema.cells), cells)
