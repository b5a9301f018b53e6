"""The one R that a process keeps for a study. It is started when the study first needs it."""

import ctypes
import os
import re
import select
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from studyrunner.errors import UserError
from studyrunner.study.provenance import events
from studyrunner.study.provenance.fingerprint import label
from studyrunner.study.provenance.observed import ONE_THREAD
from studyrunner.study.provenance.r_code import is_r_file
from studyrunner.study.provenance.watch import Watcher
from studyrunner.study.r.values import WORD, decode, encode

PR_SET_PDEATHSIG = 1
# Most of R's errors have no class of their own. These are its words for what Python calls a NameError and the like.
PROGRAMMING_ERRORS = re.compile(
    "could not find function|object '.*' not found|unused argument|is missing, with no default|no package called"
    "|not an exported object|subscript out of bounds|invalid for atomic vectors|non-numeric argument"
    "|undefined columns selected|attempt to apply non-function|cannot open the connection"
)

_sessions: list["Session"] = []


class RError(Exception):
    """An error in R, with R's own message. Its note is R's call stack."""

    def __init__(self, message: str, calls: tuple[str, ...] = (), results: Any = None) -> None:
        super().__init__(message)
        self.results = results  # of the calls before the one that failed
        self.is_programming_error = bool(PROGRAMMING_ERRORS.search(message))
        self.stack = "R's calls (most recent last):\n" + "".join(f"  {call}\n" for call in calls)
        self.add_note(self.stack.rstrip())


class RWarning(UserWarning):
    """A warning in R, with R's own message."""


class REndedError(Exception):
    """R has crashed or quit, or has been stopped for giving no answer."""


def die_with_parent() -> None:
    """On Linux, have the kernel end this process with its parent, even in compiled code that never returns."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def rscript() -> str:
    """The program that RSCRIPT names, or else the one on the path."""
    if os.name != "posix":
        raise UserError("R functions need Linux or macOS. On Windows, run the study in WSL.")
    named = os.environ.get("RSCRIPT")
    if found := shutil.which(os.path.expanduser(named or "Rscript")):
        return os.path.abspath(found)
    cause = f"RSCRIPT names {named}, which is no program" if named else "there is no Rscript on the path"
    raise UserError(
        f"The study has an R function, but {cause}. Install R, and put its Rscript on the path or set the "
        "environment variable RSCRIPT to the full path of that file."
    )


class Session:
    """Passes requests to `serve.R`, and what R reads and writes meanwhile to the watcher.

    R works in the study's folder, and keeps its temporary files in `spare`.
    """

    def __init__(self, watcher: Watcher, spare: Path) -> None:
        self.watcher, self.spare = watcher, spare
        self.process: subprocess.Popen[bytes] | None = None
        self.files: dict[Path, set[str]] = defaultdict(set)  # of each file that the study names: it and all it sources
        self.parts: list[str] = []  # while a file is being loaded, the part of the code that reads for it
        self.deadline: float | None = None  # the seconds that R may be silent

    def _start(self) -> None:
        program = rscript()
        self.spare.mkdir(parents=True, exist_ok=True)
        (their_requests, requests), (answers, their_answers) = os.pipe(), os.pipe()
        self.requests, self.answers = open(requests, "wb"), open(answers, "rb")  # noqa: SIM115
        theirs = their_requests, their_answers
        # Messages are in English on every worker, so that failures with one cause are grouped together.
        environment = dict.fromkeys(ONE_THREAD, "1") | {"TMPDIR": str(self.spare), "LANGUAGE": "en"}
        try:
            self.process = subprocess.Popen(
                [program, Path(__file__).with_name("serve.R"), *(f"/dev/fd/{end}" for end in theirs)],
                stdin=subprocess.DEVNULL,
                stdout=2,
                cwd=self.watcher.workspace.folder,
                env=os.environ | environment,
                pass_fds=theirs,
                preexec_fn=die_with_parent,
            )
        finally:
            for end in theirs:
                os.close(end)

    def close(self) -> None:
        if process := self.process:
            self.process = None
            process.kill()
            process.wait()
            for pipe in (self.requests, self.answers):
                with suppress(OSError):
                    pipe.close()

    def request(self, operation: str, *arguments: Any, deadline: float | None = None) -> Any:
        """Have R call one of its `operations`. After `deadline` seconds without a word from it, R is stopped."""
        message, self.deadline = encode((operation, *arguments)), deadline
        if not self.process:
            with events.not_listening():
                self._start()
        kind, *content = self._converse(message)
        if kind == "failed":
            raise RError(*content)
        return content[0]

    def _converse(self, message: bytes) -> tuple[Any, ...]:
        """Send a message, and answer R's events until it says something else."""
        while True:
            kind, *content = answer = self._exchange(message)
            if kind in ("done", "failed", "prepared"):
                return answer
            try:
                with events.not_listening():
                    message = encode(getattr(self, f"_on_{kind}")(*content))
            except BaseException:
                self.close()  # or it would take the next request for the answer that it is waiting for
                raise

    def _exchange(self, message: bytes) -> tuple[Any, ...]:
        process: Any = self.process
        with suppress(BrokenPipeError):
            self.requests.write(message)
            self.requests.flush()
        if self.deadline and not select.select([self.answers], [], [], self.deadline)[0]:
            process.kill()
        elif len(head := self.answers.read(WORD.size)) == WORD.size:
            (length,) = WORD.unpack(head)
            if len(content := self.answers.read(length)) == length:
                return decode(content)
        status = process.wait()
        self.close()
        if status < 0:
            raise REndedError(f"R died of {signal.Signals(-status).name}")
        raise REndedError(f"R ended with status {status}, as when quit() is called")

    def _on_prepare(self) -> None:
        """Wait while R loads a package or compiles. By this frame a worker knows to leave that out of a time-out."""
        self._converse(encode(None))

    def _on_open(self, name: str, mode: str) -> None:
        path = Path(os.path.abspath(name))
        if mode.startswith(("w", "a")):
            self.watcher.wrote(path, is_new=False)
        elif mode.startswith("r"):
            self.watcher.read(path, self.parts)
        else:  # the connection is opened later, for either purpose
            self.watcher.hand_over([path], self.parts)

    def _on_program(self, command: str, folder: str) -> None:
        self.watcher.hand_over(events.paths_in(command, folder), self.parts)

    def _on_variable(self, name: str) -> None:
        self.watcher.read_variable(name, self.parts)

    def _on_source(self, name: str, by: str) -> str | None:
        """The text of a file that is being sourced. Without it R reads the file itself, which then counts as data."""
        path = Path(os.path.abspath(name))
        return self._code(path, Path(by)) if is_r_file(name) else None

    def _code(self, path: Path, by: Path) -> str | None:
        name = self.watcher.source_name(path)
        if not name or not (name in self.watcher.files or path.is_file()):
            return None
        self.files[by].add(name)
        source = self.watcher.load(name, str(path), None)
        try:
            return source.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise UserError(f"{name} is not in UTF-8. Save it in that encoding.") from None

    def define(self, path: Path, name: str) -> tuple[int | None, tuple[Any, ...]]:
        """Load a file once. Gives the function's number and parameters, or None and the file's functions."""
        if (text := self._code(path, path)) is None:
            raise UserError(f"there is no file {path.name} beside the study file.")
        self.parts = [label("", str(self.watcher.source_name(path)))]
        try:
            return self.request("define", str(path), text, name)
        finally:
            self.parts = []

    def versions(self) -> dict[str, str]:
        """Those of R and of the packages that it has loaded, other than the ones that are part of R."""
        found = self.request("versions") if self.process else ()
        return {f"R package {name}" if name else "R": version for name, version in found}

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Have the study's files loaded anew, and forget those afterwards. Packages stay loaded."""
        if process := self.process:
            self.request("hide")
        try:
            yield
        finally:
            if process and self.process is process:
                self.request("restore")
            else:
                self.close()


@contextmanager
def r_session(watcher: Watcher, spare: Path) -> Iterator[Session]:
    """Let R functions be called. Like Python's modules, the session is the process's: `current` finds it."""
    _sessions.append(session := Session(watcher, spare))
    try:
        yield session
    finally:
        _sessions.remove(session)
        session.close()


def current() -> Session:
    return _sessions[-1]
