"""The order in which missing work is handed out."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from studyrunner.study.replication.job import Piece, count_replications, cut


class Schedule:
    """Conditions advance together, in rounds that each add an eighth, so a partial summary is balanced."""

    def __init__(self, work: Mapping[int, Sequence[Piece]]) -> None:
        self.remaining = sum(map(count_replications, work.values()))
        self._pieces = _rounds([deque(pieces) for pieces in work.values() if pieces])
        self._next: list[Piece] = []

    def take(self, count: int) -> list[Piece]:
        """The next `count` replications, or as many as there are."""
        batch: list[Piece] = []
        while count and self.remaining:
            head, self._next = cut(self._next or [next(self._pieces)], count)
            batch += head
            count -= count_replications(head)
            self.remaining -= count_replications(head)
        return batch

    def put_back(self, pieces: list[Piece]) -> None:
        self._next = pieces + self._next
        self.remaining += count_replications(pieces)


def _rounds(queues: list[deque[Piece]]) -> Iterator[Piece]:
    while queues:
        lowest = min(queue[0].start for queue in queues)
        stop = lowest + max(1, lowest // 8)
        for queue in queues:
            while queue and queue[0].start < stop:
                piece = queue.popleft()
                if piece.stop > stop:
                    queue.appendleft(piece._replace(start=stop))
                yield piece._replace(stop=min(stop, piece.stop))
        queues = [queue for queue in queues if queue]


def count_units(work: Mapping[int, Sequence[Piece]]) -> int:
    return sum((piece.stop - piece.start) * len(piece.analyses) for pieces in work.values() for piece in pieces)


def analyses_in(work: Mapping[int, Sequence[Piece]]) -> set[str]:
    return {name for pieces in work.values() for piece in pieces for name in piece.analyses}


def isolate(pieces: Sequence[Piece], index: int, analyses: Sequence[str]) -> tuple[Piece, list[Piece]]:
    """Those of the analyses that the replication at `index` has, as a piece of their own, and all the rest."""
    before, after = cut(pieces, index)
    (one,), after = cut(after, 1)
    chosen = tuple(name for name in one.analyses if name in analyses)
    others = tuple(name for name in one.analyses if name not in analyses)
    if others:
        before.append(one._replace(analyses=others))
    return one._replace(analyses=chosen), before + after
