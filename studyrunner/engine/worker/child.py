"""The process in which a study's code runs: `python -m studyrunner.engine.worker.child FOLDER PARENT_PID`.

It reads a job and then batches from standard input, and answers each on standard output, all pickled.
"""

import faulthandler
import mmap
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import MutableSequence
from pathlib import Path
from typing import IO, Any

from threadpoolctl import threadpool_limits

from studyrunner.study.provenance import sources
from studyrunner.study.provenance.events import listening, not_listening
from studyrunner.study.provenance.importer import importing
from studyrunner.study.provenance.watch import Watcher
from studyrunner.study.provenance.workspace import prepare
from studyrunner.study.r.session import REndedError, Session, die_with_parent, r_session
from studyrunner.study.replication.job import (
    IS_PREPARING,
    OUT_OF_MEMORY,
    PREPARATION,
    R_ENDED,
    REPLICATION,
    Job,
    versions,
)
from studyrunner.study.replication.repeat import GuardedReplicator

# Seconds between looks at the main thread. The short pause would slow a trivial study by 5%, so the long one is taken
# while replications go by quickly, unless a time-out needs the short one.
PAUSE, LONG_PAUSE = 0.02, 0.25
# The modules and functions at work during an import, a compilation, or the digest of a file.
PREPARING = (
    "importlib._bootstrap",
    "numba.core.",
    sources.__name__,
    *(f"{waiting.__module__}.{waiting.__name__}" for waiting in (Session.define, Session._on_prepare)),
)


def die_with(parent: int) -> None:
    if sys.platform == "linux":
        die_with_parent()
        if os.getppid() != parent:
            os._exit(1)
        return

    def watch() -> None:
        import psutil

        while psutil.pid_exists(parent):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Keep the pipes from the study's code, whose prints go to standard error."""
    requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, answers


def count_preparation(marker: MutableSequence[int], is_timed: bool) -> None:
    """Keep in the marker whether the main thread is importing or compiling, and how long it has spent so.

    That work falls on whichever unit comes first in a process, so its seconds and its time-out leave it out.
    """
    main: Any = threading.main_thread().ident
    pause = PAUSE
    while True:
        before, replication = time.monotonic_ns(), marker[REPLICATION]
        time.sleep(pause)
        is_quick = abs(marker[REPLICATION] - replication) > 20
        pause = LONG_PAUSE if is_quick and not is_timed else PAUSE
        stack = traceback.walk_stack(sys._current_frames()[main])
        places = (f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame, _ in stack)
        marker[IS_PREPARING] = is_preparing = any(place.startswith(PREPARING) for place in places)
        if is_preparing:
            marker[PREPARATION] += time.monotonic_ns() - before


def other_versions(job: Job, names: set[str], own: dict[str, str]) -> str | None:
    """Why this machine is refused, if its `own` versions of these libraries are not the job's."""
    differing = [
        f"{name} {own.get(name, '(none)')}, not {wanted}"
        for name, wanted in job.versions.items()
        if name in names and own.get(name) != wanted
    ]
    return f"it has {'; '.join(differing)}. Install the coordinator's versions there" if differing else None


def serve(folder: Path) -> None:
    requests, answers = take_pipes()

    def answer(message: Any) -> None:
        pickle.dump(message, answers, protocol=5)
        answers.flush()

    with (folder / "marker").open("r+b") as file, (folder / "crash").open("ab") as crash:
        marker: Any = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        faulthandler.enable(crash, all_threads=False)
        job, is_timed = pickle.load(requests)
        threading.Thread(target=count_preparation, args=[marker, is_timed], daemon=True).start()
        of_python = {name for name in job.versions if name.split()[0] != "R"}
        if refusal := other_versions(job, of_python, versions(of_python)):
            return answer(refusal)
        workspace = prepare(job.files, Path(job.folder), folder / "study", copy=job.needs_copy)
        workspace.enter()
        watcher = Watcher(job.files, workspace, job.scratch)
        with (
            importing(job.files, job.packages, watcher) as importer,
            listening(watcher),
            r_session(watcher, folder / "r") as session,
        ):
            try:
                replicator = GuardedReplicator(job, importer, marker)
            except Exception as error:
                cause = "".join(traceback.format_exception_only(error)).strip()
                return answer(f"it cannot import the study's code: {cause}. Install there what the study needs")
            if refusal := other_versions(job, job.versions.keys() - of_python, session.versions()):
                return answer(refusal)
            with not_listening():
                threadpool_limits(1)
            answer(None)
            try:
                while True:
                    # Bytes within bytes: the worker passes a packet on without opening it.
                    answer(pickle.dumps(replicator.run(*pickle.load(requests)), protocol=5))
            except MemoryError:
                try:
                    crash.write(traceback.format_exc().encode(errors="replace"))
                    crash.flush()
                finally:
                    os._exit(OUT_OF_MEMORY)
            except REndedError as error:
                crash.write(str(error).encode())
                crash.flush()
                os._exit(R_ENDED)


if __name__ == "__main__":
    die_with(int(sys.argv[2]))
    try:
        serve(Path(sys.argv[1]))
    except (EOFError, BrokenPipeError):
        os._exit(0)
