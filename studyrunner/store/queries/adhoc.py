"""A user's own query, which can read but not write."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from studyrunner.errors import UserError
from studyrunner.store.connection.address import Address
from studyrunner.store.connection.database import Database, connect, sqlite_code

READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
DESCRIBING = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "integrity_check", "quick_check")


def _authorise(action: int, name: str | None, *_: Any) -> int:
    """The connection refuses writes already. This refuses the ways round that: PRAGMA, ATTACH and VACUUM INTO."""
    allowed = action in READING or (action == sqlite3.SQLITE_PRAGMA and name in DESCRIBING)
    # A table-valued function, such as json_each, asks to update the schema as it declares its columns.
    declaring = action == sqlite3.SQLITE_UPDATE and name == "sqlite_master"
    return sqlite3.SQLITE_OK if allowed or declaring else sqlite3.SQLITE_DENY


def _plain(number: Decimal) -> int | float:
    """Postgres gives sums and averages as decimals, where SQLite gives integers and floats."""
    return int(number) if str(number).lstrip("-").isdigit() else float(number)


def _plain_row(row: tuple[Any, ...]) -> tuple[Any, ...]:
    if Decimal not in map(type, row):
        return row
    return tuple(_plain(value) if isinstance(value, Decimal) else value for value in row)


@contextmanager
def query(sql: str, db: Address = None) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """The columns and rows of one SELECT statement."""
    with connect(db) as database:
        try:
            if database.path:
                database.driver.set_authorizer(_authorise)
                cursor = database.driver.cursor()
            else:
                # A cursor on the server takes one statement, and only a query, so that none can end the transaction.
                database.driver.read_only = True
                database.driver.execute("SET LOCAL jit = off")  # compiling a summary takes longer than running it
                cursor = database.driver.cursor(name="query")
                cursor.itersize = 10_000
            try:
                cursor.execute(sql)
                if not cursor.description:
                    raise UserError("The query is empty. Give one SELECT statement.")
                columns = [column[0] for column in cursor.description]
                yield columns, iter(cursor) if database.path else map(_plain_row, cursor)
            finally:
                cursor.close()
        except database.errors as error:
            if sqlite_code(error) == sqlite3.SQLITE_INTERRUPT:
                raise
            raise UserError(
                f"The query failed: {database.cause(error)}. `sql` is read-only, and runs one SELECT."
                + _view_names(database)
            ) from None


def _view_names(database: Database) -> str:
    """A sentence that names the first few studies' views, for an error message."""
    if database.path:
        database.driver.set_authorizer(None)
    else:
        database.driver.rollback()  # Postgres takes no more in a transaction that has failed
    names = [row[0] for row in database.driver.execute("SELECT name FROM studies ORDER BY name LIMIT 5")]
    return " The views are " + ", ".join(f"{name}_results, {name}_summary" for name in names) + "." if names else ""
