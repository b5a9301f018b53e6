"""Writing files: never over an input, and either whole or not at all."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from studyrunner.errors import UserError
from studyrunner.files.optional import library
from studyrunner.tables import text as tables
from studyrunner.tables import workbook

BATCH = 20_000  # rows turned into Arrow's arrays at a time
LIBRARIES = {".xlsx": "openpyxl", ".parquet": "pyarrow"}


def check_outputs(outputs: Iterable[tuple[Path | None, Collection[str]]], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, a file that cannot or must not be written. Each comes with its extensions."""
    taken = [(path, "which this command reads") for path in inputs if path is not None]
    for path, suffixes in outputs:
        if path is None:
            continue
        for other, use in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise UserError(f"Writing {path} would overwrite {other}, {use}. Choose another name.")
        if path.suffix.lower() not in suffixes:
            raise UserError(f"Cannot tell what to write to {path}. End its name in {' or '.join(suffixes)}.")
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give the name of a file.")
        if not path.parent.is_dir():
            raise UserError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
        if needed := LIBRARIES.get(path.suffix.lower()):
            library(needed, path)
        taken.append((path, "which this command also writes"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`. The file takes its place only once it is complete."""
    target = path.resolve()
    draft = target.with_name(f".{os.getpid()}.part{path.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)  # a file that was private stays so
        draft.replace(target)
    except OSError as error:
        cause = error.strerror or error
        raise UserError(f"Cannot write {path}: {cause}. Close it in other programs, or choose another place.") from None
    finally:
        if draft.exists():
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_table(path: Path, columns: Sequence[str], rows: tables.Rows) -> None:
    """Write a table to a file of the format that its name ends in."""
    with replacing(path) as draft:
        WRITERS[path.suffix.lower()](draft, list(columns), rows)


def _text(lines: Callable[..., Iterator[str]], path: Path, columns: list[str], rows: tables.Rows) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(line + "\n" for line in lines(columns, rows))


def _parquet(path: Path, columns: list[str], rows: tables.Rows) -> None:
    arrow, parquet = library("pyarrow", "Parquet"), library("pyarrow.parquet", "Parquet")
    batches = ([arrow.array(values, from_pandas=True) for values in batch] for batch in tables.batches(rows, BATCH))
    parts = [arrow.table(arrays, names=columns) for arrays in chain([[arrow.array([])] * len(columns)], batches)]
    parquet.write_table(arrow.concat_tables(parts, promote_options="permissive"), path)


WRITERS: dict[str, Callable[[Path, list[str], tables.Rows], None]] = {
    ".csv": partial(_text, tables.csv_lines),
    ".parquet": _parquet,
    ".xlsx": workbook.write,
    ".json": partial(_text, tables.json_lines),
    ".md": partial(_text, tables.markdown_lines),
    ".tex": partial(_text, tables.latex_lines),
}
