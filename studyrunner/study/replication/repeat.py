"""Making sure that a unit's result follows from its stream alone, and not from what its process computed before.

The usual cause of that fault is a random generator that the study keeps between calls.
"""

import gc
import pickle
import random
from collections.abc import Iterable, MutableSequence, Sequence
from dataclasses import replace
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from studyrunner.study.provenance.importer import Importer
from studyrunner.study.r import session
from studyrunner.study.replication.agreement import differences, repeated
from studyrunner.study.replication.job import Job, Piece, cut
from studyrunner.study.replication.packet import Packet, Problem
from studyrunner.study.replication.replicate import Replicator, describe_error

MAX_OBJECTS = 20_000  # searched under each name, which may hold a long list of numbers
UNSEARCHED = (ModuleType, FrameType, random.SystemRandom)  # the first two lead to libraries' own generators
Kept = dict[str, Any]  # random generators, by a phrase that says where each is


class GuardedReplicator:
    """Computes a process's batches, and computes again whatever may rest on the state of the process."""

    def __init__(self, job: Job, importer: Importer, marker: MutableSequence[int]) -> None:
        self.job, self.importer, self.marker = job, importer, marker
        self.replicator = Replicator(job, importer.watcher, marker)
        self.kept: Kept = {}
        self.trusted: set[str] = set()  # kept generators that each unit sets anew
        self.batches = 0

    def run(self, pieces: Sequence[Piece], seconds: float) -> Packet:
        """At least one replication, and none that would start after `seconds`. A piece with a mode goes alone."""
        first = cut(pieces, 1)[0]
        if first[0].mode == "afresh":
            packet = self._afresh(first, 1)[0]
        elif first[0].mode == "twice":
            packet = self._twice(first)
        else:
            packet = self._guarded(pieces, seconds)
        watcher = self.importer.watcher
        watcher.account_for_changes(lambda: self._afresh(cut(pieces, packet.replications)[0], 1))
        return replace(packet, observed=watcher.report())

    def _guarded(self, pieces: Sequence[Piece], seconds: float = 0) -> Packet:
        """A batch, refused if it leaves a generator that the study keeps in another state each time."""
        self.batches += 1
        if self.batches.bit_count() == 1:  # ever rarer: a generator is made at import, or on first use
            self.kept = _kept_generators(self.importer.modules())
        watched = {holder: kept for holder, kept in self.kept.items() if holder not in self.trusted}
        before = _states(watched)
        packet = self.replicator.run(pieces, seconds)
        if (after := _states(watched)) == before:
            return packet
        self.replicator.run(cut(pieces, packet.replications)[0])
        for holder, state in _states(watched).items():
            if state != after[holder]:
                return replace(
                    packet,
                    refusal=f"{holder} keeps a random generator from one call to the next, so a result would depend on "
                    "the units computed before it, and if it is seeded, every worker would draw the same numbers. Draw "
                    "from the rng that each function is given.",
                )
        self.trusted |= {holder for holder in after if after[holder] != before[holder]}
        return packet

    def _afresh(self, pieces: Sequence[Piece], times: int) -> list[Packet]:
        """The pieces, several times over, in newly imported modules, whose caches are empty."""
        with self.importer.afresh(), session.current().afresh():
            try:
                replicator = Replicator(self.job, self.importer.watcher, self.marker)
            except Exception as error:  # as from code that may run only once in a process
                condition, start, _, analyses, _ = pieces[0]
                failures = [Problem(condition, start, name, *describe_error(error)) for name in analyses]
                return [Packet(1, 1.0, failures=failures)] * times
            return [replicator.run(pieces) for _ in range(times)]

    def _twice(self, pieces: Sequence[Piece]) -> Packet:
        """One replication, with the columns that differ when it is computed again."""
        first = self._guarded(pieces)
        second = first if first.refusal or not first.blocks else self._guarded(pieces)
        differing = _differing(first, second)
        returned = {block.analysis: set(block.values) - {"truth"} for block in first.blocks}
        refusal = second.refusal
        if not refusal and any(
            own and (own & self.job.measured or own >= returned[name]) for name, own in differing.items()
        ):
            refusal = self._carried_state(pieces)
        return replace(first, unrepeatable=differing, refusal=refusal)

    def _carried_state(self, pieces: Sequence[Piece]) -> str:
        """Unlike a time, a result that follows from the study's state is the same after each fresh start."""
        (first, second), (again,) = self._afresh(pieces, 2), self._afresh(pieces, 1)
        by_chance = _differing(first, again)
        for name, columns in _differing(first, second).items():
            if carried := columns - by_chance.get(name, columns):
                return (
                    f"The analysis {name} gives another {min(carried)} when it computes a replication a second time in "
                    "one process, and the first one again after a fresh import. So the study's code carries something "
                    "from call to call, such as a generator seeded at import, a counter, or an array that it alters in "
                    "place, and a result would depend on the units computed before it. Keep nothing between calls."
                )
        return ""


def _differing(first: Packet, second: Packet) -> dict[str, set[str]]:
    """The columns that differ in one replication, for each analysis that succeeded both times."""
    one, other = first.rows(), second.rows()
    return {unit[2]: set(differences(one[unit], other[unit], repeated)) for unit in one.keys() & other.keys()}


def _kept_generators(modules: Iterable[ModuleType]) -> Kept:
    """The random generators that the modules' names hold, if only in an object, a default, a closure or a cache."""
    modules = list(modules)
    own = {module.__name__ for module in modules}
    met = {id(np.random.get_bit_generator()), id(random.random.__self__)}  # type: ignore[attr-defined]
    found = {}
    for module in modules:
        for name, value in list(vars(module).items()):
            queue = [] if name.startswith("__") else [value]
            for part in queue:
                kind = type(part)  # `isinstance` would ask the object, which may be a proxy
                if id(part) in met or issubclass(kind, UNSEARCHED) or (kind is dict and "__builtins__" in part):
                    continue
                met.add(id(part))
                if issubclass(kind, np.random.BitGenerator | random.Random):
                    found[f"{name} in {module.__name__}.py"] = part
                elif issubclass(kind, FunctionType | type) and part.__module__ not in own:
                    continue
                elif kind is FunctionType:
                    queue += [part.__defaults__, part.__kwdefaults__, part.__closure__, part.__dict__]
                elif len(queue) < MAX_OBJECTS:
                    queue += gc.get_referents(part)[:MAX_OBJECTS]
    return found


def _states(kept: Kept) -> dict[str, bytes]:
    return {
        holder: pickle.dumps(found.getstate() if isinstance(found, random.Random) else (found.state, found.seed_seq))
        for holder, found in kept.items()
    }
