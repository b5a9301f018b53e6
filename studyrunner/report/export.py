"""A study's results as a file. The text is that of `files.tables`, but a chunk spells each of its levels once."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from studyrunner.files.optional import library
from studyrunner.store.queries.results import Chunk, Coded
from studyrunner.study.definition.columns import Kind
from studyrunner.tables import text as tables
from studyrunner.tables.values import exact
from studyrunner.tables.write import replacing


def write_results(path: Path, columns: Mapping[str, Kind], chunks: Iterable[Chunk]) -> None:
    with replacing(path) as draft:
        {".csv": _csv, ".json": _json, ".parquet": _parquet}[path.suffix.lower()](draft, columns, chunks)


def _cells(column: Coded | np.ndarray, spell: Callable[[list[Any]], Iterable[str]], lead: str = "") -> list[str]:
    """A column's text, each cell after `lead`. `spell` gives the text of anything but a finite real number."""
    if isinstance(column, Coded):
        return np.array([lead + text for text in spell(column.levels)], object)[column.codes].tolist()
    cells, is_finite = np.empty(len(column), object), np.isfinite(column)
    cells[is_finite] = [lead + text for text in exact(column[is_finite].tolist())]
    others, codes = np.unique(column[~is_finite], return_inverse=True)
    cells[~is_finite] = _cells(Coded(others.tolist(), codes), spell, lead)
    return cells.tolist()


def _csv(path: Path, columns: Mapping[str, Kind], chunks: Iterable[Chunk]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(tables.csv_column(list(columns))) + "\n")
        for chunk in chunks:
            rows = zip(*(_cells(column, tables.csv_column) for column in chunk.values()), strict=True)
            file.write("\n".join(map(",".join, rows)) + "\n")


def _json(path: Path, columns: Mapping[str, Kind], chunks: Iterable[Chunk]) -> None:
    def spell(values: list[Any]) -> Iterable[str]:
        return map(tables.json_text, values)

    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("[")
        for number, chunk in enumerate(chunks):
            rows = zip(*(_cells(chunk[name], spell, f"{json.dumps(name)}: ") for name in columns), strict=True)
            file.write(",\n" if number else "\n")
            file.write(",\n".join(f"  {{{', '.join(row)}}}" for row in rows))
        file.write("\n]\n")


def _parquet(path: Path, columns: Mapping[str, Kind], chunks: Iterable[Chunk]) -> None:
    arrow, parquet = library("pyarrow", "Parquet"), library("pyarrow.parquet", "Parquet")
    types = {"boolean": arrow.bool_(), "integer": arrow.int64(), "real": arrow.float64(), "text": arrow.string()}
    schema = arrow.schema((name, types[kind]) for name, kind in columns.items())

    def array(column: Coded | np.ndarray, kind: Any) -> Any:
        if isinstance(column, Coded):
            return arrow.array(column.levels, kind).take(column.codes)
        return arrow.array(column, from_pandas=True)  # which takes NaN for missing

    with parquet.ParquetWriter(path, schema) as writer:
        for chunk in chunks:
            writer.write_table(arrow.table(list(map(array, chunk.values(), schema.types)), schema=schema))
