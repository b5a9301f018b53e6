"""How the core's inner loops are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys
from numba.extending import register_jitable

# Numba checks only a kernel's own file against its disk cache, though the kernels that it calls are compiled into it.
# So a checksum of all shared kernels goes into each name, from which the cache's file names are made.
_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("compiled/*.py"))))
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Cache(caching.FunctionCache):
    """Numba's cache readies the whole compiler before it loads, at a third of a short command's time.

    Finished code needs only the memory allocator.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, and keep it on disk. Sums may be reordered; NaN and infinity still count."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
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
