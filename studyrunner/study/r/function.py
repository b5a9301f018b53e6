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
from studyrunner.study.r.values import Encoded, decode, integer_vectors

LECUYER = 10407  # begins R's .Random.seed: L'Ecuyer-CMRG, with inversion for normals and rejection for `sample`


def draw_state(rng: np.random.Generator) -> np.ndarray:
    """The bits of a whole state for R's generator. `set.seed` has 2³² states, so a million units would share some."""
    return rng.bit_generator.random_raw(3)


def _random_seeds(states: Sequence[np.ndarray]) -> Encoded:
    """Each state as R's `.Random.seed`. Its six words have 31 bits, which keeps them below the generator's moduli."""
    words = np.array(states, "<u8").view("<u4") >> 1
    return integer_vectors(np.insert(words, 0, LECUYER, axis=1))


def _outputs(by_step: tuple[Any, ...]) -> list[Any]:
    """Each call's output, in the order of the calls. Those of a step may have come as one table; see `serve.R`."""
    outputs: list[Any] = [None] * sum(count for count, _ in by_step)
    for index, (_, own) in enumerate(by_step):
        if type(own) is dict:
            columns = (column.tolist() if type(column) is np.ndarray else column for column in own.values())
            own = [dict(zip(own, row, strict=True)) for row in zip(*columns, strict=True)]
        outputs[index :: len(by_step)] = own
    return outputs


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
        self.files, self.files_noted = self.session.files[self.path], 0  # and how many of them the watcher knows of
        self.used: list[str] = []  # the top-level names that it has used, and that the watcher does not yet know of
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

    def number_in_r(self) -> int:
        """The file is loaded again if R has been started anew."""
        if self.process is not self.session.process:
            self._load()
        return self.number

    def __call__(self, /, *data: Any, rng: np.random.Generator, **arguments: Any) -> Any:
        given = () if not data or type(data[0]) is RData else data
        (outcome,) = run([(self, not data, arguments)], [draw_state(rng)], given=given)
        return self.returned(outcome, is_generator=not data)

    def returned(self, outcome: "Outcome", *, is_generator: bool) -> Any:
        """Act as the call did: note what code it used, warn, and then raise or return."""
        output = outcome.output
        if self.used or len(self.files) > self.files_noted:
            self.session.watcher.note_ran(label(name, file) for name in ("", *self.used) for file in self.files)
            self.used, self.files_noted = [], len(self.files)
        for text in outcome.warnings:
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
    warnings: tuple[str, ...] = ()


def run(
    steps: Sequence[tuple[RFunction, bool, dict[str, Any]]],
    states: Sequence[np.ndarray],
    *,
    given: tuple[Any, ...] = (),
    limit: float = 0,
    deadline: float | None = None,
) -> list[Outcome]:
    """Have R call the steps in turn, over and over, once for each of the random states. It stops at an error.

    Parameters
    ----------
    steps
        Each is a function, whether it is the generator, and its arguments.
    states
        From `draw_state`.
    given
        The data, unless they are those that R has generated last.
    limit
        Seconds after which R begins no further round of the steps.
    deadline
        Seconds of silence after which R is stopped.
    """
    calls = tuple((function.number_in_r(), *rest) for function, *rest in steps)
    seeds, failed = _random_seeds(states), []
    try:
        results = session.current().request("run", calls, seeds, limit, given, deadline=deadline)
    except RError as error:
        results, failed = error.results, [Outcome(error)]
    outputs, seconds, notes = results
    try:
        outcomes = list(map(Outcome, _outputs(decode(outputs)), np.atleast_1d(seconds).tolist())) + failed
    except OutputError as error:
        if len(states) > 1:  # which call is at fault cannot be told
            raise
        outcomes = [Outcome(error)]
    for index, kind, text in notes:
        if kind == "used":
            steps[index % len(steps)][0].used.append(text)
        else:
            outcomes[index].warnings += (text,)
    return outcomes
