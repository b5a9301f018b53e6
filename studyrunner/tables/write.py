"""Writing files: never over an input or a read-only file, and either whole or not at all."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from studyrunner.errors import UserError
from studyrunner.tables import formats
from studyrunner.tables.columns import Table

TEXT_FORMATS = {".csv": formats.csv, ".json": formats.json, ".md": formats.markdown, ".tex": formats.latex}
BINARY_FORMATS = {".parquet": formats.parquet, ".xlsx": formats.excel}
TABLE_SUFFIXES = (*TEXT_FORMATS, *BINARY_FORMATS)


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
        _check_writable(path)
        if not path.parent.is_dir():
            raise UserError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
        if path.suffix.lower() == ".xlsx" and not find_spec("openpyxl"):
            raise UserError(f"{path} needs the package openpyxl. Install it: pip install openpyxl")
        taken.append((path, "which this command also writes"))


def _check_writable(path: Path) -> None:
    """A rename would replace a read-only file. The mode is read too, since root has access to every file."""
    if os.path.exists(path) and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise UserError(f"{path} is read-only, so it was not replaced. Choose another name, or make it writable.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`. The file takes its place only once it is complete."""
    _check_writable(path)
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


def write_table(path: Path, table: Table) -> None:
    """Write a table to a file of the format that its name ends in."""
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix in BINARY_FORMATS:
            BINARY_FORMATS[suffix](table, draft)
        else:
            with draft.open("wb") as file:
                file.writelines(TEXT_FORMATS[suffix](table))
