"""Checking an archive: that it is whole, that its parts match, and that its code gives its results."""

import csv
import io
import json
import math
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from studyrunner.engine.archive import container
from studyrunner.engine.archive.comparison import Comparison
from studyrunner.engine.archive.container import CODE, DATABASE, MANIFEST, SUMMARY
from studyrunner.engine.archive.contents import Contents
from studyrunner.engine.backends.cluster import ClusterSpec
from studyrunner.engine.pool import Pool
from studyrunner.engine.reporter import Reporter
from studyrunner.errors import RunError, Tell, UserError
from studyrunner.phrases import counted, joined
from studyrunner.store import schema
from studyrunner.store.queries.reading import open_study
from studyrunner.store.queries.table import Table
from studyrunner.study.bind import bind
from studyrunner.study.definition import where as selecting
from studyrunner.study.definition.checks import checked
from studyrunner.study.definition.columns import suggest
from studyrunner.study.definition.load import Study
from studyrunner.study.replication.job import Job, versions
from studyrunner.tables.readable import one_line

SAMPLED_REPLICATIONS = 2  # of each cell, when no condition is chosen
MOST_PROBLEMS = 10
COLUMNS = ["analysis", "units_compared", "units_disagreeing", "largest_difference", "in_column"]
# Such results would count in the summary, and never be recomputed.
STRAY_RESULTS = """
    SELECT condition_id, analysis_id, replication
    FROM results JOIN strata s ON s.id = stratum_id JOIN methods m ON m.id = s.method_id
    EXCEPT SELECT condition_id, analysis_id, replication FROM (
      SELECT condition_id, analysis_id, replication FROM units JOIN cells USING (condition_id, analysis_id)
      EXCEPT SELECT condition_id, analysis_id, replication FROM failures
    ) LIMIT 1"""
# What reading a file of unknown content may raise.
CONTENT_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, RunError, RecursionError, csv.Error)


@dataclass(frozen=True)
class Choice:
    """What to recompute. With no condition and no `where`, it is a few replications of every condition."""

    conditions: Sequence[int]
    where: selecting.Where
    analyses: Sequence[str]
    replications: int | None


@dataclass(frozen=True)
class Findings:
    """`problems` has a sentence for each thing that does not agree, and `notes` one for each that may explain it."""

    cells: Table
    problems: list[str]
    notes: list[str]


def verify(path: Path, choice: Choice, spec: ClusterSpec, reporter: Reporter) -> Findings:
    """Check a zip, or the folder that it has been unpacked in. No code runs unless its parts match."""
    if not path.exists():
        raise UserError(f"There is no file {path}. Name the zip file that `studyrunner archive` wrote.")
    with ExitStack() as stack:
        spare = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="studyrunner-"))).resolve()
        folder = path.resolve() if path.is_dir() else spare / "archive"
        folder.mkdir(exist_ok=True)
        members = [] if path.is_dir() else container.unpack(path, folder)
        try:
            name = container.study_name(folder)
            if not (problems := container.checksum_problems(folder, members)):
                # Opening a database may upgrade it.
                copy = (shutil.copyfile if path.is_dir() else shutil.move)(folder / DATABASE, spare / DATABASE)
                contents = Contents(stack.enter_context(open_study(name, copy)))
                problems = list(_mismatches(contents, folder))
                needs = list(map(str, json.loads((folder / MANIFEST).read_bytes())["needs"]))
        except (*CONTENT_ERRORS, SQLAlchemyError) as error:
            cause = f"it has no {Path(error.filename).name}" if isinstance(error, FileNotFoundError) else error
            raise container.damaged(path, one_line(str(cause))[:300].rstrip(".")) from None
        if problems:
            return Findings(Table(["condition_id", *COLUMNS], []), problems, ["None of its code has run."])
        is_sample = not (choice.conditions or choice.where)
        replications = choice.replications or (SAMPLED_REPLICATIONS if is_sample else None)
        comparison = Comparison(contents, _chosen(contents, choice), replications)
        if not comparison.checks:
            raise UserError(f"The archive has no results of those cells. {contents.unfinished() or ''}".strip())
        notes = [f"The study also reads what is not in the archive: {'; '.join(needs)}."] if needs else []
        reporter.tell(f"The checksums match. Now running the code in {path}, with your permissions.")
        with chdir(folder / CODE):  # the author's code may open files by relative paths
            job = _job(contents, folder / CODE, notes, reporter.tell)
            with Pool(name, job, spec, contents.definition.timeout, reporter.tell) as pool:
                comparison.recompute(pool, reporter)
        return _findings(contents, comparison, [*_versions(contents, job), *notes])


def _mismatches(contents: Contents, folder: Path) -> Iterator[str]:
    """How the archive's files differ from its database. Whoever changes a file can also change its checksum."""
    stored = contents.stored
    for name, content in (stored.files() | {contents.study_file: stored.source.encode()}).items():
        if not container.is_safe_name(name):
            raise UserError(f"its database has a file named {name!r}")
        if not (path := folder / CODE / name).is_file() or path.read_bytes() != content:
            yield f"{CODE}/{name} is not the file that {DATABASE} records with the results."
    levels = dict(stored.execute(select(schema.conditions.c.id, schema.conditions.c.levels)).all())
    has_other_levels = any(
        json.loads(levels[cell.condition_id]) != contents.levels(index)
        or cell.condition_id != stored.condition_ids[index]
        for (index, _), cell in contents.cells.items()
        if cell
    )
    if has_other_levels or checked(tomllib.loads(stored.source)).model_dump() != stored.definition.model_dump():
        yield f"The design in {DATABASE} is not that of {CODE}/{contents.study_file}."
    elif stored.execute(STRAY_RESULTS).first():
        yield f"{DATABASE} has results that belong to no unit that succeeded."
    elif line := _first_difference((folder / SUMMARY).read_bytes(), contents.summary_csv()):
        yield f"Line {line} of {SUMMARY} does not follow from the results in {DATABASE}."


def _first_difference(archived: bytes, computed: bytes) -> int | None:
    """The first line of a summary that the results do not give. A later version may add rows and columns."""
    old, new = (csv.DictReader(io.StringIO(text.decode(), newline="")) for text in (archived, computed))
    columns = list(new.fieldnames or ())
    keys = columns[: columns.index("measure") + 1]
    rows = {tuple(row[key] for key in keys): row for row in new}
    for row in old:
        other = rows.get(tuple(map(row.get, keys)), {})
        if not all(_is_same(value, other.get(column)) for column, value in row.items()):
            return old.line_num
    return None


def _is_same(one: str, other: str | None) -> bool:
    try:  # sums are rounded differently by different versions of SQLite
        return one == other or math.isclose(float(one), float(str(other)), rel_tol=1e-6, abs_tol=1e-9)
    except (TypeError, ValueError):
        return False


def _chosen(contents: Contents, choice: Choice) -> list[tuple[int, str]]:
    ids, definition = contents.stored.condition_ids, contents.definition
    if unknown := set(choice.conditions) - set(ids):
        raise UserError(f"The study has no condition {min(unknown)}. cells.csv, in the archive, lists them.")
    if others := set(choice.analyses) - definition.analyses.keys():
        raise UserError(f"The study has no analysis {min(others)!r}. {suggest(min(others), definition.analyses)}")
    indices = set(selecting.select(definition.conditions, choice.where))
    return [
        (index, analysis)
        for index, analysis in contents.cells
        if index in indices and ids[index] in (choice.conditions or [ids[index]])
        if analysis in (choice.analyses or [analysis])
    ]


def _job(contents: Contents, folder: Path, notes: list[str], tell: Tell) -> Job:
    stored = contents.stored
    try:
        return bind(Study(stored.definition, folder / contents.study_file, stored.source, stored.files(), []), tell)
    except UserError as error:
        cause = str(error).removeprefix(f"{folder / contents.study_file}: ").removesuffix(" Mend that first.")
        raise UserError(
            " ".join([f"The study cannot be loaded: {cause}", "Install what the archive's README lists.", *notes])
        ) from None


def _versions(contents: Contents, job: Job) -> list[str]:
    here = versions(name for name in contents.versions if name.isidentifier()) | job.versions
    differing = [
        f"{name} is {here.get(name, 'missing')} here and was {joined(own)}"
        for name, own in contents.all_versions.items()
        if own != [here.get(name)]
    ]
    return [f"Some versions differ: {'; '.join(differing)}." if differing else "All versions are the author's."]


def _findings(contents: Contents, comparison: Comparison, notes: list[str]) -> Findings:
    rows, problems, left_out = [], [], set[str]()
    for (index, analysis), check in comparison.checks.items():
        levels, number = contents.levels(index), check.cell.condition_id
        rows.append((number, *levels.values(), analysis, check.compared, len(check.problems), *check.largest))
        cell = f"{analysis} in condition {number}" + (f" ({selecting.describe(levels)})" if levels else "")
        if check.problems:
            first, count = min(check.problems), counted(len(check.problems), "replication")
            problems.append(f"{cell} disagrees in {count}. In replication {first}, {check.problems[first]}.")
        elif columns := comparison.uncheckable(check):
            problems.append(f"{cell} cannot be checked, as it gives another {joined(sorted(columns))} each time.")
        left_out |= check.columns & contents.left_out(check.cell)
    if all(check.is_strict for check in comparison.checks.values()):
        notes.append("Numbers had to agree to six digits.")
    else:
        notes.append(
            "As the processor or a version is not the author's, numbers may differ by 0.1%, or by up to 0.0005."
        )
    if excused := set[str]().union(*(check.excused for check in comparison.checks.values())):
        notes.append(
            f"For the same reason, a count that no measure uses may differ, as {joined(sorted(excused))} does."
        )
    notes += [f"Left out, since it differs at each computation: {joined(sorted(left_out))}."] if left_out else []
    if comparison.skipped:
        notes.append(f"Not recomputed: {counted(comparison.skipped, 'unit')} that had run out of time or had died.")
    notes += filter(None, [contents.unfinished()])
    if len(problems) > MOST_PROBLEMS:
        problems[MOST_PROBLEMS:] = [f"Likewise {counted(len(problems) - MOST_PROBLEMS, 'more cell')}."]
    return Findings(Table(["condition_id", *contents.definition.columns, *COLUMNS], rows), problems, notes)
