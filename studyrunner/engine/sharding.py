"""What a run must observe if it is one shard of an array job, whose other shards work in the same folder."""

import os
from pathlib import Path

from studyrunner.errors import UserError
from studyrunner.store.connection.address import Address, locate
from studyrunner.store.request import Request, Shard
from studyrunner.study.definition.load import Study
from studyrunner.study.provenance.recipe import matching_files

OWN_DATABASE = "Each shard needs a SQLite file of its own, which `studyrunner merge` then joins with the others."


def check(study: Study, request: Request, db: Address) -> None:
    """Refuse a request that the shards could not carry out side by side."""
    if request.target_mcse:
        raise UserError(
            "--target-mcse judges all of a condition's replications, and a shard sees only its own. Run the shards "
            "with --replications and merge them. Then give --target-mcse to a run on the merged database."
        )
    url = locate(db)
    if url.get_backend_name() != "sqlite" or not (db or os.environ.get("STUDYRUNNER_DB")):
        raise UserError(f"{OWN_DATABASE} Name it, as in --db part{Shard.parse(str(request.shard)).number}.db.")
    # The shards' databases are named alike, so a pattern that takes in the others takes in this one.
    path, folder = Path(str(url.database)), study.path.parent
    if path.is_relative_to(folder):
        name = path.relative_to(folder).as_posix()
        if matching_files({name: b""}, study.definition.files):
            raise UserError(
                f"The study file's `files` matches {name}, so each shard would take the others' databases for input. "
                "Narrow the pattern, or keep the databases outside the study's folder."
            )
