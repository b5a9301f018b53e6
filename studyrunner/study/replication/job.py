"""A study as workers get it, in plain values, and the pieces that its work is cut into."""

import importlib
import importlib.metadata
import platform
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any, Literal, NamedTuple

from studyrunner import __version__
from studyrunner.study.definition.code import Files, split_call
from studyrunner.study.provenance.r_code import is_r_call
from studyrunner.study.r.function import RFunction
from studyrunner.study.replication.streams import Keying

# The marker is memory that a study's process shares with its worker, which reads there which unit hung or crashed. It
# holds the index in the batch of the replication under way, the step within that, a count of the batches begun, whether
# the process is importing or compiling, and its nanoseconds of that so far.
MARKER = struct.Struct("5q")
REPLICATION, STEP, BATCHES, IS_PREPARING, PREPARATION = range(5)
IDLE, GENERATING = -2, -1  # the steps other than an analysis, which is given by its index
OUT_OF_MEMORY, R_ENDED = 71, 72  # the statuses with which a process ends after a MemoryError, and after its R has
Mode = Literal["once", "twice", "afresh"]  # the last is once, in newly imported modules


@dataclass(frozen=True)
class Call:
    reference: str  # file.py:function
    fixed: dict[str, Any]  # the settings and options that it gets
    factors: tuple[str, ...]  # the factor columns that it gets
    rng: str | None  # the parameter that gets its stream, if it draws at all
    keying: Keying = field(default_factory=Keying)  # of its stream
    defaults: dict[str, Any] = field(default_factory=dict)  # of its parameters, where a study file could hold them

    def function(self) -> Callable[..., Any]:
        if is_r_call(self.reference):
            return RFunction(self.reference)
        module, name = split_call(self.reference)
        return getattr(importlib.import_module(module), name)


def writable_defaults(parameters: Iterable[Parameter]) -> dict[str, Any]:
    """The parameters' defaults that could be written in a study file."""
    return {parameter.name: parameter.default for parameter in parameters if _is_writable(parameter.default)}


def _is_writable(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_writable(item) for key, item in value.items())
    return all(map(_is_writable, value)) if type(value) in (list, tuple) else type(value) in (bool, int, float, str)


@dataclass(frozen=True)
class Job:
    seed: int
    conditions: list[dict[str, Any]]
    generate: Call
    analyses: dict[str, Call]
    methods: dict[str, list[str]]  # by analysis
    files: Files
    folder: str
    versions: dict[str, str]
    needs_copy: bool = False  # the folder is being edited, so it is not used even where it holds the same files
    scratch: frozenset[str] = frozenset()  # the entries of a `Scratch`: what the study is known to write
    measured: frozenset[str] = frozenset()  # the columns that measures rest on, less any extra `unrepeatable` ones

    @property
    def packages(self) -> set[str]:
        references = [call.reference for call in (self.generate, *self.analyses.values())]
        return {split_call(reference)[0].split(".")[0] for reference in references if not is_r_call(reference)}


class Piece(NamedTuple):
    """Consecutive replications of one condition, which is given by its index in the study."""

    condition: int
    start: int
    stop: int
    analyses: tuple[str, ...]
    mode: Mode = "once"


def count_replications(pieces: Iterable[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in pieces)


def cut(pieces: Sequence[Piece], count: int) -> tuple[list[Piece], list[Piece]]:
    """The first `count` replications, and the rest."""
    head, tail = [], []
    for piece in pieces:
        middle = min(piece.start + count, piece.stop)
        count -= middle - piece.start
        if middle > piece.start:
            head.append(piece._replace(stop=middle))
        if middle < piece.stop:
            tail.append(piece._replace(start=middle))
    return head, tail


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """The versions of Python, this package and those of the libraries that have one, by the name that is imported."""
    found = {"python": ".".join(platform.python_version_tuple()[:2]), "studyrunner": __version__}
    distributions = None
    for name in sorted(set(libraries) - set(found) - sys.stdlib_module_names):
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            distributions = distributions or importlib.metadata.packages_distributions()  # slow, so only if needed
            if name in distributions:
                found[name] = importlib.metadata.version(distributions[name][0])
    return found
