"""Making sure that a unit's result follows from its stream alone, and not from what its process computed before."""

from collections.abc import MutableSequence, Sequence
from dataclasses import replace

from studyrunner.study.definition.columns import OUTCOMES
from studyrunner.study.provenance.agreement import differences, repeated
from studyrunner.study.provenance.importer import Importer
from studyrunner.study.replication import generators
from studyrunner.study.replication.job import Job, Piece, cut
from studyrunner.study.replication.packet import Packet, Problem
from studyrunner.study.replication.replicate import Replicator, details_of


class Repeater:
    """Computes a process's batches, and computes again whatever may rest on the state of the process."""

    def __init__(self, job: Job, importer: Importer, marker: MutableSequence[int]) -> None:
        self.job, self.importer, self.marker = job, importer, marker
        self.replicator = Replicator(job, importer.watcher, marker)
        self.kept: generators.Kept = {}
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
            self.kept = generators.kept_in(self.importer.modules())
        watched = {place: kept for place, kept in self.kept.items() if place not in self.trusted}
        before = generators.states(watched)
        packet = self.replicator.run(pieces, seconds)
        if (after := generators.states(watched)) == before:
            return packet
        self.replicator.run(cut(pieces, packet.replications)[0])
        for place, state in generators.states(watched).items():
            if state != after[place]:
                return replace(
                    packet,
                    refusal=f"{place} keeps a random generator from one call to the next, so a result would depend on "
                    "the units computed before it, and if it is seeded, every worker would draw the same numbers. Draw "
                    "from the rng that each function is given.",
                )
        self.trusted |= {place for place in after if after[place] != before[place]}
        return packet

    def _afresh(self, pieces: Sequence[Piece], times: int) -> list[Packet]:
        """The pieces, several times over, in newly imported modules, whose caches are empty."""
        with self.importer.afresh():
            try:
                replicator = Replicator(self.job, self.importer.watcher, self.marker)
            except Exception as error:  # as from code that may run only once in a process
                condition, start, _, analyses, _ = pieces[0]
                failures = [Problem(condition, start, name, *details_of(error)) for name in analyses]
                return [Packet(1, 1.0, failures=failures)] * times
            return [replicator.run(pieces) for _ in range(times)]

    def _twice(self, pieces: Sequence[Piece]) -> Packet:
        """One replication, with the columns that differ when it is computed again."""
        first = self._guarded(pieces)
        second = first if first.refusal or not first.blocks else self._guarded(pieces)
        differing = _differing(first, second)
        returned = {block.analysis: set(block.values) - {"truth"} for block in first.blocks}
        refusal = second.refusal
        if not refusal and any(own and (own & OUTCOMES or own >= returned[name]) for name, own in differing.items()):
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
