"""A private copy of a SQLite database that may be in use, or may have been left by a killed run.

Opening such a file in the usual way would recover it, and upgrade its schema. That is done to the copy instead.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from studyrunner.errors import OutageError, UserError
from studyrunner.store.connection import migrate
from studyrunner.store.connection.address import READER_PATIENCE, file_uri, is_closed_wal, with_journals
from studyrunner.store.connection.database import Database, connect, sqlite_code

DAMAGED = "{} is damaged, as when a copy is cut short. Copy it again, or delete it and run that shard again."


@contextmanager
def snapshot(path: Path, copy: Path) -> Iterator[Database]:
    """The database at `path` as of one commit, at the newest schema, in the temporary file `copy`."""
    try:
        while not (_back_up(path, copy) or _copy_files(path, copy)):
            _remove(copy)
        _check(path, copy)
        with connect(copy, write=True, standing_for=str(path)) as database:
            yield database
    except migrate.NotOursError:
        raise UserError(f"{path} is not a studyrunner database. Leave it out of the merge.") from None
    finally:
        _remove(copy)


def _check(path: Path, copy: Path) -> None:
    """Damage would otherwise show only while rows are moved, where it could not be told from the target's."""
    try:
        with closing(sqlite3.connect(copy)) as connection:
            is_sound = connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    except sqlite3.DatabaseError as error:
        is_sound = sqlite_code(error) != sqlite3.SQLITE_CORRUPT  # any other error comes again, and is then explained
    if not is_sound:
        raise UserError(DAMAGED.format(path))


def _remove(copy: Path) -> None:
    for file in with_journals(copy):
        file.unlink(missing_ok=True)


def _back_up(path: Path, copy: Path) -> bool:
    """Copy under SQLite's own lock, which a running shard heeds. False if the file cannot be read without writing."""
    if is_closed_wal(path):  # a reader would leave a new log beside it
        return False
    try:
        with closing(sqlite3.connect(f"{file_uri(path)}?mode=ro", uri=True, timeout=READER_PATIENCE)) as source:
            source.executescript("BEGIN; SELECT count(*) FROM sqlite_master")
            with closing(sqlite3.connect(copy)) as target:
                target.execute("PRAGMA synchronous = OFF")
                source.backup(target)
    except sqlite3.Error as error:
        if sqlite_code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):  # as with a hot journal
            return False
        if sqlite_code(error) == sqlite3.SQLITE_NOTADB:
            raise migrate.not_ours(str(path)) from None
        if sqlite_code(error) == sqlite3.SQLITE_CORRUPT:
            raise UserError(DAMAGED.format(path)) from None
        raise OutageError(f"The database {path} cannot be copied to {copy.parent}: {error}.") from None
    return True


def _copy_files(path: Path, copy: Path) -> bool:
    """Copy a database that nobody has open, with any journal. False if somebody has begun to use it meanwhile."""

    def states() -> list[tuple[int, int] | None]:
        found = (file.stat() if file.exists() else None for file in with_journals(path))
        return [status and (status.st_size, status.st_mtime_ns) for status in found]

    try:
        before = states()
        for file, copied, state in zip(with_journals(path), with_journals(copy), before, strict=True):
            if state:
                shutil.copyfile(file, copied)
        return states() == before
    except OSError as error:
        if isinstance(error, FileNotFoundError) and path.exists():  # the journal has gone
            return False
        raise OutageError(f"The database {path} cannot be copied to {copy.parent}: {error.strerror}.") from None
