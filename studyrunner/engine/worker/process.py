"""The processes in which a worker runs a study, one for each of its threads.

A crash or a hang in the study's code then takes only that process, the worker can say which unit caused it, and it
keeps answering its scheduler however long compiled code holds the interpreter. `StudyProcesses` is all that the rest
of the engine uses, and it knows nothing of Dask. The other end of each process's pipes is in `child`.
"""

import mmap
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from studyrunner.study.provenance.observed import ONE_THREAD
from studyrunner.study.replication.job import IDLE, MARKER, OUT_OF_MEMORY, R_ENDED, Job

MAX_PREPARATION = 600.0  # seconds of importing and compiling that a unit is excused, since an import too can hang
PREPARATION_LAG = 10.0  # seconds by which that count may lag, while the compiler lets no other thread run


class ProcessEnded(NamedTuple):
    """The process ended, or was ended for its time-out, at this replication of the batch and this step of it."""

    replication: int
    step: int
    cause: str
    timed_out: bool = False
    traceback: str = ""


# A pickled packet, the reason why this machine refuses the job, or how a process ended.
Outcome = bytes | str | ProcessEnded


class _Process:
    def __init__(self, job: Job, timeout: float | None) -> None:
        self.timeout, self.folder = timeout, Path(tempfile.mkdtemp(prefix="studyrunner-"))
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
        self.pipe_thread = ThreadPoolExecutor(1)
        self.started = self.pipe_thread.submit(self._start, pickle.dumps((job, timeout is not None)))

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

    def compute(self, batch: bytes, cancelled: threading.Event) -> Outcome:
        answer = self.pipe_thread.submit(lambda: self.started.result() or self._exchange(batch))
        timeout, unit, since, prepared_before = self.timeout, None, 0.0, 0
        while not wait([answer], timeout=min(0.25, (timeout or 1) / 4)).done:
            replication, step, begun, is_preparing, prepared = MARKER.unpack(self.marker)
            if (replication, step, begun) != unit:
                unit, since, prepared_before = (replication, step, begun), time.monotonic(), prepared
            excused = min((prepared - prepared_before) / 1e9, MAX_PREPARATION) + is_preparing * PREPARATION_LAG
            if timeout and step != IDLE and time.monotonic() - since - excused > timeout:
                cause = f"it ran for longer than the time-out of {timeout:g} s"
                return ProcessEnded(replication, step, cause, timed_out=True)
            if cancelled.is_set() or self.popen.poll() is not None:
                break
        if answer.done() and not answer.exception():
            return answer.result()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(0 if cancelled.is_set() else 2)
        replication, step, *_ = MARKER.unpack(self.marker)
        crash = self.crash.read().decode(errors="replace")
        if self.popen.returncode == R_ENDED:
            return ProcessEnded(replication, step, crash)
        return ProcessEnded(replication, step, _explain(self.popen.returncode), traceback=crash)

    def close(self) -> None:
        with suppress(OSError):
            if sys.platform != "win32" and self.popen.returncode is None:
                os.killpg(self.popen.pid, signal.SIGKILL)  # with any program that the study started
            self.popen.kill()
        self.popen.wait()
        for file in (self.popen.stdin, self.popen.stdout, self.crash):
            self.pipe_thread.submit(file.close)
        self.pipe_thread.shutdown(wait=False)
        shutil.rmtree(self.folder, ignore_errors=True)


def _explain(status: int | None) -> str:
    if status == OUT_OF_MEMORY:
        return "its memory ran out, with a MemoryError"
    if status is None or status >= 0:
        return f"its process ended with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"its process died of {name}" + (", as when memory runs out" if name == "SIGKILL" else "")


class StudyProcesses:
    """The processes that compute one job's batches on one machine. Several threads may call `compute` at once.

    Parameters
    ----------
    job
        What to compute.
    timeout
        Seconds after which a unit's process is ended.
    """

    def __init__(self, job: Job, timeout: float | None) -> None:
        self.job, self.timeout = job, timeout
        self.idle: list[_Process] = []
        self.lock, self.closed = threading.Lock(), threading.Event()

    def start(self, count: int) -> None:
        """Start processes ahead of their first batch. Otherwise `compute` starts one when it finds none idle."""
        for _ in range(count):
            self.idle.append(_Process(self.job, self.timeout))

    def compute(self, batch: bytes) -> Outcome:
        """Have one process compute a pickled batch."""
        with self.lock:
            process = self.idle.pop(0) if self.idle else None
        process = process or _Process(self.job, self.timeout)
        outcome = process.compute(batch, self.closed)
        with self.lock:
            if isinstance(outcome, bytes) and not self.closed.is_set():
                self.idle.append(process)
            else:
                process.close()
        return outcome

    def close(self) -> None:
        """End the idle processes now, and the busy ones within a quarter of a second."""
        with self.lock:
            self.closed.set()
            while self.idle:
                self.idle.pop().close()
