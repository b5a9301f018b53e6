"""Random generators other than a unit's own stream: NumPy's and Python's global ones, and those that a study keeps."""

import gc
import pickle
import random
from collections.abc import Iterable
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

MAX_OBJECTS = 20_000  # searched under each name, which may hold a long list of numbers
UNSEARCHED = (ModuleType, FrameType, random.SystemRandom)  # the first two lead to libraries' own generators
Kept = dict[str, Any]  # by a phrase that says where each is


def global_states() -> tuple[Any, ...]:
    _, words, *rest = np.random.get_state()
    return np.asarray(words).tobytes(), rest, random.getstate()


def kept_in(modules: Iterable[ModuleType]) -> Kept:
    """The generators that the modules' names hold, if only in an object, a default, a closure or a cache."""
    modules = list(modules)
    own = {module.__name__ for module in modules}
    met = {id(np.random.get_bit_generator()), id(random.random.__self__)}  # type: ignore[attr-defined]
    found = {}
    for module in modules:
        for name, value in list(vars(module).items()):
            queue = [] if name.startswith("__") else [value]
            for part in queue:
                kind = type(part)  # `isinstance` would ask the object, which may be a proxy
                if id(part) in met or issubclass(kind, UNSEARCHED) or (kind is dict and "__builtins__" in part):
                    continue
                met.add(id(part))
                if issubclass(kind, np.random.BitGenerator | random.Random):
                    found[f"{name} in {module.__name__}.py"] = part
                elif issubclass(kind, FunctionType | type) and part.__module__ not in own:
                    continue
                elif kind is FunctionType:
                    queue += [part.__defaults__, part.__kwdefaults__, part.__closure__, part.__dict__]
                elif len(queue) < MAX_OBJECTS:
                    queue += gc.get_referents(part)[:MAX_OBJECTS]
    return found


def states(kept: Kept) -> dict[str, bytes]:
    return {
        place: pickle.dumps(found.getstate() if isinstance(found, random.Random) else (found.state, found.seed_seq))
        for place, found in kept.items()
    }
