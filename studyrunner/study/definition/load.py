"""Reading a study file, with the code and the published values that it names."""

import csv
import io
import math
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studyrunner.errors import UserError, at
from studyrunner.files.text import read_text
from studyrunner.study.definition.checks import check_columns, checked
from studyrunner.study.definition.code import DATA_SUFFIXES, R_SUFFIXES, Files, collect, path_in, split_call, strings
from studyrunner.study.definition.columns import suggest
from studyrunner.study.definition.measures import check_measure
from studyrunner.study.definition.schema import Definition, check_method


@dataclass(frozen=True)
class Study:
    definition: Definition
    path: Path
    source: str  # the study file's text
    files: Files
    published: list[dict[str, Any]]  # rows of the published table, under our names for the methods
    is_stored: bool = False  # it comes from a database, as its file is gone


def load(path: Path) -> Study:
    source, table = read_toml(path)
    with at(str(path)):
        definition = checked(table)
        files = _files(definition, path.parent)
        check_columns(definition, files)
        with at("published.file"):
            published = _published(definition, path.parent)
    return Study(definition, path.resolve(), source, files, published)


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    source = read_text(path)
    try:
        return source, tomllib.loads(source)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = source.split("\n")[int(place[1]) - 1] if place else source.rstrip().rpartition("\n")[2]
        if re.search("[“”„‘’]", line):
            cure = 'Replace the curly quotes with straight ones (").'
        elif odd := re.search(r"[^\S \t]|[\u200b\ufeff−–]", line):
            cure = f"Replace the character U+{ord(odd[0]):04X}, which only looks like a space or a minus sign."
        else:
            cure = "Write each line as key = value, with text in quotes, decimal points, and true or false."
        raise UserError(f"{path} is not valid TOML: {error}: {line.strip()[:200]!r}. {cure}") from None


def _files(definition: Definition, folder: Path) -> Files:
    functions = {"generate": definition.generate} | {f"analyses.{n}": a for n, a in definition.analyses.items()}
    values = definition.model_dump(include={"settings", "factors", "generate", "analyses"})
    paths = [text for text in strings(values) if text.endswith(DATA_SUFFIXES)]
    for pattern in definition.files:
        inside = pattern and not Path(pattern).anchor and ".." not in Path(pattern).parts
        found = [path for path in sorted(folder.glob(pattern)) if path.is_file()] if inside else []
        if not found:
            raise UserError(f"files: nothing in the study's folder matches {pattern!r}. Correct or remove it.")
        paths += [path.relative_to(folder).as_posix() for path in found]
    modules = {}
    for key, function in functions.items():
        with at(key):
            modules[key] = split_call(function.call)[0]
    names = {key: function.call.rpartition(":")[0] for key, function in functions.items()}
    scripts = {key: name.removeprefix("./") for key, name in names.items() if name.endswith(R_SUFFIXES)}
    files = collect(folder, [modules[key] for key in modules if key not in scripts], [*paths, *scripts.values()])
    for key, name in names.items():
        is_found = scripts[key] in files if key in scripts else path_in(files, modules[key])
        if name.endswith((".py", *R_SUFFIXES)) and not is_found:
            cure = suggest(name, sorted(path.name for path in folder.glob("*.[Rr]" if key in scripts else "*.py")))
            raise UserError(f"{key}: there is no file {name} beside the study file. {cure}")
    return files


def _published(definition: Definition, folder: Path) -> list[dict[str, Any]]:
    if not (published := definition.published):
        return []
    reader = csv.DictReader(io.StringIO(read_text(folder / published.file)), restval="", skipinitialspace=True)
    if lacking := {"method", "measure", "value"} - set(reader.fieldnames or ()):
        raise UserError(
            f"{published.file} has no column {min(lacking)!r}. Its first line must name, between commas, "
            "the factor columns, method, measure and value."
        )
    rows = []
    for cells in reader:
        with at(f"{published.file}, line {reader.line_num}"):
            if None in cells:
                raise UserError("it has more cells than the header. Write numbers with a decimal point.")
            row: dict[str, Any] = {column.strip(): text.strip() for column, text in cells.items()}
            if not row["value"]:
                continue
            row["method"] = published.methods.get(row["method"], row["method"])
            with at("map the method under [published] methods"):
                check_method(row["method"], definition)
            check_measure(row["measure"], definition.measures)
            try:
                value = float(row["value"])
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise UserError(f"the value {row['value']!r} is not a number. Correct it, or leave it empty.")
            rows.append(row | {"value": value})
    return rows
