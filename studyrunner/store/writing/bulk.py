"""Inserting many rows of numbers, by the fastest way that each database has."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

ROWS_A_STATEMENT = 64
COPY_HEADER, COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"


def insert(connection: Connection, table: str, columns: Sequence[str], keys: np.ndarray, values: np.ndarray) -> None:
    """`keys` (rows, k) are integers and fill the first k columns; `values` (rows, v) are floats, NaN for NULL."""
    if connection.dialect.name == "postgresql":
        copy(connection, table, columns, [(keys, values)])
        return
    cursor: Any = connection.connection.cursor()
    into = f"{table} ({', '.join(columns)})"
    # SQLite stores NaN as NULL, and a whole float in an integer column as an integer. With OR FAIL it keeps no journal
    # for undoing a single statement, which is safe since an error undoes the whole transaction.
    rows = np.hstack([keys, values])
    marks = f"({', '.join('?' * len(columns))})"
    full = len(rows) - len(rows) % ROWS_A_STATEMENT
    for part, count in ((rows[:full], ROWS_A_STATEMENT), (rows[full:], 1)):
        statement = f"INSERT OR FAIL INTO {into} VALUES {', '.join([marks] * count)}"
        cursor.executemany(statement, map(np.ndarray.tolist, part.reshape(-1, count * len(columns))))


def copy(connection: Connection, table: str, columns: Sequence[str], chunks: Iterable[Sequence[np.ndarray]]) -> int:
    """Stream chunks of keys and values, as `insert` takes them, into Postgres. Returns the number of rows."""
    cursor: Any = connection.connection.cursor()
    with cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)") as stream:
        stream.write(COPY_HEADER)
        for keys, values in chunks:
            stream.write(_binary(keys, values))
        stream.write(COPY_TRAILER)
    return int(cursor.rowcount)


def _binary(keys: np.ndarray, values: np.ndarray) -> bytes:
    """Rows in Postgres's binary format: the number of fields, then each field's length and bytes, or -1 for NULL."""
    width = keys.shape[1], values.shape[1]
    row = np.dtype(
        [
            ("fields", ">i2"),
            ("keys", [("length", ">i4"), ("number", ">i4")], (width[0],)),
            ("values", [("length", ">i4"), ("number", ">f8")], (width[1],)),
        ]
    )
    rows, missing = np.empty(len(keys), row), np.isnan(values)
    rows["fields"] = sum(width)
    rows["keys"]["length"], rows["keys"]["number"] = 4, keys
    rows["values"]["length"], rows["values"]["number"] = np.where(missing, -1, 8), values
    kept = np.ones((len(keys), row.itemsize), bool)
    for place in range(width[1]):
        start = 2 + 8 * width[0] + 12 * place + 4
        kept[missing[:, place], start : start + 8] = False
    return rows.view(np.uint8).reshape(kept.shape)[kept].tobytes()
