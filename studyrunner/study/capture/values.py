"""Where an object can be imported from, and how any other is saved so that equal values give equal bytes."""

import copy
import io
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from studyrunner.errors import UserError
from studyrunner.study.capture.source import Namespace

SCALARS = (type(None), bool, int, float, complex, str, bytes)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def is_module_namespace(namespace: Namespace) -> bool:
    """Whether these are the globals of a module that a worker can import, unlike those of a notebook or a script."""
    name = namespace.get("__name__")
    return name != "__main__" and getattr(sys.modules.get(str(name)), "__dict__", None) is namespace


def import_path(value: Any) -> tuple[str, str] | None:
    """The module and the name under which this very object can be imported, as `scipy.stats` and `norm`.

    The shortest is taken, since a library may move an object between its inner modules.
    """
    name = getattr(value, "__name__", None) if callable(value) else None
    for home in _homes(value, name):
        parts = home.split(".")
        for module in (sys.modules.get(".".join(parts[:length])) for length in range(1, len(parts) + 1)):
            if module and is_module_namespace(vars(module)):
                names = [name] if isinstance(name, str) and vars(module).get(name) is value else []
                names = names or sorted(key for key, held in vars(module).items() if held is value and key != "_")
                if names:
                    return module.__name__, names[0]
    return None


def _homes(value: Any, name: object) -> Iterator[str]:
    yield str(getattr(value, "__module__", None) or type(value).__module__)
    if callable(value) and hasattr(value, "__self__"):  # such as random.gauss, a method of a hidden generator
        yield type(value.__self__).__module__
    if isinstance(value, np.ufunc):  # SciPy's do not say where they are from
        yield pickle.whichmodule(value, str(name))  # type: ignore[attr-defined]


def is_code(value: Any) -> bool:
    """Whether an object is a module, a class, a function, or a function in a wrapper such as Numba's."""
    return isinstance(value, ModuleType | type | FunctionType) or (callable(value) and hasattr(value, "__wrapped__"))


def array_bytes(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def pickled(value: Any, refer: Callable[[Any], int]) -> bytes:
    """A pickle that depends on the value alone. Code is not put in it: `refer` gives a number to stand for that."""
    file = io.BytesIO()
    try:
        _Pickler(file, refer).dump(value)
    except UserError:
        raise
    except Exception as error:  # an object's own way of being pickled may raise anything
        is_cyclic = isinstance(error, RecursionError) or "cyclic" in str(error)
        raise UserError(
            f"A {type(value).__name__} cannot be saved ({'it contains itself' if is_cyclic else error}). Make or open "
            "it inside the function that uses it, or keep only the data that you take from it."
        ) from None
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, refer: Callable[[Any], int]) -> None:
        super().__init__(file, protocol=4)
        self.refer = refer
        self.fast = True  # otherwise the bytes would show which equal parts are one object, which is a matter of chance

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):  # their order differs from one process to the next
            return type(value).__name__, sorted(value, key=lambda member: pickled(member, lambda _: 0))
        if isinstance(value, GENERATORS):
            # The global generators, to which SciPy's distributions refer, are seeded for each unit.
            if import_path(value):
                return self.refer(value)
            raise UserError(
                "It is or holds a random generator, so every worker would draw the same numbers. Draw from the rng "
                "that each function is given."
            )
        is_own = is_code(value) and getattr(value, "__module__", "__main__") == "__main__"
        return self.refer(value) if is_own or (isinstance(value, FunctionType) and not import_path(value)) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pd.DataFrame):  # a copy has its columns in blocks that do not depend on its history
            return value.copy().__reduce_ex__(4)
        if isinstance(value, pd.arrays.ArrowExtensionArray):  # its buffers may hold more than its values
            return pd.array, (value.tolist(), value.dtype)
        names = () if isinstance(value, type) else getattr(value, "__dict__", ())
        if cached := [name for name in names if isinstance(getattr(type(value), name, None), cached_property)]:
            value = copy.copy(value)  # looking at such a property is no change to the object
            for name in cached:
                vars(value).pop(name, None)
            return value.__reduce_ex__(4)
        return NotImplemented
