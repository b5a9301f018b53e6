"""Telling a study's sources from its scratch and its libraries' files, and noting which step used each."""

import copy
import math
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType

from studyrunner.study.definition.code import Files
from studyrunner.study.provenance import events, sources
from studyrunner.study.provenance.fingerprint import labels_at
from studyrunner.study.provenance.observed import ONE_THREAD, Observed, processor
from studyrunner.study.provenance.scratch import Scratch
from studyrunner.study.provenance.workspace import Workspace

RAN: set[int] = set()  # the probes of the functions that have run in this step

# Variables that the runner or a cluster sets, which say where a unit runs and differ from worker to worker.
PLACEMENT = (*ONE_THREAD, "PYTHONPATH", "PYTHONHASHSEED", "SLURM_", "DASK_", "HOSTNAME", "TMPDIR", "CUDA_VISIBLE_")
HOUSEKEEPING = ("numba.core.", "linecache", "importlib.metadata")  # these read caches, and source for tracebacks
SCRIPTS = {".py", ".r", ".sh", ".jl", ".m", ".do", ".sas", ".stan"}  # a change to one is never put down to a program
CLOCK_TICK = 0.02  # seconds by which a file's time may lag the clock

Signature = tuple[int, int, int] | None


def _signature(path: Path) -> Signature:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_since(signature: Signature, moment: float) -> bool:
    return bool(signature and moment - CLOCK_TICK <= signature[2] / 1e9 <= time.time() + CLOCK_TICK)


def _is_script(path: Path) -> bool:
    return path.suffix.lower() in SCRIPTS


class Watcher:
    """One process's record. A step is an import of the study, or one call of its generator or of an analysis."""

    def __init__(self, files: Files, workspace: Workspace, scratch: Iterable[str] = ()) -> None:
        self.files, self.workspace = files, workspace
        self.namer = sources.SourceNamer(str(workspace.origin))
        self.environment = dict(os.environ)  # before the study sets anything itself
        self.seen = Observed(processor=processor())
        self.parts: dict[int, str] = {}  # by probe
        self.ran: dict[str, set[int]] = {}  # by analysis; the generator's name is empty
        self.code: dict[str, tuple[str, bytes]] = {}  # each module's path and source, by its file's name
        # None for a library's file. A stored one has its name whichever way leads to it.
        self.names: dict[Path, str | None] = {
            folder / name: name for folder in (workspace.origin, workspace.folder) for name in files
        }
        self.scratch = Scratch(scratch)
        self.written: set[Path] = set()  # in this batch
        self.temporary: set[Path] = set()  # files and folders whose names will not come again
        self.signatures = {workspace.folder / name: _signature(workspace.folder / name) for name in files}
        # A program may write to the real folder by its full path, while the study reads the copy.
        originals = [workspace.origin / name for name in files if workspace.root]
        self.originals = {path: _signature(path) for path in originals}
        self.used: set[Path] = set()
        self.absent: set[Path] = set()  # first looked for in this batch, in vain
        self.began = time.time()
        self.first_program = math.inf  # when this batch first started one
        self.has_unassigned_reads = False  # the step has something for `assign_reads`
        self.pending: set[str] = set()
        self.handed: dict[Path, list[str]] = {}

    def is_own(self, path: str | Path) -> bool:
        return self._name(Path(path)) is not None

    def _name(self, path: Path) -> str | None:
        if path not in self.names:
            if len(self.names) > 100_000:  # as when each unit has a temporary file
                self.names = {known: name for known, name in self.names.items() if known in self.signatures}
            real = self.workspace.real(path)
            with events.not_listening():
                self.names[path] = None if self.namer.is_foreign(real) else self.namer.name(real)
        return self.names[path]

    def load(self, module_path: str, filename: str, stored: bytes | None) -> bytes:
        """A module's source: the stored one, or else its file's."""
        with events.not_listening():
            name = self._name(Path(filename)) or self.namer.name(Path(filename))
            source = self.code[filename][1] if filename in self.code else self.files.get(name, stored)
            source = Path(filename).read_bytes() if source is None else source
            self.seen.digests[name] = sources.of_content(name, source)
        self.seen.modules[module_path] = name
        self.code[filename] = module_path, source
        return source

    def opened(self, path: Path, frame: FrameType) -> None:
        if path.parent.name == "__pycache__":
            path = Path(source_from_cache(str(path)))
        if self.is_own(path) and (parts := self._readers(frame)) is not None:
            self.read(path, parts)

    def passed_to_program(self, paths: list[Path], frame: FrameType) -> None:
        if (parts := self._readers(frame)) is not None:
            self.hand_over(paths, parts)

    def hand_over(self, paths: list[Path], parts: list[str]) -> None:
        """Files named to a program or to compiled code. Which of them it writes is known when the step has ended."""
        for path in paths:
            if os.path.isfile(path) and self.source_name(path) and not self._is_fresh(signature := _signature(path)):
                self.signatures.setdefault(path, signature)
        self.first_program = min(self.first_program, time.time())
        self.handed |= dict.fromkeys(paths, parts)
        self.has_unassigned_reads = True

    def connected(self, path: Path, frame: FrameType) -> None:
        if not path.exists():  # a database could not be moved out of a copy while it is open
            self.workspace.link_to_real_file(path)
        self.passed_to_program([path], frame)

    def wrote(self, path: Path, *, is_new: bool) -> None:
        if not is_new:
            self.workspace.link_to_real_file(path)
        self.written.add(path)

    def reserved(self, path: Path) -> None:
        self.temporary.add(path)

    def looked_up(self, variable: str, frame: FrameType) -> None:
        if frame.f_code.co_filename in self.code and isinstance(variable, str):
            self.read_variable(variable, self._readers(frame) or [])

    def read_variable(self, variable: str, parts: list[str]) -> None:
        if variable.startswith(PLACEMENT):
            return
        name, value = sources.VARIABLE + variable, self.environment.get(variable)
        if name not in self.seen.digests:
            self.seen.digests[name] = sources.of_variable(name, value)
        if value and self.seen.digests[name].startswith(sources.LOCATION):
            self.namer.locations[variable] = location = Path(os.path.abspath(value))
            self.handed[location] = parts
        self._note(name, parts)

    def missed(self, error: BaseException | None) -> None:
        """Note the file that an error is about, as many readers look for a file before they open it."""
        while error and self.workspace.root:
            if isinstance(error, FileNotFoundError):
                self._note_lacking(events.paths_in([str(error), str(error).removesuffix(" not found.")]))
            error = error.__context__

    def _note_lacking(self, paths: Iterable[Path]) -> None:
        for path in filter(self.workspace.is_in_copy, paths):
            if not os.path.exists(path) and (name := self._name(path)) and sources.is_storable(name):
                self.seen.lacking.add(name)

    def _readers(self, frame: FrameType) -> list[str] | None:
        """The top-level statement under way, if any; or None if a library is reading for its own ends."""
        is_study = False
        for caller, line in traceback.walk_stack(frame):
            is_import = caller.f_code.co_name == "<module>" and caller.f_globals.get("__name__") != "__main__"
            if caller.f_code.co_filename in self.code:
                if is_import:
                    return labels_at(*self.code[caller.f_code.co_filename], line)
                is_study = True
            elif not is_study and (
                str(caller.f_globals.get("__name__")).startswith(HOUSEKEEPING)
                or (is_import and self._is_library(caller.f_code.co_filename))
            ):
                return None
        return []

    def _is_library(self, filename: str) -> bool:
        return os.path.isabs(filename) and not self.is_own(filename)

    def source_name(self, path: Path) -> str | None:
        """A file's name, unless it is a library's or the study has made it."""
        places = [path, *path.parents]
        is_other = self.written.isdisjoint(places) and self.temporary.isdisjoint(places)
        return name if is_other and (name := self._name(path)) and name not in self.scratch else None

    def _is_fresh(self, signature: Signature) -> bool:
        return _is_since(signature, min(self.began, self.first_program))

    def read(self, path: Path, parts: Sequence[str] = ()) -> None:
        """Take a file for a source, unless the study has made it."""
        if not (name := self.source_name(path)):
            return
        if path not in self.used:
            signature = _signature(path)
            if signature and not path.is_file():
                return
            if path not in self.signatures and self._is_fresh(signature):
                is_made = _is_since(signature, self.first_program) and not _is_script(path)
                (self.seen.made if is_made else self.seen.recent).add(name)
                return
            with events.not_listening():
                if self.signatures.setdefault(path, signature) is None:
                    self.absent.add(path)
                self.seen.digests[name] = sources.of_file(name, path)
            self.used.add(path)
        self._note(name, parts)

    def _note(self, name: str, parts: Sequence[str]) -> None:
        if parts:
            self.seen.read_by_parts.setdefault(name, set()).update(parts)
        self.pending.add(name)
        self.has_unassigned_reads = True

    def assign_reads(self, condition: int, replication: int, analyses: Sequence[str], has_failed: bool = False) -> None:
        """Record the step's reads under these units. A file that a failed step did not find has shaped no result."""
        self._note_lacking(self.handed)
        for path, parts in self.handed.items():
            if os.path.isfile(path):
                self.read(path, parts)
        for name in self.pending:
            if not has_failed or self.seen.digests[name] != sources.ABSENT:
                for analysis in analyses:
                    self.seen.reads.setdefault((condition, analysis), {}).setdefault(name, replication)
        self.pending, self.handed, self.has_unassigned_reads = set(), {}, False
        self.begin_step()

    def note_ran(self, parts: Iterable[str]) -> None:
        """For parts of the code that have run in this step, and that have no probe to say so."""
        probes = {hash(part): part for part in parts}
        self.parts |= probes
        RAN.update(probes)

    def begin_step(self) -> None:
        self.began = time.time()

    def end_step(self, ran: set[int]) -> bool:
        """Move the functions that ran to `ran`. True if `assign_reads` must follow. This runs for every unit."""
        ran |= RAN
        RAN.clear()
        if not self.has_unassigned_reads:
            self.began = time.time()
        return self.has_unassigned_reads

    def end_import(self) -> None:
        self.seen.ran_at_import.update(map(self.parts.__getitem__, RAN & self.parts.keys()))
        RAN.clear()
        self.assign_reads(0, 0, [])

    def _changed(self) -> Iterator[Path]:
        """The sources that are no longer as this process found them."""
        has_spawned = "multiprocessing.spawn" in sys.modules  # such a process imports files, not their copy in memory
        for path, signature in self.signatures.items():
            is_exposed = path in self.used or str(path) not in self.code or has_spawned
            if is_exposed and _signature(path) != signature and self.source_name(path):
                yield path

    def account_for_changes(self, repeat: Callable[[], object]) -> None:
        """Find who has changed the files that have changed. `repeat` computes the batch again.

        Unlike an edit, what a program or compiled code does to a file on the study's behalf happens again.
        """
        has_started = self.first_program < math.inf
        doubtful = [path for path, old in self.originals.items() if has_started and _signature(path) != old]
        for path in list(self._changed()):
            if self.workspace.is_in_copy(path.resolve()):  # where none but the study can reach it
                self.written.add(path)
            elif has_started and path in self.absent and not _is_script(path):
                self.seen.made.add(str(self._name(path)))
            else:
                doubtful.append(path)
        if before := {path: _signature(path) for path in doubtful if not _is_script(path)}:
            time.sleep(CLOCK_TICK)
            repeat()
            self.seen.rewritten |= {str(self._name(path)) for path, old in before.items() if _signature(path) != old}
            self.originals |= {path: _signature(path) for path in before.keys() & self.originals.keys()}

    def _gather_scratch(self) -> None:
        """Name what the batch has written and left behind."""
        seen = self.seen
        self.temporary = set(filter(os.path.exists, self.temporary))
        stored = {self.workspace.folder / name for name in self.files} if self.workspace.root else set()
        for path in self.written.union(self.workspace.move_new_files_back(stored | self.temporary)):
            is_left = path in self.signatures or (os.path.exists(path) and "__pycache__" not in path.parts)
            if is_left and self.temporary.isdisjoint([path, *path.parents]) and (name := self._name(path)):
                seen.written.add(name)
        self.scratch.add(seen.written | seen.made | seen.rewritten)
        self.written, self.absent, self.first_program = set(), set(), math.inf

    def report(self) -> Observed:
        """What has been seen, with the batch's own part cleared for the next."""
        seen = self.seen
        with events.not_listening():
            self._gather_scratch()
        seen.edited = {str(self._name(path)) for path in self._changed()}
        generator = self.ran.get("", set())
        seen.ran = {name: {self.parts[probe] for probe in ran | generator} for name, ran in self.ran.items() if name}
        report = copy.deepcopy(seen)
        for part in (seen.reads, seen.written, seen.made, seen.rewritten, seen.recent, seen.lacking):
            part.clear()
        return report
