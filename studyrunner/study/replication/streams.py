"""Random streams, keyed so that a result depends on nothing but its study's seed, condition, replication and name."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from studyrunner.study.definition.columns import canonical
from studyrunner.study.definition.schema import Definition


def condition_key(condition: Mapping[str, Any]) -> str:
    return hashlib.sha256(canonical(dict(condition)).encode()).hexdigest()


@dataclass(frozen=True)
class Keying:
    """Which of a condition's values its key is made from.

    A setting that has become a factor column is left out where it has its original level. Those conditions thus keep
    the keys, and so the results, that they had before it varied. The data's key also leaves out `same_data`.
    """

    original_levels: dict[str, Any] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()

    @classmethod
    def of(cls, definition: Definition, *, for_data: bool = False) -> "Keying":
        return cls(definition.original_levels, tuple(definition.same_data_columns) if for_data else ())

    def values(self, condition: Mapping[str, Any]) -> dict[str, Any]:
        original = {
            name for name, level in self.original_levels.items() if canonical(level) == canonical(condition[name])
        }
        return {name: value for name, value in condition.items() if name not in original and name not in self.left_out}

    def key(self, condition: Mapping[str, Any]) -> str:
        return condition_key(self.values(condition))


def condition_keys(definition: Definition) -> list[str]:
    """The keys under which the study's conditions are stored, in their order."""
    return list(map(Keying.of(definition).key, definition.conditions))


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
