"""Which units are still to be computed. A unit that is done has a row in `units`, its *mark*."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.request import Shard
from studyrunner.study.replication.job import Piece

Span = tuple[int, int]  # a start and a stop

# Marks are nearly always 1 to n, which the count and the maximum show without reading them out.
COUNTS = """
    SELECT condition_id, analysis_id, count(*), max(replication) FROM units
    WHERE condition_id IN (SELECT id FROM conditions WHERE study_id = :study) GROUP BY condition_id, analysis_id"""
GAPS = """
    SELECT previous + 1, replication FROM (
      SELECT replication, COALESCE(lag(replication) OVER (ORDER BY replication), 0) AS previous FROM units
      WHERE condition_id = :condition AND analysis_id = :analysis
    ) marks WHERE replication > previous + 1"""
FAILED = """
    SELECT condition_id, analysis_id, replication FROM failures
    WHERE condition_id IN (SELECT id FROM conditions WHERE study_id = :study)"""


def missing(study: StoredStudy, wanted: Mapping[int, int], with_failed: bool = False) -> dict[int, list[Piece]]:
    """The work that is left, in order, for each condition.

    `wanted` maps a condition's position in the study to its number of replications.
    """
    stored = {(row[0], row[1]): row[2:] for row in study.execute(COUNTS, {"study": study.id})}
    failed = defaultdict(list)
    if with_failed:
        for condition, analysis, replication in study.execute(FAILED, {"study": study.id}):
            failed[condition, analysis].append((replication, replication + 1))
    work = {}
    for place, replications in wanted.items():
        condition, spans = study.condition_ids[place], {}
        for name in study.definition.analyses_of[place]:
            analysis = study.analysis_ids[name]
            count, highest = stored.get((condition, analysis), (0, 0))
            gaps = [(highest + 1, replications + 1)]
            if count < highest:
                gaps += map(tuple, study.execute(GAPS, {"condition": condition, "analysis": analysis}))
            spans[name] = [(start, min(stop, replications + 1)) for start, stop in gaps] + failed[condition, analysis]
        if pieces := list(_pieces(place, spans)):
            work[place] = pieces
    return work


def share_of(shard: Shard, work: Mapping[int, list[Piece]], wanted: Mapping[int, int]) -> dict[int, list[Piece]]:
    """The part of the `missing` work that is dealt to one shard."""
    share = {
        place: [
            Piece(place, replication, replication + 1, piece.analyses)
            for piece in work.get(place, ())
            for replication in shard.within(piece.start, piece.stop, rank, replications)
        ]
        for rank, (place, replications) in enumerate(wanted.items())
    }
    return {place: pieces for place, pieces in share.items() if pieces}


def _pieces(condition: int, spans: Mapping[str, list[Span]]) -> Iterator[Piece]:
    """Cut at every edge of a span, so that analyses that miss the same replication share its data."""
    edges: dict[int, list[tuple[str, int]]] = defaultdict(list)
    for name, own in spans.items():
        for start, stop in own:
            if start < stop:
                edges[start].append((name, 1))
                edges[stop].append((name, -1))
    depth = dict.fromkeys(spans, 0)
    for start, stop in pairwise(sorted(edges)):
        for name, step in edges[start]:
            depth[name] += step
        if analyses := tuple(name for name in spans if depth[name]):
            yield Piece(condition, start, stop, analyses)
