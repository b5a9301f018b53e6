"""Deciding whether a study, as it now is, may add to what is stored under its name."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from studyrunner.engine.plan import Plan
from studyrunner.engine.pool import Pool
from studyrunner.errors import UserError
from studyrunner.store.database import Database
from studyrunner.store.samples import Rows, samples, stored_recipes
from studyrunner.study.job import Piece
from studyrunner.study.packet import Packet
from studyrunner.study.recipe import Recipe, change
from studyrunner.study.streams import condition_key
from studyrunner.study.where import describe

RELATIVE, ABSOLUTE = 1e-6, 1e-9  # another build of a library may round differently, but no more than this

Unit = tuple[int, int, str]  # the condition's place, the replication and the analysis
Reasons = dict[str, list[str]]  # by analysis


@dataclass
class Review:
    """How each analysis that has results differs from when they were computed."""

    values: Reasons = field(default_factory=dict)
    code: Reasons = field(default_factory=dict)
    versions: Reasons = field(default_factory=dict)
    fresh: set[str] = field(default_factory=set)  # changed, but with only failures to lose
    recipes: dict[str, Recipe] = field(default_factory=dict)  # the new ones, with the old versions where those differ


def review(database: Database, study: str, recipes: Mapping[str, Recipe]) -> Review:
    found = Review(recipes=dict(recipes))
    for name, (old, has_results) in database.read(lambda connection: stored_recipes(connection, study)).items():
        if name not in recipes:
            continue
        differences = change(old, recipes[name])
        if not has_results:
            if differences.values or differences.code:
                found.fresh.add(name)
        elif differences.values:
            found.values[name] = differences.values + differences.code
        elif differences.code:
            found.code[name] = differences.code
        elif differences.versions:
            found.versions[name] = differences.versions
            found.recipes[name] = recipes[name] | {"versions": old["versions"]}
    return found


def refusal(study: str, reasons: Reasons, *, may_accept: bool = False) -> UserError:
    phrases = list(dict.fromkeys(phrase for own in reasons.values() for phrase in own))
    ways = [
        "Undo the change, or give the study another name in its file.",
        f"Or run with --redo, which deletes the results of {', '.join(reasons)} and computes them again.",
    ]
    if may_accept:
        ways.append("Or, if the edit should not alter results, run with --accept-code-change, which checks that first.")
    listed = "".join(f"\n  {phrase}" for phrase in phrases[:10])
    return UserError(f"New results of {study} would not match the stored ones:{listed}\n" + "\n".join(ways))


def verify(database: Database, study: str, reasons: Reasons, pool: Pool) -> Reasons:
    """Recompute one stored replication of each condition. Returns the analyses that disagree, and how."""
    if not reasons:
        return {}
    pool.tell(f"{next(iter(reasons.values()))[0]}, so one stored replication of each condition is recomputed first.")
    places = {condition_key(condition): place for place, condition in enumerate(pool.job.conditions)}
    stored = database.read(lambda connection: {name: samples(connection, study, name) for name in reasons})
    expected: dict[Unit, Rows] = {}
    analyses: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name, found in stored.items():
        for key in found.keys() & places.keys():
            replication, rows = found[key]
            expected[places[key], replication, name] = rows
            analyses[places[key], replication].append(name)
    work = defaultdict(list)
    for (place, replication), names in sorted(analyses.items()):
        work[place].append(Piece(place, replication, replication + 1, tuple(names)))
    disagreeing: Reasons = {}
    for packet in pool.compute(Plan(work)):
        for (place, replication, name), text in _disagreements(packet, expected):
            where = f"in replication {replication} of {describe(pool.job.conditions[place]) or 'the study'}"
            disagreeing.setdefault(name, [*reasons[name], f"{name} disagrees {where}: {text}"])
        if len(disagreeing) == len(reasons):
            break
    return disagreeing


def _disagreements(packet: Packet, expected: Mapping[Unit, Rows]) -> Iterable[tuple[Unit, str]]:
    for failure in packet.failures:
        yield failure[:3], f"it now fails with {failure.category}: {failure.message}"
    computed: dict[Unit, Rows] = {
        (place, replication, block.analysis): {}
        for block in packet.blocks
        for place, replication in block.units.tolist()
    }
    for unit, record in packet.records():
        computed[unit][record.pop("method"), record.pop("target")] = record
    for unit, rows in computed.items():
        for text in _differences(expected[unit], rows):
            yield unit, text


def _differences(old: Rows, new: Rows) -> Iterable[str]:
    for method, target in old | new:
        before, after = old.get((method, target), {}), new.get((method, target), {})
        for name in before | after:
            a, b = before.get(name), after.get(name)
            are_numbers = isinstance(a, int | float) and isinstance(b, int | float)
            if not (math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE) if are_numbers else a == b):  # type: ignore[arg-type]
                yield f"{name} of {method} for {target} was {a!r} and is now {b!r}"
