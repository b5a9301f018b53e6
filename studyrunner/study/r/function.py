"""Calling a study's R functions as if they were Python's."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from studyrunner.errors import UserError
from studyrunner.study.definition.columns import OutputError, suggest
from studyrunner.study.provenance.fingerprint import label
from studyrunner.study.r import session
from studyrunner.study.r.session import RError, RWarning
from studyrunner.study.r.values import decode, integer_vectors

STATE_WORDS = 624  # of 32 bits, in R's default generator, the Mersenne Twister


def draw_state(rng: np.random.Generator) -> np.ndarray:
    """A whole state for R's generator. `set.seed` has 2³² states, of which a million units would share some."""
    return rng.bit_generator.random_raw(STATE_WORDS // 2)


class RParameter(NamedTuple):
    """Like `inspect.Parameter`, which refuses a name with a dot. A default that is no constant is None."""

    name: str
    kind: Any
    default: Any


class TimedColumns(dict[str, Any]):
    """What an R analysis returned, with the seconds that R measured for it."""

    seconds: float


class RData:
    """The data that an R generator has just made. They stay in R, and only a copy goes to a Python analysis."""

    def __init__(self, owner: session.Session) -> None:
        self.session = owner

    @cached_property
    def content(self) -> bytes:
        return self.session.request("data")

    def in_python(self) -> Any:
        return decode(self.content, as_data=True)

    def __deepcopy__(self, memo: Any) -> "RData":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self.in_python()]),)  # so that a pickle holds the data, and nothing of this package


class RFunction:
    """The function that `file.R:function` names, to be called like a Python one, with `rng` among the keywords."""

    def __init__(self, reference: str) -> None:
        file, _, self.name = reference.rpartition(":")
        self.session = session.current()
        self.file, self.path = file, self.session.watcher.workspace.folder / file
        self.marked = 0  # the files that are known to serve it
        self._load()

    def _load(self) -> None:
        number, found = self.session.define(self.path, self.name)
        if number is None:
            raise UserError(f"{self.file} has no function {self.name!r}. {suggest(self.name, found)}")
        self.number, self.process = number, self.session.process
        self.parameters = [
            RParameter(name, Parameter.VAR_KEYWORD, Parameter.empty)
            if name == "..."
            else RParameter(name, Parameter.POSITIONAL_OR_KEYWORD, default if has_default else Parameter.empty)
            for name, has_default, default in found
        ]

    def step(self, arguments: dict[str, Any], *, is_generator: bool) -> tuple[int, bool, dict[str, Any]]:
        """A call, as R takes it. The file is loaded again if R has been started anew."""
        if self.process is not self.session.process:
            self._load()
        return self.number, is_generator, arguments

    def __call__(self, /, *data: Any, rng: np.random.Generator, **arguments: Any) -> Any:
        given = () if not data or type(data[0]) is RData else data
        step = self.step(arguments, is_generator=not data)
        (outcome,) = run([step], [draw_state(rng)], given=given, needs_copy=not given)
        return self.returned(outcome, is_generator=not data)

    def returned(self, outcome: "Outcome", *, is_generator: bool) -> Any:
        """Act as the call did: note what code it used, warn, and then raise or return."""
        output, files = outcome.output, self.session.files[self.path]
        if outcome.notes or len(files) > self.marked:
            self.marked = len(files)
            used = ["", *(text for kind, text in outcome.notes if kind == "used")]
            self.session.watcher.note_ran(label(name, file) for name in used for file in files)
            for text in dict.fromkeys(text for kind, text in outcome.notes if kind == "warning"):
                warnings.warn(text, RWarning, stacklevel=1)
        if type(output) is not dict:
            if isinstance(output, Exception):
                raise output
            if is_generator:
                raise OutputError('It must return the data and the columns, as in: list(data, list(target = "mean"))')
            raise OutputError(
                "It must return a data frame, or a list in which each column has its own name, as in: "
                'list(target = "mean", estimate = 0.5)'
            )
        if is_generator:
            return RData(self.session), output
        columns = TimedColumns(output)
        columns.seconds = outcome.seconds
        return columns


@dataclass(slots=True)
class Outcome:
    """Of one call."""

    output: Any  # the columns, or an exception
    seconds: float = 0.0
    notes: Sequence[tuple[str, str]] = ()  # each is "warning" and its text, or "used" and a top-level name


def run(
    steps: Sequence[Any],
    states: Sequence[np.ndarray],
    *,
    needs_copy: bool,
    given: tuple[Any, ...] = (),
    limit: float = 0,
    deadline: float | None = None,
) -> list[Outcome]:
    """Have R call the steps in turn, over and over, once for each of the random states.

    It stops at an error, and begins no round after `limit` seconds. `given` holds the data, unless they are R's own.
    """
    seeds, failed = integer_vectors(np.array(states).view(np.int32)), []
    try:
        results = session.current().request("run", tuple(steps), seeds, limit, given, needs_copy, deadline=deadline)
    except RError as error:
        results, failed = error.results, [Outcome(error)]
    outputs, seconds, notes = results
    seconds = np.atleast_1d(decode(seconds)).tolist()
    try:
        outcomes = list(map(Outcome, decode(outputs), seconds)) + failed
    except OutputError as error:
        if len(seconds) > 1 or failed:
            raise
        outcomes = [Outcome(error)]
    for index, kind, text in notes:
        outcomes[index].notes = [*outcomes[index].notes, (kind, text)]
    return outcomes
