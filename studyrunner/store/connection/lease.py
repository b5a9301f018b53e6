"""One coordinator holds a study at a time, by a lock that the operating system or the server drops when it dies.

In case a coordinator loses its lock and lives on, each write also checks that its run is still the study's newest (see
`writing.writer`).
"""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import text

from studyrunner.errors import UserError
from studyrunner.store.connection.address import file_uri
from studyrunner.store.connection.database import Database, sqlite_code

PATIENCE = 2.0  # seconds for the lock of a process that has just died to be dropped
# The table's oid keeps apart the studies of different schemas in one database.
TABLE_OID = "CAST(CAST('studies' AS regclass) AS oid)"


@contextmanager
def hold(database: Database, study: str, advice: str = "") -> Iterator[None]:
    """Hold the study, or refuse if another process does. `advice` is added to the refusal."""
    refusal = UserError(
        f"The study {study} is already being run in {database.name}. Watch it with "
        f"`{database.command('status', study)}`, or stop that run first. {advice}".rstrip()
    )
    if database.path:
        with _locking(_lock_file(database.path, study), refusal):
            yield
        return

    def acquire() -> None:
        deadline = time.monotonic() + PATIENCE
        with database.connection.begin():
            # The server then notices a coordinator whose machine has gone, within about a minute.
            for setting in ("tcp_keepalives_idle = 30", "tcp_keepalives_interval = 10", "tcp_keepalives_count = 3"):
                database.connection.execute(text(f"SET {setting}"))
            attempt = text(f"SELECT pg_try_advisory_lock(CAST({TABLE_OID} AS integer), {_lock_number(study)})")
            while not database.connection.scalar(attempt):
                if time.monotonic() > deadline:
                    raise refusal
                time.sleep(0.05)

    acquire()
    database.on_reconnect.append(acquire)
    yield  # the lock ends with the connection


@contextmanager
def _locking(path: Path, refusal: UserError) -> Iterator[None]:
    """SQLite's own lock, on an empty file: it works wherever the database does."""
    while True:
        with closing(sqlite3.connect(path, isolation_level=None, timeout=PATIENCE)) as lock:
            opened = _inode(path)
            if _is_busy(lock, "PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE"):
                raise refusal
            if opened is None or _inode(path) != opened:
                continue  # the last holder removed the file as it left
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
            return


def _inode(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None


def is_held(database: Database, study: str) -> bool:
    if not database.path:
        query = f"""
            SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = pg_locks.database
            WHERE datname = current_database() AND locktype = 'advisory' AND granted
              AND classid = {TABLE_OID} AND objid = {_lock_number(study)}"""
        return bool(database.connection.scalar(text(query)))
    return is_locked(database.path, study)


def is_locked(database: Path, study: str) -> bool:
    """`is_held` for a SQLite file that is not open."""
    try:
        lock = sqlite3.connect(f"{file_uri(_lock_file(database, study))}?mode=ro", uri=True, timeout=0)
    except sqlite3.OperationalError:
        return False
    with closing(lock):
        return _is_busy(lock, "PRAGMA schema_version")


def _lock_file(database: Path, study: str) -> Path:
    return database.with_name(f"{database.name}-{study}.lock")


def _is_busy(lock: sqlite3.Connection, script: str) -> bool:
    try:
        lock.executescript(script)
    except sqlite3.OperationalError as error:
        if sqlite_code(error) != sqlite3.SQLITE_BUSY:
            raise
        return True
    return False


def _lock_number(study: str) -> int:
    return zlib.crc32(study.encode()) >> 1
