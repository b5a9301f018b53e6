"""Joining several SQLite databases into one database of either kind.

The inputs are gathered, one at a time, in a temporary database. Only when they all agree is the target touched: the
temporary file becomes the target if there is none yet, and otherwise enters it in one transaction.
"""

import json
import os
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import URL, insert, select, text, update

from studyrunner.errors import Tell, UserError
from studyrunner.phrases import counted, joined, listed
from studyrunner.store import schema
from studyrunner.store.connection import lease
from studyrunner.store.connection.address import Address, locate, short_path, with_journals
from studyrunner.store.connection.database import Database, connect
from studyrunner.store.merging import recipes, units
from studyrunner.store.merging.absorb import Absorbed, absorb
from studyrunner.store.merging.ids import MERGED
from studyrunner.store.merging.inputs import input_files
from studyrunner.store.merging.lacking import Part, commands_to_rerun, lacking
from studyrunner.store.merging.snapshot import snapshot
from studyrunner.store.queries.reading import StoredStudy, study_names
from studyrunner.store.sql import views
from studyrunner.store.writing import provenance
from studyrunner.store.writing.writer import now


@dataclass(frozen=True)
class Merged:
    """What a merge did for one study. A unit is one analysis of one replication of one condition."""

    name: str
    added: int  # units that the target lacked, or that replace a failure there
    lacking: int  # units that were asked for, and that the target still lacks
    missing: list[int]  # the numbers of the shards that owe some of those, and were not among the inputs
    unfinished: list[int]  # and of those that were


def merge(inputs: Sequence[str | os.PathLike[str]], db: Address, accept_versions: bool, tell: Tell) -> list[Merged]:
    url = locate(db)
    target = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None
    paths = input_files(inputs, target)
    with tempfile.TemporaryDirectory(prefix="studyrunner-merge-") as folder:
        spare = Path(folder, "gathered.db")
        with connect(spare, write=True, standing_for=f"in {folder}, where the inputs are gathered,") as gathered:
            merging = _Merge(gathered, url, target, accept_versions, tell)
            for path in paths:
                merging.gather(path)
            if not merging.parts:
                raise UserError("None of the inputs holds a study. Run the shards first.")
            if not merging.become_target():
                merging.enter_target()
    with connect(db) as database:
        return [merging.report(StoredStudy(database, name)) for name in merging.parts]


class _Merge:
    """`target` is the path of the database at `url`, if that is a SQLite file."""

    def __init__(self, gathered: Database, url: URL, target: Path | None, accept_versions: bool, tell: Tell) -> None:
        self.gathered, self.url, self.target = gathered, url, target
        self.accept_versions, self.tell = accept_versions, tell
        self.spare = Path(str(gathered.path))
        self.parts: dict[str, list[Part]] = defaultdict(list)  # by study, as are the next three
        self.added: dict[str, int] = defaultdict(int)
        self.superseded: dict[str, set[str]] = defaultdict(set)
        self.lost_measures: dict[str, set[str]] = defaultdict(set)

    def gather(self, path: Path) -> None:
        copy = self.spare.with_name("input.db")
        with snapshot(path, copy) as source:
            source.write(lambda _: self._point_from_target(source, path))
            if not (names := study_names(source)):
                self.tell(f"{path} holds no study yet.")
            with units.attached(self.gathered, copy) as renumberer:
                for name in names:
                    self._gather_study(renumberer, StoredStudy(source, name), path)

    def _gather_study(self, renumberer: sqlite3.Connection, study: StoredStudy, path: Path) -> None:
        name, parts = study.name, self.parts[study.name]
        called = short_path(path), listed((short_path(part.path) for part in parts), most=3)
        parts.append(Part(path, study.request, lease.is_locked(path, name), study.path))
        cure = (
            "Leave one side out. Or put in place the study file, code and inputs that you want to keep, and run each "
            f"database with them. One that does not match will say how to bring it in line:{commands_to_rerun(parts)}"
        )
        check = partial(self._check, name, called, cure)
        self._count(name, self.gathered.write(lambda _: absorb(self.gathered, renumberer, study, called, check)))

    def _count(self, name: str, absorbed: Absorbed) -> None:
        self.added[name] += absorbed.added
        self.superseded[name] |= absorbed.superseded
        self.lost_measures[name] |= absorbed.lost_measures

    def _point_from_target(self, source: Database, path: Path) -> None:
        """Make the copy's way to each study file, which starts at the input, start at the target."""
        studies = schema.studies.c
        for number, way in source.connection.execute(select(studies.id, studies.relative_path)).all():
            values: dict[str, str | None] = {"relative_path": None}
            if way and (file := (path.parent / way).resolve()).is_file():  # the project may have moved since it ran
                values["path"] = str(file)
                with suppress(ValueError):  # they are on different drives
                    if self.target:
                        values["relative_path"] = Path(os.path.relpath(file, self.target.parent)).as_posix()
            source.connection.execute(update(schema.studies).where(studies.id == number).values(values))

    def _check(self, name: str, called: tuple[str, str], cure: str, union: recipes.Union) -> None:
        if union.differences:
            phrases = union.differences
        elif union.other_versions and not self.accept_versions:
            phrases = union.other_versions
            cure = "If these versions compute alike, add --accept-versions. If not, run one again, into a new file."
        else:
            return
        lines = "".join(f"\n  {phrase}" for phrase in list(dict.fromkeys(phrases))[:10])
        raise UserError(
            f"The results of {name} in {called[0]} do not match those in {called[1]}:{lines}\n"
            f"Nothing was merged. {cure}"
        )

    def become_target(self) -> bool:
        """Give the gathered database the target's name, unless there is a target or the file system has no links."""
        if not self.target or any(file.exists() for file in with_journals(self.target)):
            return False
        self.gathered.write(lambda _: self._conclude(self.gathered))
        draft = self.target.with_name(f".{self.target.name}.{self.spare.parent.name}")
        try:
            with self.spare.open("rb") as gathered, draft.open("xb") as file:
                shutil.copyfileobj(gathered, file)
                file.flush()
                os.fsync(file.fileno())
            os.link(draft, self.target)  # unlike a rename, this fails if another process has made the target meanwhile
        except OSError:
            return False
        finally:
            with suppress(OSError):
                draft.unlink()
        return True

    def enter_target(self) -> None:
        address = self.target or self.url.render_as_string(hide_password=False)
        with connect(address, write=True, tell=self.tell) as database, ExitStack() as stack:
            for name in self.parts:
                stack.enter_context(lease.hold(database, name))
            renumberer = stack.enter_context(units.attached(database, self.spare))

            def work(_: object) -> None:
                for name in self.parts:
                    called = "the inputs", short_path(database.path) if database.path else database.name
                    check = partial(self._check, name, called, self._cure_for_target(database, name, called[1]))
                    self.added[name] = 0
                    self._count(name, absorb(database, renumberer, StoredStudy(self.gathered, name), called, check))
                self._conclude(database)

            database.write(work)

    def _cure_for_target(self, database: Database, name: str, target: str) -> str:
        parts = self.parts[name]
        accept = database.command("run", short_path(Path(parts[-1].file)), "--accept-code-change")
        return (
            "If the inputs follow an edit that should not alter results, run this, and merge again. It checks that, "
            f"keeps every result, and computes what {target} lacks:\n  {accept}\n"
            f"If the edit does alter results, merge into a new database with --db, which leaves {target} as it is.\n"
            f"Or, if {target} has the study that you want, run the inputs with that:{commands_to_rerun(parts)}"
        )

    def _conclude(self, database: Database) -> None:
        for name in self.parts:
            self._note_merge(StoredStudy(database, name))
        if not database.path:
            database.connection.execute(text("ANALYZE (SKIP_LOCKED) conditions, strata, labels, failures, results"))

    def _note_merge(self, study: StoredStudy) -> None:
        """Add the merge to the study's runs, if it is news, and bring the views up to date."""
        connection, runs, name = study.database.connection, schema.runs.c, study.name
        last = connection.scalar(select(runs.state).where(runs.study_id == study.id).order_by(runs.id.desc()).limit(1))
        if self.added[name] or last not in (MERGED, None):
            row = {"study_id": study.id, "source": study.source, "request": json.dumps(asdict(study.request))}
            row |= {"recipes": "{}", "versions": "{}", "state": MERGED, "started": now(), "updated": now()}
            connection.execute(insert(schema.runs).values(writes=1, units=self.added[name], **row))
        if not views.refresh(connection, study.id):
            self.tell(views.why_stale(connection, study.id, study.database.command))

    def report(self, study: StoredStudy) -> Merged:
        name, parts = study.name, self.parts[study.name]
        left = lacking(study, parts)
        self.tell(
            f"{name}: {counted(self.added[name], 'unit')} added to {study.database.name} from "
            f"{counted(len(parts), 'database')}.{'' if left.units else ' The study is complete.'}"
        )
        if superseded := sorted(self.superseded[name]):
            self.tell(f"Failures of {joined(superseded)} from before the study was mended are left out.")
        if lost := sorted(self.lost_measures[name] - set(study.definition.measures)):
            self.tell(
                f"The merged study's file does not define {joined(lost)}. To restore that, `register` a study "
                "file that does. No result is lost."
            )
        record = provenance.read(study.database.connection, name)
        shown = recipes.shown_cells(study.definition)
        if hidden := sum(cell.units for key, cell in record.cells.items() if key not in shown):
            self.tell(f"The merged study's file leaves out {counted(hidden, 'unit')}. They are hidden, but kept.")
        kinds = {kind for recipe in record.recipes.values() for kind in recipe.processors} - {"another"}
        if len(kinds) > 1:
            self.tell(f"It was computed on {len(kinds)} kinds of processor, which may round numbers differently.")
        for sentence in left.advice:
            self.tell(sentence)
        return Merged(name, self.added[name], left.units, left.missing, left.unfinished)
