"""An open database of either kind: one connection, its transactions, and its errors in the user's words."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Executable
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from studyrunner.errors import OutageError, Tell, UserError
from studyrunner.store.connection import migrate
from studyrunner.store.connection.address import (
    Address,
    command,
    display,
    is_on_local_disk,
    locate,
    postgres_engine,
    sqlite_engine,
)

T = TypeVar("T")

RECONNECT_SECONDS = 300
# Postgres's codes for a missing privilege, a read-only session, and a search path with no schema that may be used.
NOT_PERMITTED = ("42501", "25006", "3F000")


class Database:
    """One connection to SQLite, when `path` is the file's, or to Postgres, when `path` is None."""

    def __init__(self, url: URL, write: bool, tell: Tell) -> None:
        self.url, self.name, self.tell = url, display(url), tell
        self.path = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None
        self.engine = sqlite_engine(self.path, write) if self.path else postgres_engine(url)
        self.errors: tuple[type[Exception], ...] = (DBAPIError, self.engine.dialect.loaded_dbapi.Error)
        self.on_reconnect: list[Callable[[], None]] = []
        try:
            self.connection = self.engine.connect()
        except self.errors as error:
            cure = "that its folder exists and can be written" if self.path else "the URL, and that the server is up"
            raise UserError(f"The database {self.name} cannot be opened: {self.cause(error)}. Check {cure}.") from None

    @property
    def driver(self) -> Any:
        """The connection of sqlite3 or psycopg."""
        return self.connection.connection.driver_connection

    def command(self, *words: object) -> str:
        """A command for the user to type, on this database."""
        return command(self.url, *words)

    def cause(self, error: Exception) -> str:
        """The database's own words for an error, with no password in them."""
        error = getattr(error, "orig", error)
        primary = getattr(getattr(error, "diag", None), "message_primary", None)  # without a quotation of our SQL
        text = " ".join(str(primary or error).split()).rstrip(".")
        return text.replace(f":{self.url.password}@", ":***@") if self.url.password else text

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._transact(work, writing=False)

    def write(self, work: Callable[[Connection], T]) -> T:
        """Commit all of `work` or none. It is run again after a wait for SQLite's lock or for Postgres to return."""
        return self._transact(work, writing=True)

    def _transact(self, work: Callable[[Connection], T], writing: bool) -> T:
        def attempt() -> T:
            self.connection.info["writing"] = writing
            try:
                with self.connection.begin():
                    return work(self.connection)
            finally:
                if self.path and not self.connection.invalidated:
                    self.driver.rollback()  # a COMMIT that met a reader leaves SQLite's transaction open

        return self._retrying(attempt)

    def _retrying(self, attempt: Callable[[], T]) -> T:
        waits = 0
        while True:
            driver = self.driver
            try:
                return attempt()
            except self.errors as error:
                if not self.path and driver.closed:
                    self._reconnect()
                elif sqlite_code(error) != sqlite3.SQLITE_BUSY:
                    raise
                elif (waits := waits + 1) == 10:
                    self.tell(f"Waiting for another program to finish with {self.name}.")
                else:
                    time.sleep(0.05)

    def _reconnect(self) -> None:
        self.tell(f"The connection to {self.name} was lost. Trying again for up to {RECONNECT_SECONDS} seconds.")
        deadline = time.monotonic() + RECONNECT_SECONDS
        # The server may still count our old session as holding the study.
        transient: tuple[type[Exception], ...] = (UserError, *self.errors)
        while True:
            self.close()
            try:
                self.connection = self.engine.connect()
                for restore in self.on_reconnect:
                    restore()
                return
            except transient:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.25)

    def choose_journal(self) -> None:
        """Have SQLite use its write-ahead log where that is safe, which is on a local disk."""
        if self.path:
            mode, synchronous = ("WAL", "NORMAL") if is_on_local_disk(self.path) else ("DELETE", "FULL")
            self._set_pragmas(page_size=16384, journal_mode=mode, synchronous=synchronous, cache_size=-8000)

    def drop_journal(self) -> None:
        """For a temporary SQLite file, which is thrown away after any error, and so need not survive one."""
        self._set_pragmas(page_size=16384, journal_mode="OFF", synchronous="OFF", cache_size=-256_000)

    def upgrade(self) -> None:
        # SQLite alters a table by copying and dropping it, and with foreign keys on, the drop would empty its children.
        self._set_pragmas(foreign_keys="OFF")
        self.write(lambda connection: migrate.upgrade(connection, self.name))
        self._set_pragmas(foreign_keys="ON")

    def _set_pragmas(self, **settings: object) -> None:
        for name, value in settings.items() if self.path else ():
            self._retrying(partial(self.driver.execute, f"PRAGMA {name} = {value}")).fetchall()

    def expect_many_rows(self) -> None:
        """A study's tables grow faster than Postgres's statistics on them, and it would plan for a few rows."""
        if not self.path:
            self.connection.exec_driver_sql(
                "SET LOCAL enable_nestloop = off; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"
            )

    def stream(self, query: Executable) -> Iterator[Sequence[Any]]:
        """A query's rows, few of which are held at a time."""
        with self.connection.execute(query if self.path else query.execution_options(yield_per=5_000)) as result:
            rows: Any = result.cursor if self.path else result  # on SQLite, SQLAlchemy's rows would double the time
            yield from rows

    def close(self) -> None:
        with suppress(SQLAlchemyError, *self.errors):
            # Dropping the connection undoes an open transaction, even where Ctrl-C has left a statement half sent.
            self.connection.invalidate()
        with suppress(SQLAlchemyError, *self.errors):
            self.connection.close()


def sqlite_code(error: Exception) -> int:
    return getattr(getattr(error, "orig", error), "sqlite_errorcode", 0) & 0xFF


def _missing_permission(error: Exception) -> str | None:
    """The cure for an error that trying again cannot mend."""
    if sqlite_code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
        return "Get permission to write the file and its folder, or work on a copy of it."
    if getattr(getattr(error, "orig", error), "sqlstate", None) in NOT_PERMITTED:
        return (
            "Ask its owner for the privilege. Reading takes USAGE on the schema and SELECT on its tables, and running "
            "takes all privileges on the schema, its tables and its sequences. Only the owner's role, or a member of "
            "it, can delete a study or upgrade the database for a new version of studyrunner."
        )
    return None


@contextmanager
def connect(
    address: Address = None, *, write: bool = False, tell: Tell = lambda _: None, standing_for: str | None = None
) -> Iterator[Database]:
    """Open a database at the newest schema. Only a writer creates one, and a reader sees one unchanging state of it.

    With `standing_for`, it is a temporary SQLite file that no other process uses, and messages give it that name.
    """
    url = locate(address)
    if not write and url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        raise NoDatabaseError(url)
    database = Database(url, write, tell)
    database.name = standing_for or database.name
    try:
        revision = database.read(lambda connection: migrate.revision(connection, database.name))
        if write:
            if standing_for:
                database.drop_journal()
            else:
                database.choose_journal()
            if revision != migrate.revisions()[-1]:
                database.upgrade()
        elif revision is None:
            raise NoDatabaseError(url)
        else:
            if revision != migrate.revisions()[-1]:
                with connect(address, write=True):  # which upgrades it
                    pass
            if not database.path:
                database.connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        yield database
    except database.errors as error:
        if sqlite_code(error) == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        if sqlite_code(error) == sqlite3.SQLITE_NOTADB:
            raise migrate.not_ours(database.name) from None
        if cure := _missing_permission(error):
            raise UserError(f"The database {database.name} refused: {database.cause(error)}. {cure}") from None
        raise OutageError(f"The database {database.name} failed: {database.cause(error)}.") from None
    finally:
        database.close()


class NoDatabaseError(UserError):
    def __init__(self, url: URL) -> None:
        super().__init__(f"There are no studies in {display(url)}. Run one, or name another database with --db.")
