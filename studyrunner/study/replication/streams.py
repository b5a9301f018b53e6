"""Random streams, keyed so that a result depends on nothing but its study's seed, condition, replication and name."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from studyrunner.study.definition.columns import canonical


def condition_key(condition: Mapping[str, Any]) -> str:
    return hashlib.sha256(canonical(dict(condition)).encode()).hexdigest()


class _Seed(ISpawnableSeedSequence):
    """Lets `rng.spawn` work, at no cost to the replications that never call it."""

    def __init__(self) -> None:
        self.entropy = 0
        self.spawned = 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.random.SeedSequence(self.entropy).generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        children = np.random.SeedSequence(self.entropy, n_children_spawned=self.spawned).spawn(n_children)
        self.spawned += n_children
        return children


class Stream:
    """The generator of one function of a study: the data's, if `name` is empty, or else that analysis's.

    A replication's state is the SHA-256 of `seed/condition key/name/replication`. Setting the state of one generator
    takes a fifth of the time of seeding a new one.
    """

    def __init__(self, seed: int, name: str = "") -> None:
        self._prefix, self._suffix = f"{seed}/", f"/{name}/"
        self._seed = _Seed()
        self._bits = np.random.PCG64DXSM(self._seed)  # type: ignore[arg-type]
        self._rng = np.random.Generator(self._bits)

    def at(self, key: str, replication: int) -> np.random.Generator:
        text = f"{self._prefix}{key}{self._suffix}{replication}"
        number = int.from_bytes(hashlib.sha256(text.encode()).digest())
        self._seed.entropy, self._seed.spawned = number, 0
        self._bits.state = {
            "bit_generator": "PCG64DXSM",
            "state": {"state": number >> 128, "inc": number & (2**128 - 1) | 1},
            "has_uint32": 0,
            "uinteger": 0,
        }
        return self._rng
