"""An analysis's own copy of the data."""

import copy
from typing import Any

import numpy as np

IMMUTABLE = frozenset({float, int, bool, str, type(None), np.float64})


def own_copy(data: Any) -> Any:
    """`copy.deepcopy`, with a short way for arrays and tuples of them: it would add a third to a trivial unit."""
    if type(data) is np.ndarray and not data.dtype.hasobject:
        return data.copy("K")
    if type(data) is tuple and len(data) <= 8:
        arrays: list[np.ndarray] = []
        parts = []
        for part in data:
            if type(part) is np.ndarray and not part.dtype.hasobject:
                for other in arrays:
                    if other is part:  # it must stay one array
                        return copy.deepcopy(data)
                arrays.append(part)
                parts.append(part.copy("K"))
            elif type(part) in IMMUTABLE:
                parts.append(part)
            else:
                return copy.deepcopy(data)
        return tuple(parts)
    return data if type(data) in IMMUTABLE else copy.deepcopy(data)
