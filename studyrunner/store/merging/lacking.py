"""Which shards a merged study lacks, and the commands that would supply them."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from studyrunner.phrases import counted, listed
from studyrunner.store.connection.address import short_path
from studyrunner.store.merging.absorb import last_run
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.request import Request, Shard
from studyrunner.store.writing.missing import missing
from studyrunner.study.definition.columns import shown

MOST_COMMANDS = 10


@dataclass(frozen=True)
class Part:
    """A study in one of the inputs."""

    path: Path
    request: Request
    is_running: bool
    file: str  # the path of its study file


@dataclass(frozen=True)
class Lacking:
    units: int  # of those that the study's last run asked for, from all its shards together
    missing: list[int] = field(default_factory=list)  # shards that owe some of them, and are not among the inputs
    unfinished: list[int] = field(default_factory=list)  # those that are
    advice: list[str] = field(default_factory=list)  # sentences for the user


def lacking(study: StoredStudy, parts: Sequence[Part]) -> Lacking:
    wanted = study.request.wanted(study.definition)
    work = missing(study, wanted)
    units = sum((piece.stop - piece.start) * len(piece.analyses) for pieces in work.values() for piece in pieces)
    if not units:
        return Lacking(0)
    resume = study.database.command("resume", study.name)
    request = last_run(study)[1]
    if not request.shard:
        return Lacking(units, advice=[f"It lacks {counted(units, 'unit')}. Compute those with: {resume}"])

    count, owing = Shard.parse(request.shard).of, set[int]()
    for rank, (place, replications) in enumerate(wanted.items()):
        for piece in work.get(place, ()):
            # The first round and the last of a long piece show all who share in it.
            span = range(piece.start, piece.stop)
            owing.update(Shard.owner(one, rank, replications, count).number for one in {*span[:count], *span[-count:]})
    shards = [(Shard.parse(part.request.shard), part) for part in parts if part.request.shard]
    given = {shard.number: part for shard, part in shards if shard.of == count}
    absent, unfinished = sorted(owing - given.keys()), sorted(owing & given.keys())
    running = [number for number in unfinished if given[number].is_running]

    def command(number: int) -> str:
        own, part = replace(study.request, shard=str(Shard(number, count))), given.get(number)
        path = short_path(part.path) if part else _named_like(given, number)
        is_resumable = part and part.request == own
        words = ["resume", study.name] if is_resumable else ["run", short_path(Path(study.path)), *_options(own)]
        return f"  {shlex.join(['studyrunner', *words, '--db', path])}"

    advice = [f"Still running: {_shards(running, count)}."] if running else []
    for state, numbers in (("Missing", absent), ("Unfinished", [n for n in unfinished if n not in running])):
        if numbers:
            advice.append(f"{state}: {_shards(numbers, count)}. Run:")
            advice += map(command, numbers[:MOST_COMMANDS])
            advice += ["  and likewise the others."] if len(numbers) > MOST_COMMANDS else []
    advice.append(f"Then merge again. Or compute the {counted(units, 'unit')} in the merged database: {resume}")
    return Lacking(units, absent, unfinished, advice)


def _shards(numbers: list[int], count: int) -> str:
    return f"shard{'s' if len(numbers) > 1 else ''} {listed(numbers, most=100)} of {count}"


def commands_to_rerun(parts: Sequence[Part]) -> str:
    """A line for each input, with the command that runs it as it last ran, from a study file that all of them share."""
    files = {part.file for part in parts}
    file = short_path(Path(*files)) if len(files) == 1 else "STUDY.toml"
    words = (["studyrunner", "run", file, *_options(part.request), "--db", short_path(part.path)] for part in parts)
    lines = list(map(shlex.join, words))
    if len(lines) > MOST_COMMANDS:  # the last is the one that differs from the rest
        lines[MOST_COMMANDS - 1 :] = [lines[-1], "and likewise the others."]
    return "".join(f"\n  {line}" for line in lines)


def _named_like(given: dict[int, Part], number: int) -> str:
    """A file's name for a shard, after the pattern of the lowest other's, in which any leading zeros show."""
    for other, part in sorted(given.items()):
        if found := re.fullmatch(rf"(.*\D|)(0*{other})(\D.*|)", short_path(part.path)):
            return f"{found[1]}{number:0{len(found[2]) if found[2][0] == '0' else 1}}{found[3]}"
    return f"part{number}.db"


def _options(request: Request) -> list[str]:
    pairs = [("shard", request.shard), ("replications", request.replications), ("timeout", request.timeout)]
    pairs += [("where", f"{name}={shown(level, 'text')}") for name, levels in request.where.items() for level in levels]
    return [word for option, value in pairs if value for word in (f"--{option}", str(value))]
