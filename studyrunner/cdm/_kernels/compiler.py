"""How the core's inner loops are compiled and cached."""

import hashlib
import pickle
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event, serialize
from numba.core.runtime import rtsys
from numba.extending import register_jitable

# Numba checks only a kernel's own file against its disk cache, though the kernels that it calls are compiled into it.
# So a checksum of all shared kernels goes into each name, from which the cache's file names are made.
_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Files:
    """A kernel's files in the cache: one for each signature and processor, which is used only if it is whole.

    Numba's own files have no checksum, so that a damaged one stops every later run or is executed as it is.
    """

    def __init__(self, stem: Path, stamp: Any) -> None:
        self.stem, self.stamp = stem, (stamp, numba.__version__)

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{zlib.crc32(repr(key).encode()):08x}.nbc")

    def _checksum(self, key: Any, content: bytes) -> bytes:
        return hashlib.sha256(repr((key, self.stamp)).encode() + content).digest()

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            checksum, content = stored[:32], stored[32:]
            if checksum == self._checksum(key, content):
                return pickle.loads(content)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content, draft = serialize.dumps(compiled), self.stem.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(self._checksum(key, content) + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self.stem.parent.glob(f"{self.stem.name}.*.nbc"):
            path.unlink()


class _Cache(caching.FunctionCache):
    """A cache that is quick to load from, and that a run can do without."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(
            Path(self.cache_path, self._impl.filename_base), self._impl.locator.get_source_stamp()
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would ready the whole compiler, at a third of a short command's time. Finished code needs only this.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # as when the disk is full
            self._save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, and keep it on disk. Sums may be reordered; NaN and infinity still count."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Numba has found no folder that it can write
        compiled._cache = _Cache(function)
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """A kernel that only kernels call. It needs no entry from Python and no file of its own, which saves compiling."""
    return register_jitable(**_OPTIONS)(function)


def on_first_compile(notify: Callable[[], object]) -> None:
    """Call `notify` once, when a kernel is not in the cache and its compilation begins."""
    pending = [notify]

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            while pending:
                pending.pop()()

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", Listener())
