"""Copying the units that a database lacks, with their results, failures and warnings, from a SQLite file.

SQLite itself renumbers the rows, several times as fast as they could pass through Python. The source is attached, under
the name `part`, to a *renumberer*: the target's own connection if that is SQLite's, and otherwise a temporary database.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np
from sqlalchemy import TableClause, bindparam, delete, select

from studyrunner.store import schema
from studyrunner.store.connection.address import file_uri
from studyrunner.store.connection.database import Database
from studyrunner.store.merging.ids import Ids
from studyrunner.store.writing import bulk

# The tables that hold only numbers, and how many of their columns, from the first, are integers.
INTEGER_COLUMNS = {"units": len(schema.UNIT) + 1, "results": len(schema.RESULT_KEY)}
CHUNK_ROWS = 2_000  # so few that the server stores one chunk while the next is read
UNIT = ", ".join(schema.UNIT)
UNIT_COLUMNS = ", ".join(f"{name} INTEGER" for name in schema.UNIT)  # without a type, SQLite would not use their index
# CROSS JOIN makes SQLite read the large table once, in its own order.
RENUMBERED = """
    CROSS JOIN new_conditions c ON c.old = p.condition_id CROSS JOIN new_analyses a ON a.old = p.analysis_id"""
# A unit that both hold stays as it is, unless it had failed and the source has a success, or a later failure of another
# cause.
IN_BOTH = f"""
    INSERT INTO in_both
    SELECT p.condition_id, p.analysis_id, p.replication, EXISTS (
      SELECT 1 FROM main.failures f WHERE ({UNIT}) = (c.new, a.new, p.replication) AND NOT EXISTS (
        SELECT 1 FROM part.failures
        WHERE ({UNIT}) = (p.condition_id, p.analysis_id, p.replication) AND (
          (category, cause) = (f.category, f.cause) OR
          (SELECT started FROM part.runs WHERE id = p.run_id) <= (SELECT started FROM main.runs WHERE id = held.run_id)
        )
      )
    )
    FROM part.units p {RENUMBERED} CROSS JOIN main.units held
    ON (held.condition_id, held.analysis_id, held.replication) = (c.new, a.new, p.replication)"""
IS_NEW = f"NOT EXISTS (SELECT 1 FROM in_both WHERE ({UNIT}) = (p.condition_id, {{}}, p.replication) AND NOT replaces)"


@contextmanager
def attached(target: Database, source: Path) -> Iterator[sqlite3.Connection]:
    """The renumberer for a source that nothing writes to. This must enclose the target's transaction."""
    attach = "ATTACH ? AS part", [f"{file_uri(source)}?immutable=1"]
    if target.path:
        target.driver.execute(*attach)
        yield target.driver
        target.driver.execute("DETACH part")
    else:
        with closing(sqlite3.connect("", uri=True, isolation_level=None)) as temporary:
            temporary.execute(*attach)
            yield temporary


def copy_units(target: Database, renumberer: sqlite3.Connection, ids: Ids) -> int:
    """Within the target's transaction. Returns the number of units that are new or replace a failure."""
    _load_ids(renumberer, ids)
    if not target.path:
        _load_marks(renumberer, target, list(ids.analyses.values()))
    _create(renumberer, "temp.in_both", f"({UNIT_COLUMNS}, replaces, PRIMARY KEY ({UNIT})) WITHOUT ROWID")
    overlaps = renumberer.execute(IN_BOTH).rowcount > 0
    replaced = renumberer.execute(f"SELECT c.new, a.new, p.replication FROM in_both p {RENUMBERED} WHERE replaces")
    if keys := [dict(zip(schema.UNIT, unit, strict=True)) for unit in replaced]:
        for table in (schema.units, schema.failures, schema.warnings):
            is_unit = (table.c[name] == bindparam(name) for name in schema.UNIT)
            target.connection.execute(delete(table).where(*is_unit), keys)

    def copy(table: TableClause, expressions: dict[str, str], joins: str, analysis: str) -> int:
        query = f"SELECT {', '.join(expressions.values())} FROM part.{table.name} p {joins}"
        query += f" WHERE {IS_NEW.format(analysis)}" if overlaps else ""
        return _insert(target, renumberer, table.name, list(expressions), query)

    def copy_by_unit(table: TableClause) -> int:
        renumbered = {"condition_id": "c.new", "analysis_id": "a.new", "run_id": _lookup("runs", "run_id")}
        expressions = {column.name: renumbered.get(column.name, f"p.{column.name}") for column in table.c}
        return copy(table, expressions, RENUMBERED, "p.analysis_id")

    if added := copy_by_unit(schema.units):
        copy_by_unit(schema.failures)
        copy_by_unit(schema.warnings)
        key = dict(zip(schema.RESULT_KEY, ("c.new", "p.replication", "s.new", "t.new"), strict=True))
        values = {new: _lookup("labels", old) if old in ids.texts else f"p.{old}" for old, new in ids.columns.items()}
        joins = """CROSS JOIN new_conditions c ON c.old = p.condition_id CROSS JOIN new_strata s ON s.old = p.stratum_id
            CROSS JOIN new_labels t ON t.old = p.target_id"""
        copy(schema.results, key | values, joins, "(SELECT new FROM new_owners WHERE old = p.stratum_id)")
    return added


def _lookup(kind: str, column: str) -> str:
    return f"(SELECT new FROM new_{kind} WHERE old = p.{column})"


def _create(renumberer: sqlite3.Connection, table: str, definition: str) -> None:
    renumberer.execute(f"CREATE TABLE IF NOT EXISTS {table} {definition}")
    renumberer.execute(f"DELETE FROM {table}")


def _load_ids(renumberer: sqlite3.Connection, ids: Ids) -> None:
    kinds = {kind: getattr(ids, kind) for kind in ("conditions", "analyses", "strata", "labels", "runs")}
    for kind, numbers in (kinds | {"owners": ids.analysis_of}).items():
        _create(renumberer, f"temp.new_{kind}", "(old INTEGER PRIMARY KEY, new INTEGER)")
        renumberer.executemany(f"INSERT INTO new_{kind} VALUES (?, ?)", numbers.items())


def _load_marks(renumberer: sqlite3.Connection, target: Database, analyses: list[int]) -> None:
    """Give the temporary database what IN_BOTH reads of a Postgres target."""
    for table, key, others in (
        (schema.units, schema.UNIT, ["run_id"]),
        (schema.failures, schema.UNIT, ["category", "cause"]),
        (schema.runs, ("id",), ["started"]),
    ):
        columns = [*(f"{name} INTEGER" for name in key), *others]
        _create(renumberer, f"main.{table.name}", f"({', '.join(columns)}, PRIMARY KEY ({', '.join(key)}))")
        query = select(*table.c[*key, *others])
        rows = target.stream(query.where(table.c.analysis_id.in_(analyses)) if "analysis_id" in key else query)
        renumberer.execute("BEGIN")
        renumberer.executemany(
            f"INSERT INTO main.{table.name} VALUES ({', '.join('?' * len(columns))})", map(tuple, rows)
        )
        renumberer.execute("COMMIT")


def _insert(target: Database, renumberer: sqlite3.Connection, table: str, columns: Sequence[str], query: str) -> int:
    into = f"{table} ({', '.join(columns)})"
    if target.path:
        # With OR FAIL, SQLite keeps no journal for undoing the one statement. An error undoes the whole transaction.
        return renumberer.execute(f"INSERT OR FAIL INTO main.{into} {query}").rowcount
    if table in INTEGER_COLUMNS:
        return bulk.copy(target.connection, table, columns, _chunks(renumberer.execute(query), INTEGER_COLUMNS[table]))
    cursor = target.driver.cursor()
    with cursor.copy(f"COPY {into} FROM STDIN") as copy:
        for row in renumberer.execute(query):
            copy.write_row(row)
    return int(cursor.rowcount)


def _chunks(rows: sqlite3.Cursor, integers: int) -> Iterator[list[np.ndarray]]:
    """Runs of rows, each as its first so many columns and its others. NULL becomes NaN."""
    while len(chunk := np.fromiter(chain.from_iterable(islice(rows, CHUNK_ROWS)), float)):
        yield np.hsplit(chunk.reshape(-1, len(rows.description)), [integers])
