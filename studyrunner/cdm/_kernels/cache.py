"""A cache of compiled kernels that survives damage and a full disk. It is the one user of Numba's internals."""

import hashlib
import pickle
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys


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


class CheckedCache(caching.FunctionCache):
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


def attach(dispatcher: Any) -> None:
    """Give a kernel a `CheckedCache`. An AttributeError says that this Numba lacks something that it rests on."""
    cache = CheckedCache(dispatcher.py_func)
    _ = dispatcher._cache, cache._load_overload, cache._save_overload, rtsys.initialize, serialize.dumps
    dispatcher._cache = cache
