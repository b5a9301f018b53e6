"""How the core's inner loops are compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

from studyrunner.cdm.models import arrays

# Numba checks only a kernel's own file against its disk cache, though the kernels that it calls are compiled into it.
# So a checksum of all kernels and their constants goes into each name, from which the cache's file names are made.
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(arrays.__file__)]
_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first use, and keep it on disk. Sums may be reordered; NaN and infinity still count."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = numba.njit(nogil=True, **_OPTIONS | options)(function)
    with suppress(RuntimeError):  # Numba has found no folder that it can write
        try:
            from studyrunner.cdm._kernels.cache import attach

            attach(compiled)
        except (AttributeError, ImportError, TypeError):  # a Numba with other internals gets its own cache
            return numba.njit(nogil=True, cache=True, **_OPTIONS | options)(function)
    return compiled


def inner(function: Callable[..., Any], **options: Any) -> Any:
    """A kernel that only kernels call. It needs no entry from Python and no file of its own, which saves compiling.

    Called from Python, it runs as plain Python.
    """
    return register_jitable(**_OPTIONS | options)(function)


# The same two, for functions that make no array and return none. Numba then counts no references, which is most of
# the code that it would generate for a function that takes tuples of arrays.
in_place_kernel = partial(kernel, _nrt=False)
in_place = partial(inner, _nrt=False)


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
