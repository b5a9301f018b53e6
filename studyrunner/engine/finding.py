"""Which study a name stands for, and where its file now is."""

import os
from pathlib import Path, PurePath

from sqlalchemy import select

from studyrunner.errors import Tell, UserError
from studyrunner.folders import bundled_studies
from studyrunner.store import schema
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import Database, NoDatabaseError, connect
from studyrunner.store.queries.progress import all_progress
from studyrunner.store.queries.reading import StoredStudy, study_names
from studyrunner.study.definition.columns import suggest
from studyrunner.study.definition.load import Study, load, read_toml


def find(study: str | os.PathLike[str], db: Address, tell: Tell) -> Study:
    """A study file, or else the registered or bundled study of that name, or else NAME.toml."""
    name, path = str(study), Path(study)
    if path.is_file() or path.suffix == ".toml":
        return load(path)
    try:
        with connect(db) as database:
            if name in (registered := study_names(database)):
                found = current(StoredStudy(database, name), tell)
                if found.is_stored and name in bundled_studies():
                    raise UserError(
                        f"{name} names a bundled study, and also one in {database.name} that came from {found.path}. "
                        f"For the bundled one, name another database with --db. For the stored one, whose code is in "
                        f"the database, use `{database.command('resume', name)}`."
                    )
                return found
    except NoDatabaseError:
        registered = []
    if (path := bundled_studies().get(name, Path(f"{name}.toml"))).is_file():
        tell(f"Reading {path.resolve()}.")
        return load(path)
    cure = suggest(name, [*registered, *bundled_studies()])
    raise UserError(f"{name} is neither a study file nor a registered or bundled study. {cure}")


def name_to_resume(database: Database) -> str:
    """The one unfinished study, or else the last that ran."""
    if not (studies := all_progress(database)):
        raise NoDatabaseError(database.url)
    unfinished = [study for study in studies if study.state in ("interrupted", "stopped", "registered")]
    begun = [study for study in unfinished if study.state != "registered"] or unfinished
    if len(begun) > 1:
        raise UserError(f"Several studies are unfinished. Name one: {', '.join(study.name for study in begun)}.")
    return max(begun or studies, key=lambda study: study.updated or "").name


def current(stored: StoredStudy, tell: Tell) -> Study:
    """A registered study as its file now has it, or, where that file is gone, from the database's copy."""
    path, bundled = Path(stored.path), bundled_studies().get(stored.name)
    # A bundled study is this installation's, wherever the one that registered it lay.
    installed = [bundled] if bundled and path.parts[-3:] == ("studyrunner", *bundled.parts[-2:]) else []
    for candidate in (*installed, *_beside_database(stored), path):
        if candidate.is_file() and read_toml(candidate)[1].get("name") == stored.name:
            study = load(candidate)
            is_other = bundled and study.path != bundled.resolve()
            tell(f"Reading {study.path}{', not the bundled study of that name' if is_other else ''}.")
            return study
    if bundled and read_toml(bundled)[0] == stored.source:
        tell(f"Reading {bundled}.")
        return load(bundled)
    return Study(stored.definition, path, stored.source, stored.files(), stored.published, is_stored=True)


def _beside_database(stored: StoredStudy) -> list[Path]:
    """Where the study file is if it has been copied or moved together with a SQLite database."""
    if not stored.database.path:
        return []
    folder, studies = stored.database.path.resolve().parent, schema.studies.c
    if relative := stored.database.connection.scalar(select(studies.relative_path).where(studies.id == stored.id)):
        return [folder / relative]
    # Version 0.2.0 stored only the full path, of which some end may lie beside the database.
    parts = PurePath(stored.path).parts
    ends = [Path(*parts[start:]) for start in range(1, len(parts))]
    return [] if Path(stored.path).is_relative_to(folder) else [folder / end for end in ends]
