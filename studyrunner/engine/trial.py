"""Trying one replication before the rest, so that a typo costs seconds and only one worker compiles."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from studyrunner.engine.pool import Pool
from studyrunner.engine.schedule import Schedule, analyses_in, isolate
from studyrunner.study.replication.job import Piece, count_replications
from studyrunner.study.replication.packet import Packet, Problem

MIN_TRIES, MAX_TRIES = 3, 20
TRIAL_SECONDS = 10.0  # after which no more than MIN_TRIES are made
NOTICE_SECONDS = 3.0  # after which the user is told why nothing has been stored yet
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # steps of this share of the conditions spread the tries over them


@dataclass(frozen=True)
class Trial:
    packets: list[Packet]
    failing: dict[str, list[Problem]]  # the analyses that never succeeded
    should_stop: bool

    def only_failures(self) -> Packet:
        return Packet(0, failures=[problem for problems in self.failing.values() for problem in problems])

    def explain(self) -> str:
        name, problems = max(self.failing.items(), key=lambda item: item[1][0].is_programming_error)
        return (
            f"{problems[0].traceback.rstrip()}\nThe analysis {name} failed in each replication tried ({len(problems)})."
        )


def run_trial(pool: Pool, work: dict[int, list[Piece]], *, twice: bool) -> Trial:
    """Compute one replication, taking it out of `work`; `twice`, to see which of its columns can be repeated.

    An analysis that this replication lacks is tried in another. One failure may be bad luck in the data, so an analysis
    that fails is tried in other conditions too. The run should stop if nothing succeeds, or if an analysis always fails
    with a programming error, such as a NameError.
    """
    started = time.monotonic()
    notices = ["Trying one replication before the rest. A first run also compiles numerical code, once."]

    def waiting() -> None:
        if notices and time.monotonic() - started > NOTICE_SECONDS:
            pool.tell(notices.pop())

    packets: list[Packet] = []
    failing: dict[str, list[Problem]] = {}
    succeeded: set[str] = set()
    for attempt in itertools.count():
        most = MIN_TRIES if time.monotonic() - started > TRIAL_SECONDS else MAX_TRIES
        analyses = [name for name in pool.job.analyses if name not in succeeded and len(failing.get(name, ())) < most]
        firsts = {index: _first(pieces, analyses) for index, pieces in work.items()}
        indices = [index for index, first in firsts.items() if first is not None]
        if not indices:
            break
        index = indices[int(attempt * GOLDEN_RATIO % 1 * len(indices))]
        piece, work[index] = isolate(work[index], firsts[index] or 0, analyses)
        for packet in pool.compute(Schedule({index: [piece._replace(mode="twice" if twice else "once")]}), waiting):
            packets.append(packet)
            for problem in packet.failures:
                failing.setdefault(problem.analysis, []).append(problem)
            for block in packet.blocks:
                failing.pop(block.analysis, None)
                succeeded.add(block.analysis)
    is_broken = any(all(problem.is_programming_error for problem in problems) for problems in failing.values())
    all_fail = analyses_in(work) <= failing.keys() and not any(packet.blocks for packet in packets)
    return Trial(packets, failing, is_broken or all_fail)


def _first(pieces: Sequence[Piece], analyses: Sequence[str]) -> int | None:
    """The index among the pieces' replications of the first that has one of these analyses."""
    found = next((number for number, piece in enumerate(pieces) if set(piece.analyses) & set(analyses)), None)
    return None if found is None else count_replications(pieces[:found])
