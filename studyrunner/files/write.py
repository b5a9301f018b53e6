"""Writing files: never over an input, and either whole or not at all."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from studyrunner.errors import UserError
from studyrunner.files import tables
from studyrunner.files.optional import library

BATCH = 20_000  # rows held at a time
EXCEL_ROWS = 1_048_575

Types = Sequence[type] | None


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
        taken.append((path, "which this command also writes"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`. The file takes its place only once it is complete."""
    target = path.resolve()
    draft = target.with_name(f".{os.getpid()}.part{path.suffix}")
    try:
        yield draft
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


def write_table(path: Path, columns: Sequence[str], rows: tables.Rows, types: Types = None) -> None:
    """Stream a table to a file of the format that its name ends in.

    `types` are the columns' Python types, for Parquet; without them they are taken from the first rows.
    """
    with replacing(path) as draft:
        WRITERS[path.suffix.lower()](draft, list(columns), iter(rows), types)


def _text(lines: Callable[..., Iterator[str]], path: Path, columns: list[str], rows: tables.Rows, types: Types) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(line + "\n" for line in lines(columns, rows))


def _parquet(path: Path, columns: list[str], rows: Iterator[Sequence[Any]], types: Types) -> None:
    arrow, parquet = library("pyarrow", "Parquet"), library("pyarrow.parquet", "Parquet")
    kinds = {bool: arrow.bool_(), int: arrow.int64(), float: arrow.float64(), str: arrow.string()}

    def batch() -> list[Any]:
        return list(zip(*islice(rows, BATCH), strict=True))

    def array(values: Sequence[Any], kind: Any = None) -> Any:
        found = arrow.array(values, from_pandas=True)
        return found if kind is None else found.cast(kind)

    held = batch()
    if types is None:
        found = [array(values).type for values in held or [()] * len(columns)]
    schema = arrow.schema(zip(columns, found if types is None else map(kinds.get, types), strict=True))
    with parquet.ParquetWriter(path, schema) as writer:
        while held:
            writer.write_table(arrow.table(list(map(array, held, schema.types)), schema=schema))
            held = batch()


def _excel(path: Path, columns: list[str], rows: Iterator[Sequence[Any]], types: Types) -> None:
    openpyxl = library("openpyxl", "An Excel workbook")
    held = list(islice(rows, EXCEL_ROWS + 1))
    if len(held) > EXCEL_ROWS:
        raise UserError(f"A sheet of Excel holds {EXCEL_ROWS:,} rows, and this table has more. Write CSV or Parquet.")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("table")
    sheet.freeze_panes = "A2"
    for place, name in enumerate(columns):
        longest = max((len(row[place]) for row in held[:1000] if isinstance(row[place], str)), default=8)
        sheet.column_dimensions[openpyxl.utils.get_column_letter(place + 1)].width = min(
            60, max(len(name), longest) + 3
        )

    def cell(value: Any) -> Any:
        value = tables.plain(value)
        if not isinstance(value, str) and not (isinstance(value, float) and math.isinf(value)):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, tables.one_line(str(value)))
        text.data_type, text.quotePrefix = "s", text.data_type != "s"  # or = would start a formula
        return text

    for row in (columns, *held):
        sheet.append([cell(value) for value in row])
    workbook.save(path)


WRITERS: dict[str, Callable[[Path, list[str], Iterator[Sequence[Any]], Types], None]] = {
    ".csv": partial(_text, tables.csv_lines),
    ".parquet": _parquet,
    ".xlsx": _excel,
    ".json": partial(_text, tables.json_lines),
    ".md": partial(_text, tables.markdown_lines),
    ".tex": partial(_text, tables.latex_lines),
}
