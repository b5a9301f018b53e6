"""Checking what a study's functions return, and gathering it into a packet.

This runs for every unit, so it looks at whole columns, and checks a name or a piece of text only when it is new.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import numpy as np

from studyrunner.errors import UserError
from studyrunner.study.columns import (
    STANDARD,
    Kind,
    OutputError,
    check_name,
    kind_of,
    merge_kinds,
    shown,
    suggest,
    widest,
)
from studyrunner.study.packet import Block, Stratum

SCALARS = frozenset({str, float, int, bool, type(None), np.float64})
KINDS: dict[str, Kind] = {"b": "boolean", "i": "integer", "u": "integer", "f": "real"}
PYTHON_KINDS: list[tuple[type, Kind]] = [(float, "real"), (str, "text"), (bool, "boolean"), (int, "integer")]


class Codes(dict):
    """Numbers for values, in the order of first sight. `entries` holds what `admit` made of each."""

    def __init__(self, admit: Callable[[Any], Any]) -> None:
        self.admit = admit
        self.entries: list[Any] = []

    def __missing__(self, value: Hashable) -> int:
        self.entries.append(self.admit(value))
        code = self[value] = len(self.entries) - 1
        return code

    def of(self, values: Iterable[Any]) -> list[int]:
        with _hashing():
            return list(map(self.__getitem__, values))


@contextmanager
def _hashing() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise OutputError(f"A value cannot be stored ({error}). Return one number or text for each target.") from None


def _columns(output: Any) -> tuple[dict[str, Any], int]:
    """The columns as scalars, lists and one-dimensional arrays, and their length."""
    if not hasattr(output, "keys"):
        raise OutputError(f"It returned a {type(output).__name__} for the columns. Return a dict or a data frame.")
    columns, length = dict(output), None
    if "target" not in columns:
        raise OutputError('It returned no column "target". Add one that names what each value is about.')
    if SCALARS.issuperset(map(type, columns.values())):
        return columns, 1
    for name, value in columns.items():
        if isinstance(value, list | tuple | range):
            value = columns[name] = list(value)
        elif isinstance(value, str) or not hasattr(value, "__array__"):
            continue
        else:
            value = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)
            if value.ndim > 1:
                raise OutputError(f"The column {name!r} has the shape {value.shape}. Return one value a target.")
            columns[name] = value if value.ndim else value.item()
            if not value.ndim:
                continue
        if length not in (None, len(value)):
            raise OutputError(
                f"The column {name!r} has {len(value)} values, but an earlier one has {length}. Make them equally long."
            )
        length = len(value)
    return columns, 1 if length is None else length


def _list(value: Any, length: int) -> list[Any]:
    if type(value) is list:
        return value
    return value.tolist() if type(value) is np.ndarray else [value] * length


def _plain(value: Any) -> Any:
    """A Python scalar, or None for any kind of missing value."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value):
        return None
    if not isinstance(value, str | int | float):
        raise OutputError(f"A {type(value).__name__} cannot be stored. Return numbers, text, True, False or None.")
    if isinstance(value, str) and "\0" in value.encode().decode():
        raise OutputError(f"The text {value!r} holds a NUL character, which cannot be stored. Remove it.")
    return value


def _label(value: Any) -> str:
    if (value := _plain(value)) is None:
        raise OutputError("A target is missing. Give each a name or a number.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _numbers(name: str, value: Any) -> Any:
    """A column that must be numbers, with NaN for a missing one."""
    if type(value) is np.ndarray and value.dtype.kind in KINDS:
        return value
    values = list(map(_plain, _list(value, 1)))
    if any(isinstance(item, str) for item in values):
        raise OutputError(f"The column {name!r} holds text. Return numbers, with None or NaN for a missing one.")
    return np.array(values, dtype=float)


class Targets:
    """What the generator said of each target, for all the replications of a batch."""

    def __init__(self, factors: list[str]) -> None:
        self.factors = factors
        self.labels = Codes(_label)
        self.groups = Codes(self._group)
        self.tags: dict[str, Kind | None] = {}
        self.label: list[int] = []
        self.group: list[int] = []
        self.truth: list[float] = []

    def add(self, output: Any) -> dict[Any, int]:
        """Take one replication's columns. Returns each target's row."""
        columns, length = _columns(output)
        targets, truth = columns.pop("target"), columns.pop("truth", np.nan)
        first = len(self.label)
        if type(targets) is str and length == 1 and isinstance(truth, float) and _all_scalar(columns):
            label, group = self.labels[targets], self.groups[tuple(columns), *columns.values()]
            self.label.append(label)
            self.group.append(group)
            self.truth.append(truth)
            return {targets: first}
        targets = _list(targets, length)
        labels = self.labels.of(targets)
        rows = dict(zip(targets, range(first, first + length), strict=True))
        if len(set(map(self.labels.entries.__getitem__, labels))) < length:
            raise OutputError("The generator names a target twice. Give each its own name.")
        shared = zip(repeat(tuple(columns), length), *(_list(value, length) for value in columns.values()), strict=True)
        groups = self.groups.of(shared)
        truths = [truth] if isinstance(truth, float) else _numbers("truth", truth).tolist()
        self.truth += truths if len(truths) == length else truths * length
        self.label += labels
        self.group += groups
        return rows

    def _group(self, key: tuple[Any, ...]) -> tuple[bool | None, str]:
        tags = dict(zip(key[0], map(_plain, key[1:]), strict=True))
        is_null = tags.pop("is_null", None)
        if is_null not in (None, True, False):
            raise OutputError(f"is_null is {is_null!r}. Return True or False.")
        for name, value in tags.items():
            if name not in self.tags:
                _check_name(name, [*self.factors, *self.tags])
            self.tags[name] = widest([self.tags.get(name), kind_of(value)])
        values = {name: shown(value, kind_of(value)) for name, value in tags.items()}
        return None if is_null is None else bool(is_null), json.dumps(values, sort_keys=True, ensure_ascii=False)


def _all_scalar(columns: dict[str, Any]) -> bool:
    return SCALARS.issuperset(map(type, columns.values()))


def _check_name(name: Any, taken: list[str]) -> None:
    try:
        check_name(name, taken)
    except UserError as error:
        raise OutputError(str(error)) from None


class Results:
    """What one analysis returned, for all the replications of a batch."""

    def __init__(self, analysis: str, methods: list[str], targets: Targets) -> None:
        self.analysis, self.targets = analysis, targets
        self.methods = {method: place for place, method in enumerate(methods)}
        self.units: list[tuple[int, int, int]] = []  # condition, replication, the number of rows
        self.row: list[int] = []
        self.method: list[int] = []
        self.capacity = 1024
        self.values: dict[str, np.ndarray] = {}
        self.kinds: dict[str, Kind | None] = {}

    def add(self, output: Any, rows: dict[Any, int], condition: int, replication: int) -> None:
        """Take one unit's columns: all of them, or, if one is wrong, none."""
        columns, length = _columns(output)
        targets, named = _list(columns.pop("target"), length), columns.pop("method", None)
        try:
            row = list(map(rows.__getitem__, targets))
        except KeyError as error:
            raise OutputError(f"The generator gave no target {error}. {suggest(error.args[0], rows)}") from None
        method = [0] * length if named is None and len(self.methods) == 1 else self._methods(named, length)
        if length > 1 and len(set(zip(method, row, strict=True))) < length:
            raise OutputError("It returned a target twice for one method. Return one row for each method and target.")
        kinds = {}
        for name, value in columns.items():
            if name not in STANDARD:
                columns[name], kinds[name] = self._further(name, value, columns)
            elif not isinstance(value, float):
                columns[name] = _numbers(name, value)
        if "p_value" in columns:
            _check_probability(columns["p_value"])
        start = len(self.row)
        stop = start + length
        if stop > self.capacity:
            self.capacity = 2 * stop
            self.values = {name: self._buffer(old[:start]) for name, old in self.values.items()}
        for name, value in columns.items():
            if name not in self.values:
                self.values[name] = self._buffer(())
            self.values[name][start:stop] = value
        self.kinds |= kinds
        self.row += row
        self.method += method
        self.units.append((condition, replication, length))

    def _buffer(self, filled: Any) -> np.ndarray:
        buffer = np.full(self.capacity, np.nan)
        buffer[: len(filled)] = filled
        return buffer

    def _methods(self, named: Any, length: int) -> list[int]:
        if named is None:
            raise OutputError('It lists several methods, but returned no column "method". Add that column.')
        try:
            return list(map(self.methods.__getitem__, _list(named, length)))
        except KeyError as error:
            raise OutputError(
                f"It returned the method {error}. List it in the study file, as methods = [...]."
            ) from None

    def _further(self, name: str, value: Any, columns: dict[str, Any]) -> tuple[Any, Kind | None]:
        """A further column as numbers, and the column's kind with these values in it."""
        if name not in self.kinds:
            others = [other for other in (*self.kinds, *columns) if other != name]
            _check_name(name, [*self.targets.factors, *self.targets.tags, *others])
        kind: Kind | None
        if isinstance(value, float) and self.kinds.get(name) == "real":
            return value, "real"
        if type(value) is np.ndarray and value.dtype.kind in KINDS:
            kind = KINDS[value.dtype.kind]
            if kind == "real" and self.kinds.get(name) != "real" and np.isnan(value).all():
                kind = None
        else:
            values = _list(value, 1)
            with _hashing():
                plain = {item: _plain(item) for item in dict.fromkeys(values)}
            kind = None
            for item in plain.values():
                kind = merge_kinds(name, kind, next((k for t, k in PYTHON_KINDS if isinstance(item, t)), None))
            if kind == "text":
                plain = {key: item if item is None else self.targets.labels[item] for key, item in plain.items()}
            coded = {key: np.nan if item is None else item for key, item in plain.items()}
            value = np.fromiter(map(coded.__getitem__, values), float, len(values))
        if kind == "integer" and (np.abs(value) >= 2**53).any():
            raise OutputError(f"The column {name!r} holds a whole number too long to store exactly. Return it as text.")
        return value, merge_kinds(name, self.kinds.get(name), kind)

    def block(self, strata: Codes) -> Block:
        units, row = np.array(self.units).reshape(-1, 3), np.array(self.row, dtype=np.intp)
        names, groups = list(self.methods), self.targets.groups.entries
        pairs, pair = np.unique(np.array(self.targets.group, int)[row] * len(names) + self.method, return_inverse=True)
        places = [divmod(int(code), len(names)) for code in pairs]
        stratum = np.array([strata[Stratum(names[method], *groups[group])] for group, method in places], int)[pair]
        label = np.array(self.targets.label, int)[row]
        keys = np.column_stack([np.repeat(units[:, :2], units[:, 2], axis=0), stratum, label])
        values = {name: buffer[: len(row)] for name, buffer in self.values.items()}
        truth = np.array(self.targets.truth, float)[row]
        if not np.isnan(truth).all():
            values["truth"] = truth
        return Block(self.analysis, units[:, :2], keys, values, self.kinds)


def _check_probability(p: Any) -> None:
    low, high = (p, p) if isinstance(p, float) else (np.fmin.reduce(p, initial=0), np.fmax.reduce(p, initial=0))
    if low < -1e-9 or high > 1 + 1e-9:
        raise OutputError(f"A p_value is {low if low < 0 else high}. Return one between 0 and 1, or NaN for none.")
