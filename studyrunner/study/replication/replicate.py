"""Computing replications: generate the data, run each analysis, and keep its results, warnings or failure."""

import copy
import math
import os
import random
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, MutableSequence, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from studyrunner.study.definition.columns import OutputError
from studyrunner.study.provenance.watch import Watcher
from studyrunner.study.r.function import RData, TimedColumns
from studyrunner.study.r.session import REndedError, RError
from studyrunner.study.replication.collect import Codes, Results, Targets
from studyrunner.study.replication.job import (
    BATCHES,
    GENERATING,
    IDLE,
    PREPARATION,
    REPLICATION,
    STEP,
    Call,
    Job,
    Piece,
)
from studyrunner.study.replication.packet import Packet, Problem
from studyrunner.study.replication.returned import data_and_columns
from studyrunner.study.replication.step import RunAhead, Step

MAX_ROWS = 100_000  # a packet ends with the replication that passes this
PROGRAMMING_ERRORS = (NameError, AttributeError, TypeError, ImportError, LookupError, FileNotFoundError, OutputError)
IGNORED_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)

_forked: list[bool] = []  # not empty in a process that the study's code has forked
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: _forked.append(True))


class Replicator:
    """Runs a job's functions in this process, which must be able to import them.

    It keeps `marker` up to date with the unit under way; see `job.MARKER`.

    A MemoryError is not a unit's failure but is raised, since the memory may be held by what ran before. So is
    the end of R, which counts as the death of this process.
    """

    def __init__(self, job: Job, watcher: Watcher, marker: MutableSequence[int]) -> None:
        self.job, self.watcher, self.marker = job, watcher, marker
        self.generate = Step(job.generate, job.seed)
        self.analyses = {name: Step(call, job.seed, name) for name, call in job.analyses.items()}
        self.ahead = RunAhead()
        watcher.end_import()

    def run(self, pieces: Sequence[Piece], seconds: float = math.inf) -> Packet:
        """Compute the pieces in order: at least one replication, and none that would start after `seconds`."""
        before = _global_states()
        packet = self._run(pieces, seconds)
        if self.generate.seeds_globals or _global_states() == before:
            return packet
        # Keying the global generators would double the cost of a trivial study, so it waits until they are used.
        for step in (self.generate, *self.analyses.values()):
            step.seeds_globals = True
        return self._run(pieces, seconds)

    def _run(self, pieces: Sequence[Piece], seconds: float) -> Packet:
        started = time.perf_counter()
        batch = _Batch(self.job)
        done = 0
        with _recording() as caught:
            for _ in self._replications(pieces, batch, caught):
                self.marker[STEP] = IDLE
                self.marker[REPLICATION] = done = done + 1
                if time.perf_counter() - started > seconds or batch.rows > MAX_ROWS:
                    break
        return batch.packet(done, time.perf_counter() - started)

    def _replications(self, pieces: Sequence[Piece], batch: "_Batch", caught: list[Any]) -> Iterator[None]:
        marker, watcher, end_step, clock = self.marker, self.watcher, self.watcher.end_step, time.perf_counter_ns
        marker[REPLICATION] = 0
        marker[BATCHES] += 1
        watcher.begin_step()
        ran_in_generator = watcher.ran.setdefault("", set())
        for index, start, stop, names, _ in pieces:
            condition = self.job.conditions[index]
            generate = self.generate.bound(condition)
            steps = [
                (name, self.analyses[name].bound(condition), batch.results[name], watcher.ran.setdefault(name, set()))
                for name in names
            ]
            runs_ahead = self.ahead.begin([self.generate, *map(self.analyses.__getitem__, names)], condition)
            for replication in range(start, stop):
                if runs_ahead:
                    self.ahead.prepare(replication, stop)
                marker[STEP] = GENERATING
                has_failed = False
                try:
                    data, columns = data_and_columns(generate(replication))
                    rows = batch.targets.add(columns)
                except (Exception, SystemExit) as error:
                    self._handle_error(error)
                    batch.fail(index, replication, names, error, self.job.generate)
                    has_failed = True
                if _forked:
                    _exit_forked_process(None)
                if end_step(ran_in_generator):
                    watcher.assign_reads(index, replication, names, has_failed=has_failed)
                if caught:
                    batch.warn(index, replication, names, caught)
                for step, (name, analyse, results, ran) in enumerate(() if has_failed else steps):
                    marker[STEP] = step
                    has_failed = False
                    try:
                        # The last too gets a copy: the data may hold an array that the generator gives out every time.
                        own = _own_copy(data)
                        started = clock() - marker[PREPARATION]
                        output = analyse(replication, own)
                        seconds = (clock() - marker[PREPARATION] - started) / 1e9
                        seconds = output.seconds if type(output) is TimedColumns else seconds
                        results.add(output, rows, index, replication, seconds)
                        del own, output  # or their memory would be held while the next copy is made
                        batch.rows += results.units[-1][2]
                    except (Exception, SystemExit) as error:
                        self._handle_error(error)
                        batch.fail(index, replication, [name], error, self.job.analyses[name])
                        has_failed = True
                    if _forked:
                        _exit_forked_process(None)
                    if end_step(ran):
                        watcher.assign_reads(index, replication, [name], has_failed=has_failed)
                    if caught:
                        batch.warn(index, replication, [name], caught)
                yield

    def _handle_error(self, error: BaseException) -> None:
        if _forked:
            _exit_forked_process(error)
        if isinstance(error, MemoryError | REndedError):
            raise error
        self.watcher.missed(error)


def _own_copy(data: Any) -> Any:
    """A deep copy. For a tuple of distinct arrays NumPy's own is the same, and saves a tenth of a trivial unit."""
    if type(data) is tuple:
        copies = {id(part): part.copy("K") for part in data if type(part) is np.ndarray and not part.dtype.hasobject}
        if len(copies) == len(data):
            return tuple(copies.values())
    return data if type(data) is RData else copy.deepcopy(data)


def _global_states() -> tuple[Any, ...]:
    """The states of NumPy's and Python's global random generators."""
    _, words, *rest = np.random.get_state()
    return np.asarray(words).tobytes(), rest, random.getstate()


def _exit_forked_process(error: BaseException | None) -> NoReturn:
    """End a process that the study forked, as Python would end a script. It must not go on as the worker."""
    status = error.code if isinstance(error, SystemExit) else error
    if not isinstance(status, int | None):
        print(_traceback(status) if isinstance(status, BaseException) else status, file=sys.stderr)
        status = 1
    sys.stderr.flush()
    os._exit(status or 0)


@contextmanager
def _recording() -> Iterator[list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        # Filters that the study set itself come first, and stay in force.
        for category in IGNORED_WARNINGS:
            warnings.simplefilter("ignore", category, append=True)
        warnings.simplefilter("always", append=True)
        yield caught


def _traceback(error: BaseException) -> str:
    """The traceback without its leading frames in this folder, from which the study's functions are called."""
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).parent == Path(__file__).parent:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))


def _storable(text: str, limit: int) -> str:
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"


def describe_error(error: BaseException, call: Call | None = None) -> tuple[str, str, str, bool]:
    """The fields of a `Problem` that follow its unit."""
    if call and isinstance(error, OutputError):  # its traceback would show only our checks
        message = f"{call.reference}: {error}"
        text = f"OutputError: {message}\n"
    elif isinstance(error, RError):
        message, text = str(error), f"{error.stack}RError: {error}\n"
    else:
        message, text = str(error), _traceback(error)
    is_programming_error = (
        error.is_programming_error if type(error) is RError else isinstance(error, PROGRAMMING_ERRORS)
    )
    return type(error).__name__, _storable(message, 1000), _storable(text, 20_000), is_programming_error


class _Batch:
    def __init__(self, job: Job) -> None:
        self.targets = Targets(list(job.conditions[0]))
        self.results = {name: Results(name, methods, self.targets) for name, methods in job.methods.items()}
        self.failures: list[Problem] = []
        self.warnings: dict[Problem, None] = {}
        self.rows = 0

    def warn(self, condition: int, replication: int, analyses: Sequence[str], caught: list[Any]) -> None:
        """Move the warnings caught so far to these analyses."""
        for warning in caught:
            details = warning.category.__name__, _storable(str(warning.message), 1000)
            self.warnings |= dict.fromkeys(Problem(condition, replication, name, *details) for name in analyses)
        caught.clear()
        self.rows += len(analyses)

    def fail(self, condition: int, replication: int, analyses: Sequence[str], error: BaseException, call: Call) -> None:
        details = describe_error(error, call)
        self.failures += [Problem(condition, replication, name, *details) for name in analyses]
        self.rows += len(analyses)

    def packet(self, replications: int, seconds: float) -> Packet:
        strata = Codes()
        blocks = [results.block(strata) for results in self.results.values() if results.units]
        labels, tags = self.targets.labels.entries, self.targets.tags
        return Packet(replications, seconds, blocks, strata.entries, labels, tags, self.failures, list(self.warnings))
