"""Hearing from Python which files a process opens, which programs it starts, and which variables it looks up."""

import functools
import itertools
import os
import re
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
CHANGE_OF_FOLDER = re.compile(r"""(?:^|[\s;&(])cd\s+("[^"]+"|'[^']+'|[^\s;&|]+)""")
LOOKUPS = {"get", "getenv", "__contains__", "setdefault", "expandvars"}  # what passes a caller's question on


class Listener(Protocol):
    def opened(self, path: Path, frame: FrameType) -> None: ...
    def wrote(self, path: Path, *, is_new: bool) -> None: ...
    def reserved(self, path: Path) -> None: ...
    def passed_to_program(self, paths: list[Path], frame: FrameType) -> None: ...
    def connected(self, path: Path, frame: FrameType) -> None: ...
    def looked_up(self, variable: str, frame: FrameType) -> None: ...


_listeners: list[Listener] = []
_state = threading.local()


@contextmanager
def not_listening() -> Iterator[None]:
    """For what a listener itself reads."""
    before, _state.is_busy = getattr(_state, "is_busy", False), True
    try:
        yield
    finally:
        _state.is_busy = before


def _path(path: Any, folder: Any = None) -> Path:
    return Path(os.path.abspath(os.path.join(os.fsdecode(folder or ""), os.fsdecode(path))))


def paths_in(command: Any, folder: Any = None) -> list[Path]:
    """Every file that a command or a message may name, as in `Rscript fit.R`, `--file=fit.R` or `source("fit.R")`.

    `cd R && sh fit.sh` names `R/fit.sh`, and `python -m fit` names `fit.py`.
    """
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, str | bytes | os.PathLike) else command)]
    folders = [os.fsdecode(folder or "")]
    for word in list(words):
        for target in CHANGE_OF_FOLDER.findall(word):
            folders.append(os.path.join(folders[-1], target.strip("\"'")))
        words += re.split(r"""[\s'"=(),;<>|&]+""", word) + re.findall(r"""["']([^"']+)["']""", word)
        with suppress(ValueError):
            words += shlex.split(word)
    modules = [word.replace(".", "/") for option, word in itertools.pairwise(words) if option == "-m"]
    words += [module + ending for module in modules for ending in (".py", "/__main__.py")]
    return [_path(word, place) for place in folders for word in dict.fromkeys(words) if word and len(word) < 4096]


def _open(listener: Listener, frame: FrameType, path: Any, _: Any, flags: int) -> None:
    if isinstance(path, int):
        return
    if flags & WRITING:
        if not os.path.isdir(path):  # `tempfile` names the folder in which it is about to make a file
            listener.wrote(_path(path), is_new=bool(flags & os.O_EXCL))
    elif frame.f_globals.get("__name__") == "dbm":  # it looks at a shelf, for compiled code to open
        listener.passed_to_program([_path(path)], frame)
    else:
        listener.opened(_path(path), frame)


# The events and their arguments are those of the table of audit events in Python's manual.
HANDLERS: dict[str, Callable[..., None]] = {
    "open": _open,
    "os.rename": lambda listener, _, old, new, *rest: listener.wrote(_path(new), is_new=True),
    "tempfile.mkdtemp": lambda listener, _, path: listener.reserved(_path(path)),
    "tempfile.mkstemp": lambda listener, _, path: listener.reserved(_path(path)),
    "subprocess.Popen": lambda listener, frame, _, words, folder, *rest: listener.passed_to_program(
        paths_in(words, folder), frame
    ),
    "os.system": lambda listener, frame, command: listener.passed_to_program(paths_in(command), frame),
    "os.posix_spawn": lambda listener, frame, _, words, *rest: listener.passed_to_program(paths_in(words), frame),
    "sqlite3.connect": lambda listener, frame, path: listener.connected(_path(path), frame),
    "ctypes.dlopen": lambda listener, frame, path: listener.passed_to_program([_path(path or "")], frame),
}


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in HANDLERS and _listeners and not getattr(_state, "is_busy", False):
        # Arguments that are wrong are for the function itself to refuse.
        with not_listening(), suppress(OSError, ValueError, TypeError):
            HANDLERS[event](_listeners[-1], sys._getframe(1), *arguments)


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_hear)  # a hook cannot be removed, so there is one for good


def _look_up(variable: str, frame: FrameType) -> None:
    while frame.f_code.co_name in LOOKUPS and frame.f_back and _is_standard(frame):
        frame = frame.f_back
    if _listeners and not getattr(_state, "is_busy", False) and _place(frame) != getattr(_state, "copying", None):
        with not_listening():
            _listeners[-1].looked_up(variable, frame)


class _EnvironmentCopy(dict[str, str]):
    """What `os.environ.copy()` gives while anyone listens."""

    def __getitem__(self, key: str) -> str:
        _look_up(key, sys._getframe(1))
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        _look_up(key, sys._getframe(1))
        return super().__contains__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        _look_up(key, sys._getframe(1))
        return super().get(key, default)


class _Environment(os._Environ):
    """Reading a variable raises no audit event, so `os.environ` takes this class while anyone listens."""

    def __getitem__(self, key: str) -> str:
        _look_up(key, sys._getframe(1))
        return super().__getitem__(key)

    def copy(self) -> dict[str, str]:
        return _EnvironmentCopy(self)

    def keys(self) -> Any:
        _state.copying = _place(sys._getframe(1))  # `dict(os.environ)` goes on to read them all, and uses none
        return super().keys()


def _is_standard(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").split(".")[0] in sys.stdlib_module_names


def _place(frame: FrameType) -> tuple[Any, int]:
    return frame.f_code, frame.f_lasti


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _add_hook()
    _listeners.append(listener)
    before, os.environ.__class__ = type(os.environ), _Environment
    try:
        yield
    finally:
        os.environ.__class__ = before
        _listeners.pop()
