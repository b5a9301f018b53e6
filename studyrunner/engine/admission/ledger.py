"""The coordinator's record of the code and the sources that a study now uses. It grows with what workers observe."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from studyrunner.engine.admission.values import values_of
from studyrunner.engine.pool import LOST, Pool
from studyrunner.engine.schedule import Schedule
from studyrunner.errors import OutageError, RunError, Tell, UserError
from studyrunner.store.writing.provenance import Entries, Key, Reads, Record
from studyrunner.study.definition.code import Files
from studyrunner.study.definition.schema import Definition
from studyrunner.study.provenance import sources
from studyrunner.study.provenance.fingerprint import Fingerprint, digest, fingerprint, label
from studyrunner.study.provenance.observed import Observed
from studyrunner.study.provenance.recipe import Recipe, code_of, matching_files
from studyrunner.study.provenance.scratch import Scratch
from studyrunner.study.provenance.sources import ABSENT, Digests
from studyrunner.study.replication.job import Job
from studyrunner.study.replication.packet import Packet
from studyrunner.study.replication.streams import condition_keys

T = TypeVar("T")
FindDigests = Callable[[list[str], str], Digests]
OWN_OUTPUT = "If it is a file that the study writes, move it away and run again, with --redo if that is asked for."


class OutdatedError(Exception):
    """The workers' files are not the ledger's. Given its job, new processes can compute what is left."""


class Ledger:
    """`digests_of` gives the digests of sources that are not stored, as the workers would find them."""

    def __init__(self, definition: Definition, job: Job, record: Record, tell: Tell, digests_of: FindDigests) -> None:
        self.definition, self.tell = definition, tell
        self.record = record = _moved(record, job.folder)
        self.keys = condition_keys(definition)
        self.indices = {key: index for index, key in enumerate(self.keys)}
        self.scratch = Scratch(record.scratch | job.scratch)
        job = _without(self.scratch, job)
        self.named = job.files
        known = self.scratch.others(name for recipe in record.recipes.values() for name in recipe.sources)
        self.job = replace(job, files=sources.with_files(job.files, known, job.folder))
        self.digests = {name: sources.of_content(name, content) for name, content in self.job.files.items()}
        self.seen = Observed()
        for recipe in record.recipes.values():
            self.seen.modules |= recipe.modules
        self.code: Files = {}  # the modules that are not among the job's files, by source
        self._read_modules(self.seen.modules.values())
        unknown = sorted(known - self.digests.keys())
        self.digests |= digests_of(unknown, job.folder) if unknown else {}
        self.read_here: set[str] = set()  # the sources that a worker has reported in this run
        self.pasts: dict[str, list[Recipe]] = defaultdict(list)  # by analysis, the recipes that today's carries on
        for number, analysis in {cell.recipe_id: key.analysis for key, cell in record.cells.items()}.items():
            self.pasts[analysis].append(record.recipes[number])
        self.reads: dict[Key, Reads] = defaultdict(dict)
        self.processors: set[str] = set()
        self.unrepeatable: dict[str, set[str]] = {}
        self.replaced: set[str] = set()
        self.fingerprints: dict[Hashable, Fingerprint] = {}
        self.is_dirty = False
        self.saved_cells: dict[Key, Reads] = {}
        self.saved_files: set[str] = set()

    def is_shown(self, key: Key) -> bool:
        """Whether the study file has this cell."""
        return (
            key.condition in self.indices and key.analysis in self.definition.analyses_of[self.indices[key.condition]]
        )

    def _read_modules(self, names: Iterable[str]) -> None:
        for name in set(names) - self.job.files.keys() - self.code.keys():
            with suppress(OSError):
                if path := sources.locate(name, self.job.folder):
                    self.code[name] = path.read_bytes()
                    self.digests.setdefault(name, sources.of_content(name, self.code[name]))

    def modules(self, known: Mapping[str, str]) -> Files:
        """The source of the modules that the study names, and of these others, by path."""
        texts = self.code | self.job.files
        others = {path: texts[name] for path, name in known.items() if name in texts}
        return others | {path: text for path, text in self.named.items() if path.endswith(".py")}

    def fingerprint(self, analysis: str, ran: Iterable[str], known: Mapping[str, str]) -> Fingerprint:
        calls, modules = tuple(choices_of(self.job, analysis).values()), self.modules(known)
        key = calls, (ran := frozenset(ran)), frozenset(modules.items())
        if key not in self.fingerprints:  # each walks the study's code, and a run asks for the same one many times
            self.fingerprints[key] = fingerprint(calls, ran, modules)
        return self.fingerprints[key]

    def recipes(self) -> dict[str, Recipe]:
        """Today's, by analysis."""
        job, seen = self.job, self.seen
        ran = {name: seen.ran.get(name, set()).union(*(past.ran for past in self.pasts[name])) for name in job.analyses}
        reached = [self.fingerprint(name, ran[name], seen.modules) for name in job.analyses]
        # What ran at import and no analysis is known to use may serve any of them.
        unclaimed = seen.ran_at_import.difference(*(found.parts for found in reached))
        loaded = {path for path, source in seen.modules.items() if source in self.read_here}
        unclaimed |= {label("", path) for path in loaded.difference(*(found.modules for found in reached))}
        text = digest(b"\0".join(source for _, source in sorted(self.modules(seen.modules).items())))
        recipes = {}
        for name in job.analyses:
            pasts, found = self.pasts[name], self.fingerprint(name, ran[name] | unclaimed, seen.modules)
            shared = {source for source, parts in seen.read_by_parts.items() if parts & found.parts.keys()}
            known = self.scratch.others({*self.named, *self.read_here}.union(*(past.sources for past in pasts)))
            tested = [set(past.unrepeatable) for past in pasts if past.unrepeatable is not None]
            tested += [self.unrepeatable[name]] if name in self.unrepeatable else []
            recipes[name] = Recipe(
                values=values_of(self.definition, job, name),
                code=choices_of(job, name) | code_of(found, seen.modules),
                versions=job.versions,
                text=sources.salted_digest("text", text),
                spelling=digest(json.dumps([job.generate.fixed, job.analyses[name].fixed, self.definition.factors])),
                folder=job.folder,
                sources={source: self.digests[source] for source in sorted(known)},
                modules=dict(seen.modules),
                ran=sorted(ran[name] | unclaimed),
                shared=sorted(shared.union(*(past.shared for past in pasts))),
                scratch=sorted(self.scratch.entries),
                processors=sorted(self.processors.union(*(_processors(past, job) for past in pasts))),
                unrepeatable=sorted(set().union(*tested)) if tested else None,
            )
        return recipes

    def record_packet(self, packet: Packet) -> None:
        """Take in what a worker has observed, or raise if the packet was not made from the ledger's sources."""
        if packet.refusal:
            raise UserError(packet.refusal)
        new, seen = packet.observed, self.seen
        before = self._sizes()
        self._record_scratch(new)
        self._record_sources(new)
        self.read_here |= new.digests.keys()
        seen.modules |= new.modules
        seen.ran_at_import |= new.ran_at_import
        for own, theirs in ((seen.ran, new.ran), (seen.read_by_parts, new.read_by_parts)):
            for name, parts in theirs.items():
                own.setdefault(name, set()).update(parts)
        self.processors |= {new.processor} - {""}
        for (index, analysis), reads in new.reads.items():
            key = Key(self.keys[index], analysis)
            self.reads[key] = reads | self.reads[key]
        for analysis, columns in packet.unrepeatable.items():
            self.leave_out(analysis, columns)
        self.is_dirty |= self._sizes() != before

    def _sizes(self) -> list[int]:
        seen = self.seen
        growing = self.read_here, self.processors, seen.modules, seen.ran_at_import
        return [len(part) for part in (*growing, *seen.ran.values(), *seen.read_by_parts.values())]

    def _record_scratch(self, new: Observed) -> None:
        """Take in what the study has written. A stored file among that is dropped, and the work begun again."""
        inputs = self.read_here | matching_files(self.named, self.definition.files) if new.rewritten else set()
        if unclear := self.scratch.others(new.rewritten & inputs) - new.written:
            raise RunError(
                f"{min(unclear)} was read or listed as an input, but now changes whenever a unit is computed. "
                f"The run has stopped. If you are editing it, put it back as it was, and resume. {OWN_OUTPUT}"
            )
        # A file that was read in another version has not been made, but edited.
        known = [name for name in new.made if self.digests.get(name, ABSENT) != ABSENT]
        now = sources.current_digests(known, self.job.folder)
        edited = {name for name in known if now[name] != self.digests[name]}
        if not self.scratch.add(new.written | new.rewritten | (new.made - edited)):
            return
        before, self.job, self.is_dirty = self.job, _without(self.scratch, self.job), True
        if dropped := before.files.keys() - self.job.files.keys():
            self.tell(f"The study writes {_listing(dropped)} itself, so the database keeps no copy.")
            self.job = replace(self.job, needs_copy=bool(self.scratch.others(self.replaced)))
            raise OutdatedError

    def _record_sources(self, new: Observed) -> None:
        """Keep each new source as it is now, for the rest of the run."""
        job = self.job
        if wanted := self.scratch.others((new.digests.keys() - self.digests.keys()) | new.lacking):
            self.job = replace(job, files=sources.with_files(job.files, wanted, job.folder))
            for name in self.job.files.keys() - job.files.keys():
                self.digests[name] = sources.of_content(name, self.job.files[name])
        self._read_modules(new.modules.values())
        self.digests = new.digests | self.digests
        differing = {name for name, found in new.digests.items() if sources.differs(self.digests[name], found)}
        differing |= (
            new.edited | ((new.recent | new.made) & self.digests.keys()) | (new.lacking & self.job.files.keys())
        )
        differing = self.scratch.others(differing)
        if incurable := (differing - self.job.files.keys()) | (differing & self.replaced):
            name = min(incurable)
            cause = "is not on every worker" if new.digests.get(name) == ABSENT else "differs between workers"
            raise RunError(
                f"{name} has changed during the run, or {cause}, and the study does not read it from a stored copy. "
                "The run has stopped, with no result of the other version stored. Put it back as it was, and resume. "
                + OWN_OUTPUT
            )
        if differing:
            self.replaced |= differing
            self.job = replace(self.job, needs_copy=True)
            if edited := sorted(name for name in differing - new.lacking if new.digests.get(name) != ABSENT):
                self.tell(f"{', '.join(edited)} has changed during the run, which goes on with the stored copy.")
            raise OutdatedError

    def leave_out(self, analysis: str, columns: set[str]) -> None:
        """Note the columns that differ between two computations of one unit."""
        if added := columns - self.left_out(analysis):
            self.tell(
                f"{', '.join(sorted(added))} of {analysis} differs when a unit is computed again, so it is left out "
                "when stored results are checked. Unless it is a time, look for a random draw that is not from rng."
            )
        self.is_dirty |= bool(added) or analysis not in self.unrepeatable
        self.unrepeatable.setdefault(analysis, set()).update(columns)

    def left_out(self, analysis: str) -> set[str]:
        known = (past.unrepeatable or () for past in self.pasts[analysis])
        return set(self.definition.unrepeatable).union(self.unrepeatable.get(analysis, ()), *known)

    def entries_at_start(self, carried: Collection[Key]) -> Entries:
        """What to record with the study's definition. `carried` are the stored cells that follow today's recipes."""
        recipes = self.recipes()
        used = {
            name
            for past in (*recipes.values(), *(p for own in self.pasts.values() for p in own))
            for name in past.sources
        }
        files = {name: content for name, content in self.job.files.items() if name in used}
        self.saved_cells = {key: self.reads.get(key, {}) | self.record.cells[key].reads for key in carried}
        self._announce(files.keys() - {name for past in self.record.recipes.values() for name in past.sources})
        self.saved_files, self.is_dirty = set(files), False
        return Entries(recipes, dict(self.saved_cells), files)

    def entries(self, packet: Packet) -> Entries:
        """What to record with a packet, so that no result is ever stored without what it rests on."""
        keys = {Key(self.keys[failure.condition], failure.analysis) for failure in packet.failures}
        for block in packet.blocks:
            keys |= {Key(self.keys[index], block.analysis) for index in np.unique(block.units[:, 0])}
        reads = {key: self.reads.get(key, {}) | self.saved_cells.get(key, {}) for key in keys}
        cells = {key: own for key, own in reads.items() if own != self.saved_cells.get(key)}
        self.saved_cells |= cells
        if not self.is_dirty:
            return Entries(cells=cells)
        added = (self.job.files.keys() & self.read_here) - self.saved_files
        dropped = self.saved_files - self.job.files.keys()
        self._announce(added)
        self.saved_files, self.is_dirty = (self.saved_files | added) - dropped, False
        return Entries(self.recipes(), cells, {name: self.job.files[name] for name in added}, dropped)

    def _announce(self, names: Collection[str]) -> None:
        """Nobody should share a database without knowing which files are in it."""
        if data := [name for name in names if not name.endswith(".py")]:
            self.tell(f"Storing {_listing(data)} in the database, with the study's code.")


class CheckedPool(Pool):
    """A pool whose every packet passes the ledger, so that no result of other code or files is stored."""

    ledger: Ledger

    def open_ledger(self, definition: Definition, record: Record) -> None:
        """Start the ledger from what is stored, and compute its job from now on."""
        self.ledger = Ledger(definition, self.job, record, self.tell, self._digests_of)
        self.renew(self.ledger.job)

    def _digests_of(self, names: list[str], folder: str) -> Digests:
        """The digests of sources that are not stored. On a cluster a worker is asked, as only it may have them."""
        if self.spec.local_workers():
            return sources.current_digests(names, folder)
        self.tell("Asking a worker for the state of the files and variables that the study reads.")
        try:
            return self.client.submit(sources.current_digests, names, folder, pure=False).result()
        except CancelledError:
            raise OutageError(LOST) from None

    def compute(self, schedule: Schedule, waiting: Callable[[], None] = lambda: None) -> Iterator[Packet]:
        for packet in super().compute(schedule, waiting):
            self.ledger.record_packet(packet)
            yield packet

    def retry_if_outdated(self, work: Callable[[], T]) -> T:
        """Do the work, and begin it again in new processes whenever the old ones had other files than the ledger."""
        while True:
            try:
                return work()
            except OutdatedError:
                self.renew(self.ledger.job)


def choices_of(job: Job, analysis: str) -> dict[str, str]:
    return {
        "the choice of generator": job.generate.reference,
        "the choice of function": job.analyses[analysis].reference,
    }


def _listing(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:10]) + (f" and {len(names) - 10:,} more files" if len(names) > 10 else "")


def _without(scratch: Scratch, job: Job) -> Job:
    files = {name: content for name, content in job.files.items() if name not in scratch}
    return replace(job, files=files, scratch=frozenset(scratch.entries))


def _processors(past: Recipe, job: Job) -> list[str]:
    """Units of other versions, or of no known processor, may be rounded unlike any that are computed today."""
    return past.processors if past.processors and past.versions == job.versions else ["another"]


def _moved(record: Record, folder: str) -> Record:
    """The record with its outside files under the names that they have for a study in `folder`."""

    def rename(recipe: Recipe, name: str) -> str:
        return sources.moved(name, recipe.folder, folder)

    recipes = {
        number: replace(
            old,
            sources={rename(old, name): found for name, found in old.sources.items()},
            modules={path: rename(old, name) for path, name in old.modules.items()},
            shared=[rename(old, name) for name in old.shared],
        )
        for number, old in record.recipes.items()
    }
    cells = {
        key: replace(cell, reads={rename(recipes[cell.recipe_id], name): first for name, first in cell.reads.items()})
        for key, cell in record.cells.items()
    }
    scratch = {rename(old, name) for old in record.recipes.values() for name in old.scratch}
    return Record(cells, recipes, record.scratch | scratch)
