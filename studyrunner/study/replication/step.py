"""One of a study's functions with its random stream, and the running ahead of quick R functions."""

import copy
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from studyrunner.study.definition.columns import OutputError
from studyrunner.study.r.function import Outcome, RData, RFunction, draw_state, run
from studyrunner.study.r.session import REndedError
from studyrunner.study.replication.job import Call
from studyrunner.study.replication.streams import Stream

# One exchange with R costs about 0.2 ms, which is nothing beside a replication of more than QUICK seconds. Quicker ones
# go to R for AHEAD seconds at a time, and an R that takes PATIENCE seconds over that is taken to hang.
QUICK, AHEAD, PATIENCE = 0.005, 0.025, 2.0


class Step:
    """One of a study's functions, with its stream. The generator's `name` is empty."""

    def __init__(self, call: Call, seed: int, name: str = "", *, seeds_globals: bool = False) -> None:
        self.call, self.name, self.function, self.stream = call, name, call.function(), Stream(seed, name)
        self.seeds_globals = seeds_globals
        self.outcomes: dict[int, Outcome] = {}  # by replication of the condition under way, if R has run ahead

    def arguments(self, condition: dict[str, Any]) -> dict[str, Any]:
        return self.call.fixed | {column: condition[column] for column in self.call.factors}

    def bound(self, condition: dict[str, Any]) -> Callable[..., Any]:
        """The function in one condition, to be called with the replication's number, and the data if it takes any."""
        function, stream, rng, key = self.function, self.stream, self.call.rng, self.call.keying.key(condition)
        arguments = self.arguments(condition)
        mutable = {name: value for name, value in arguments.items() if isinstance(value, list | dict)}
        self.outcomes.clear()

        def call(replication: int, *data: Any) -> Any:
            if data and type(data[0]) is RData:
                data = (data[0].in_python(),)
            if self.seeds_globals:
                words = stream.at(f"global {key}", replication).integers(2**32, size=4, dtype=np.uint32)
                np.random.seed(words)
                random.seed(words.tobytes())
            if rng:
                arguments[rng] = stream.at(key, replication)
            if mutable:  # a function that altered a list would alter the replications after it
                arguments.update(copy.deepcopy(mutable))
            return function(*data, **arguments)

        def call_r(replication: int, *data: Any) -> Any:
            if outcome := self.outcomes.pop(replication, None):
                return function.returned(outcome, is_generator=not data)  # type: ignore[attr-defined]
            return function(*data, rng=stream.at(key, replication), **arguments)

        return call_r if isinstance(function, RFunction) else call


class RunAhead:
    """Has R compute many replications in one request, when their functions are all R's and are very quick.

    The calls, their order and their random states are those of one call at a time, and so are the results. But the
    worker cannot tell which unit has crashed or hung in such a request. So if one does, R is started anew, and from
    then on gets one call at a time.
    """

    def __init__(self) -> None:
        self.is_allowed = True

    def begin(self, steps: Sequence[Step], condition: dict[str, Any]) -> bool:
        """Turn to a condition, with its generator and analyses. False if R cannot run ahead with those."""
        self.steps, self.condition = steps, condition
        self.last, self.count = -np.inf, 1  # when it was last called upon, and the replications computed since
        return self.is_allowed and all(isinstance(step.function, RFunction) for step in steps)

    def prepare(self, replication: int, stop: int) -> None:
        """Give the steps their outcomes from this replication on, if those just computed were quick."""
        steps: Any = self.steps
        if replication in steps[0].outcomes:
            return
        now = time.perf_counter()
        pace, self.last, self.count = (now - self.last) / self.count, now, 1
        if pace > QUICK or not self.is_allowed:
            return
        # A request that ended early, at an error, makes the pace look slow, and so the next one is short.
        replications = range(replication, min(stop, replication + int(AHEAD / pace)))
        keyed = [(step, step.call.keying.key(self.condition)) for step in steps]
        states = [draw_state(step.stream.at(key, number)) for number in replications for step, key in keyed]
        calls = [(step.function, not step.name, step.arguments(self.condition)) for step in steps]
        try:
            outcomes = run(calls, states, limit=AHEAD, deadline=PATIENCE)
        except (REndedError, OutputError):
            self.is_allowed = False
            steps[0].function.session.close()
            return
        for index, step in enumerate(steps):
            step.outcomes = dict(zip(replications, outcomes[index :: len(steps)], strict=False))
        self.count = len(steps[0].outcomes)
