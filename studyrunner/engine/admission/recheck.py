"""Recomputing stored units, which shows the changes that no file does."""

import itertools
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from studyrunner.engine.admission.changes import Change
from studyrunner.engine.admission.ledger import CheckedPool
from studyrunner.engine.schedule import Schedule
from studyrunner.store.connection.database import Database
from studyrunner.store.writing.provenance import Key
from studyrunner.store.writing.samples import sample
from studyrunner.study.definition.columns import RESERVED
from studyrunner.study.definition.where import describe
from studyrunner.study.replication.agreement import Tolerance, differences, loose, repeated, strict
from studyrunner.study.replication.job import Mode, Piece
from studyrunner.study.replication.packet import Packet, Rows, Unit

Sample = tuple[Key, int]  # a cell, and the replication from which to take its next success

# For an analysis with no sign of a change, and with one: the share of the units to come that is recomputed; the seconds
# of computing within which more are; and the most of either.
ROUTINE, THOROUGH = (0.02, 0.2, 100), (0.1, 2.0, 1000)
MACHINE_FAILURES = ("Timeout", "WorkerDied")  # failures that tell of the machine: such a unit is simply not compared
GIVEN = {"method", "target", "is_null", "truth"}  # columns that agree whatever an analysis finds


class Recheck:
    """`changes` has the cells that may be recomputed. What is found collects in `disagreeing` and `columns`."""

    def __init__(self, database: Database, pool: CheckedPool, changes: Mapping[Key, Change]) -> None:
        self.database, self.pool, self.ledger, self.changes = database, pool, pool.ledger, changes
        self.cells = self.ledger.record.cells
        self.disagreeing: dict[str, str] = {}  # by analysis, how
        self.columns: dict[str, set[str]] = defaultdict(set)  # by analysis, those of its recomputed units
        self.tolerances: dict[Key, Tolerance] = {}

    def readers(self, cells: Mapping[Key, set[str]], known: Collection[Key]) -> dict[Key, set[str]]:
        """Which of the cells use their changed sources, seen in modules whose caches are empty.

        If a cell reads one in some replications only, no sample can clear another, so all of that analysis's count.
        `known` are those that have been seen to read them before.
        """
        samples = [(key, start) for key in cells for start in (1, self.cells[key].highest)]
        opened: dict[Key, list[set[str]]] = defaultdict(list)
        for packet in self._compute(self._stored(samples), "afresh"):
            for index, _, analysis in (*packet.rows(), *(failure[:3] for failure in packet.failures)):
                key = Key(self.ledger.keys[index], analysis)
                used = cells[key] & packet.observed.reads.get((index, analysis), {}).keys()
                opened[key].append(cells[key] if packet.failures else used)
        by_chance = {
            key.analysis
            for key, found in opened.items()
            if any(used != found[0] for used in found) or (key in known and not all(found))
        }
        return {
            key: set().union(*opened[key]) or cells[key]
            for key in cells
            if any(opened[key]) or key.analysis in by_chance
        }

    def compare(self, keys: Collection[Key], work: Mapping[str, int], thorough: Collection[str]) -> None:
        """Recompute units of these cells, for the number of units that each analysis has yet to compute.

        A `thorough` analysis has at least one recomputed in each cell that shows a difference, and any other has one.
        """
        by_analysis = defaultdict(list)
        for key in keys:
            by_analysis[key.analysis].append(key)
        queues, first = {}, []
        for name, own in by_analysis.items():
            share, seconds, most = THOROUGH if name in thorough else ROUTINE
            queue = self._samples(own, most)
            required = self._required(own) if name in thorough else []
            first += [*required, *itertools.islice(queue, max(int(share * work.get(name, 0)), not required))]
            queues[name] = queue, seconds
        spent = self._compare(first)
        for size in (2**power for power in itertools.count(1)):
            affordable = [queue for queue, seconds in queues.values() if 2 * spent < seconds]
            if not (more := [found for queue in affordable for found in itertools.islice(queue, size)]):
                break
            spent += self._compare(more)

    def shortfall(self, analysis: str) -> str | None:
        """What kept an analysis's stored results from being compared, as a phrase about them."""
        columns, left_out = self.columns[analysis], self.ledger.left_out(analysis)
        if not columns:
            return "run out of time or memory when they are computed again"
        if uncompared := columns & left_out & self.ledger.job.measured:
            return f"differ each time they are computed, in {', '.join(sorted(uncompared))}"
        return None if columns - GIVEN - left_out else "differ each time they are computed"

    def _required(self, keys: Iterable[Key]) -> list[Sample]:
        """The first replication of each cell that shows a difference, and one that read each of its changed sources."""
        return [
            (key, start)
            for key in keys
            if (change := self.changes[key]).hints or change.code
            for start in {1, *(first for name, first in self.cells[key].reads.items() if name in change.sources)}
        ]

    def _samples(self, keys: list[Key], most: int) -> Iterator[Sample]:
        """Units at random, from each cell in turn. As the study grows, each run takes others."""
        rng = random.Random(sum(self.cells[key].units for key in keys))
        chosen, rounds = rng.sample(keys, min(most, len(keys))), -(-most // len(keys))
        stored = [range(1, self.cells[key].highest + 1) for key in chosen]
        starts = [rng.sample(own, min(rounds, len(own))) for own in stored]
        turns = (zip(chosen, turn, strict=True) for turn in itertools.zip_longest(*starts))
        return itertools.islice(((key, start) for turn in turns for key, start in turn if start), most)

    def _stored(self, samples: Iterable[Sample]) -> dict[Unit, Rows]:
        wanted = [(key, start) for key, start in samples if key.analysis not in self.disagreeing]
        found = self.database.read(lambda connection: [sample(connection, self.cells[k], start) for k, start in wanted])
        return {
            (self.ledger.indices[key.condition], replication, key.analysis): rows
            for (key, _), (replication, rows) in zip(wanted, found, strict=True)
        }

    def _compute(self, units: Iterable[Unit], mode: Mode = "once") -> Iterator[Packet]:
        """Analyses of one replication share its data, unless each is to start afresh."""
        shared = defaultdict(list)
        for index, replication, analysis in sorted(units):
            shared[index, replication, analysis if mode == "afresh" else ""].append(analysis)
        work = defaultdict(list)
        for (index, replication, _), analyses in shared.items():
            work[index].append(Piece(index, replication, replication + 1, tuple(analyses), mode))
        return self.pool.compute(Schedule(work))

    def _compare(self, samples: Iterable[Sample]) -> float:
        """Returns the seconds of computing."""
        stored, seconds = self._stored(samples), 0.0
        while stored:
            doubt = None
            for packet in self._compute(list(stored)):
                seconds += packet.seconds
                doubt = self._judge(packet, stored)
                if doubt or {unit[2] for unit in stored} <= self.disagreeing.keys():
                    break
            if doubt:
                self._try_elsewhere(*doubt)
            stored = {unit: rows for unit, rows in stored.items() if unit[2] not in self.disagreeing}
        return seconds

    def _judge(self, packet: Packet, stored: dict[Unit, Rows]) -> tuple[Unit, Rows, dict[str, str]] | None:
        """Take the packet's units out of `stored`, up to the first that differs. Returns it, with its differences."""
        for failure in packet.failures:
            del stored[failure[:3]]
            if failure.category not in MACHINE_FAILURES:
                self._disagree(failure[:3], f"it now fails with {failure.category}: {failure.message}")
        for unit, rows in packet.rows().items():
            if found := self._differences(unit, stored.pop(unit), rows, packet.observed.processor):
                return unit, rows, found
        return None

    def _differences(self, unit: Unit, old: Rows, new: Rows, processor: str) -> dict[str, str]:
        """Six digits are asked of an edit, where the processor and the libraries are those of the stored units."""
        key = self._key(unit)
        recipe, is_edit = self.ledger.record.recipes[self.cells[key].recipe_id], self.changes[key].is_edit
        is_alike = recipe.processors == [processor] and recipe.versions == self.pool.job.versions
        left_out = self.ledger.left_out(key.analysis)
        types = {
            name: type(value) for row in new.values() for name, value in row.items() if name not in GIVEN | left_out
        }
        self.columns[key.analysis].update(*new.values())
        found = {column: text for column, text in differences(old, new, strict).items() if column not in left_out}
        if not found or (is_alike and is_edit):
            return found
        if key not in self.tolerances:
            self.tolerances[key] = loose([old, *self._stored(self._samples([key], 10)).values()])
        serious, counts = set(differences(old, new, self.tolerances[key])), {n for n in types if types[n] is int}
        if is_alike:
            serious |= counts
        elif not is_edit and float in types.values():
            serious -= counts  # such as the number of iterations, while the estimates agree
        return {column: text for column, text in found.items() if column in serious}

    def _try_elsewhere(self, unit: Unit, rows: Rows, found: dict[str, str]) -> None:
        """Compute a unit in a new process. A column that differs again, as a time does, is left out."""
        key = self._key(unit)
        is_untested = self.ledger.record.recipes[self.cells[key].recipe_id].unrepeatable is None
        # A column that could be repeated is not excused by an edit that has made it random, nor is a measure's column.
        if is_untested or not (self.changes[key].code or found.keys() & RESERVED):
            self.pool.renew(self.ledger.job)
            for packet in self._compute([unit], "twice"):
                self.ledger.leave_out(key.analysis, set(differences(rows, packet.rows().get(unit, rows), repeated)))
        if left := [column for column in found if column not in self.ledger.left_out(key.analysis)]:
            cure = f' (if it is a time or the like, add unrepeatable = ["{left[0]}"] to the study file)'
            self._disagree(unit, found[left[0]] + (cure if len(left) == 1 and left[0] not in RESERVED else ""))

    def _key(self, unit: Unit) -> Key:
        return Key(self.ledger.keys[unit[0]], unit[2])

    def _disagree(self, unit: Unit, text: str) -> None:
        index, replication, analysis = unit
        where = f"in replication {replication} of {describe(self.pool.job.conditions[index]) or 'the study'}"
        self.disagreeing.setdefault(analysis, f"{analysis} disagrees {where}: {text}")
