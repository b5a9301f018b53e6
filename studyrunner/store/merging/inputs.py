"""Finding the files that a merge is given."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from studyrunner.errors import UserError
from studyrunner.store.connection.address import display, locate


def input_files(inputs: Sequence[str | os.PathLike[str]], target: Path | None) -> list[Path]:
    """Each file once. Patterns are expanded here, since neither Python nor a Windows shell does it."""
    found: dict[tuple[int, int], Path] = {}
    for given in inputs:
        if (url := locate(given or ".")).get_backend_name() != "sqlite":
            raise UserError(f"{display(url)} is not a SQLite file. Postgres can only be the target, named by --db.")
        path = Path(str(url.database))
        matches = [path] if path.exists() else sorted(glob.glob(os.path.expanduser(given)))
        if not matches or not all(map(os.path.isfile, matches)):
            raise UserError(f"There is no file {given}. Name the shards' databases, as in part*.db.")
        for match in map(Path, matches):
            if target and target.exists() and target.samefile(match):
                raise UserError(
                    f"{match} is both an input and the target, and an input is never changed. Leave it out of the "
                    "inputs, which keeps what it holds, or name another target with --db."
                )
            found.setdefault((match.stat().st_dev, match.stat().st_ino), match.resolve())
    if not found:
        raise UserError("There is nothing to merge. Name the shards' databases, as in part*.db.")
    return list(found.values())
