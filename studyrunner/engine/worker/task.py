"""The task that a Dask worker runs. It hands its batch to a process of its own, one for each of the worker's threads.

So a crash or a hang in a study's code takes only that process, the task can say which unit caused it, and the worker
keeps answering its scheduler however long compiled code holds the interpreter.
"""

import mmap
import os
import pickle
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from studyrunner import __version__
from studyrunner.errors import RunError
from studyrunner.study.replication.job import IDLE, ONE_THREAD, OUT_OF_MEMORY

IDLE_SECONDS = 20.0  # a process that gets no batch for this long ends, so a shared cluster is left clean
MAX_PREPARATION = 600.0  # seconds of importing and compiling that a unit is excused, since an import too can hang
UNCOUNTED = 10.0  # seconds that the count of those may lag, while the compiler lets no other thread run
# The replication, the step and the batch under way; whether the process is importing or compiling; and its nanoseconds
# of that.
MARKER = struct.Struct("5q")


class Ended(NamedTuple):
    """The process ended, or was ended for its time-out, at this replication of the batch and this step of it."""

    replication: int
    step: int
    cause: str
    timed_out: bool = False
    traceback: str = ""


class Process:
    def __init__(self, job: bytes) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="studyrunner-"))
        (self.folder / "marker").write_bytes(MARKER.pack(0, IDLE, 0, False, 0))
        with (self.folder / "marker").open("r+b") as file:
            self.marker = mmap.mmap(file.fileno(), 0)
        self.crash = (self.folder / "crash").open("w+b")
        # A fixed hash seed gives a set of text the same order in every process.
        environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONHASHSEED": "0"}
        self.popen: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "studyrunner.engine.worker.child", str(self.folder), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment | dict.fromkeys(ONE_THREAD, "1"),
            # Ctrl-C is for the coordinator. A new session would do that too, but Linux would then ignore `nice`.
            process_group=0 if os.name == "posix" else None,
        )
        self.talker = ThreadPoolExecutor(1)
        self.started = self.talker.submit(self._start, job)
        self.last_used = time.monotonic()

    def _start(self, job: bytes) -> str | None:
        refusal = self._exchange(job)
        with suppress(OSError):  # both ends hold the files open, and a process that is killed cannot tidy up
            (self.folder / "marker").unlink()
            (self.folder / "crash").unlink()
            self.folder.rmdir()
        return refusal

    def _exchange(self, request: bytes) -> Any:
        self.popen.stdin.write(request)
        self.popen.stdin.flush()
        return pickle.load(self.popen.stdout)

    def compute(self, batch: bytes, timeout: float | None, is_cancelled: Callable[[], bool]) -> bytes | str | Ended:
        answer = self.talker.submit(lambda: self.started.result() or self._exchange(batch))
        unit, since, prepared_before = None, 0.0, 0
        while not wait([answer], timeout=min(0.25, (timeout or 1) / 4)).done:
            replication, step, begun, is_preparing, prepared = MARKER.unpack(self.marker)
            if (replication, step, begun) != unit:
                unit, since, prepared_before = (replication, step, begun), time.monotonic(), prepared
            excused = min((prepared - prepared_before) / 1e9, MAX_PREPARATION) + (UNCOUNTED if is_preparing else 0)
            if timeout and step != IDLE and time.monotonic() - since - excused > timeout:
                return Ended(replication, step, f"it ran for longer than the time-out of {timeout:g} s", timed_out=True)
            if is_cancelled() or self.popen.poll() is not None:
                break
        if answer.done() and not answer.exception():
            return answer.result()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(0 if is_cancelled() else 2)
        replication, step, *_ = MARKER.unpack(self.marker)
        crash = self.crash.read().decode(errors="replace")
        return Ended(replication, step, _explain(self.popen.returncode), traceback=crash)

    def close(self) -> None:
        with suppress(OSError):
            if sys.platform != "win32" and self.popen.returncode is None:
                os.killpg(self.popen.pid, signal.SIGKILL)  # with any program that the study started
            self.popen.kill()
        self.popen.wait()
        for file in (self.popen.stdin, self.popen.stdout, self.crash):
            self.talker.submit(file.close)
        self.talker.shutdown(wait=False)
        shutil.rmtree(self.folder, ignore_errors=True)


def _explain(status: int | None) -> str:
    if status == OUT_OF_MEMORY:
        return "its memory ran out, with a MemoryError"
    if status is None or status >= 0:
        return f"its process ended with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"its process died of {name}" + (", as when memory runs out" if name == "SIGKILL" else "")


class Processes:
    """This worker's processes that await a batch, by the run that they belong to."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: dict[Process, str] = {}
        self.ended_runs: set[str] = set()
        self.sweeper: threading.Timer | None = None

    def take(self, run: str, job: bytes) -> Process:
        with self.lock:
            for process, owner in self.idle.items():
                if owner == run:
                    del self.idle[process]
                    return process
        return Process(job)

    def give(self, run: str, process: Process) -> None:
        process.last_used = time.monotonic()
        with self.lock:
            self.idle[process] = run
        self.sweep()

    def end(self, run: str) -> None:
        self.ended_runs.add(run)
        self.sweep()

    def sweep(self) -> None:
        with self.lock:
            for process, run in list(self.idle.items()):
                if run in self.ended_runs or time.monotonic() - process.last_used > IDLE_SECONDS:
                    del self.idle[process]
                    process.close()
            if self.idle and self.sweeper in (None, threading.current_thread()):
                self.sweeper = threading.Timer(IDLE_SECONDS / 4, self.sweep)
                self.sweeper.daemon = True
                self.sweeper.start()
            elif self.sweeper is threading.current_thread():
                self.sweeper = None


PROCESSES = Processes()


def run_batch(version: str, run: str, job: bytes, batch: bytes, timeout: float | None) -> bytes | str | Ended:
    """A pickled packet, how the process ended, or this worker's reason for refusing the job."""
    refusal = f"The worker on {socket.gethostname()} is refused: {{}}."
    if version != __version__:
        return refusal.format(other_version(__version__, version))
    try:
        outcome = _compute(run, job, batch, timeout)
    except (ImportError, AttributeError, TypeError) as error:
        # To the coordinator these mean that the task could not be called at all, as on a worker of another version.
        cause = "".join(traceback.format_exception(error))
        raise RunError(f"{cause}The task failed on the worker on {socket.gethostname()}.") from None
    return refusal.format(outcome) if isinstance(outcome, str) else outcome


def _compute(run: str, job: bytes, batch: bytes, timeout: float | None) -> bytes | str | Ended:
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    process = PROCESSES.take(run, job)
    outcome = process.compute(batch, timeout, lambda: run in PROCESSES.ended_runs or task.state == "cancelled")
    if isinstance(outcome, bytes):
        PROCESSES.give(run, process)
    else:
        process.close()
    return outcome


def other_version(found: str, wanted: str) -> str:
    return f"it has studyrunner {found}, not {wanted}. Install the coordinator's version there"
