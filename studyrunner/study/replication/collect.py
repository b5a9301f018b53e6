"""Gathering what a study's functions return into the columns of a packet.

This runs for every unit, so it looks at whole columns, and checks a name or a piece of text only when it is new.
Most replications have the same targets, methods and tags, so each such column is checked and coded once a batch.
"""

import json
from array import array
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from studyrunner.study.definition.columns import (
    STANDARD,
    Kind,
    OutputError,
    kind_of,
    merge_kinds,
    shown,
    suggest,
    widest,
)
from studyrunner.study.replication import returned
from studyrunner.study.replication.packet import Block, Stratum

# A replication's first row in `Targets`, and each of its targets' rows counted from there.
TargetRows = tuple[int, dict[Any, int]]


class Codes(dict):
    """Numbers for values, in the order of first sight. `entries` holds what `admit` made of each."""

    def __init__(self, admit: Callable[[Any], Any] = lambda value: value) -> None:
        self.admit = admit
        self.entries: list[Any] = []

    def __missing__(self, value: Hashable) -> int:
        self.entries.append(self.admit(value))
        code = self[value] = len(self.entries) - 1
        return code

    def of(self, values: Iterable[Any]) -> array:
        return array("q", map(self.__getitem__, values))


class Targets:
    """What the generator said of each target, for all the replications of a batch."""

    def __init__(self, factors: list[str]) -> None:
        self.factors = factors
        self.labels = Codes(returned.label)
        self.groups = Codes(self._group)
        self.tags: dict[str, Kind | None] = {}
        # A row for each target of each replication: its codes in `labels` and `groups`, and its truth.
        self.label, self.group, self.truth = array("q"), array("q"), array("d")
        self._coded_targets = cache(self._code_targets)
        self._coded_groups = cache(self._code_groups)

    def add(self, output: Any) -> TargetRows:
        """Take one replication's columns. Returns each target's row."""
        columns, length = returned.columns_of(output)
        targets, truth = columns.pop("target"), columns.pop("truth", np.nan)
        first = len(self.label)
        # One target, as in a trivial study, whose whole unit may take less time than the general way below.
        if type(targets) is str and length == 1 and isinstance(truth, float) and returned.all_scalar(columns):
            label, group = self.labels[targets], self.groups[tuple(columns), *columns.values()]
            self.label.append(label)
            self.group.append(group)
            self.truth.append(truth)
            return first, {targets: 0}
        with returned.hashing():
            labels, rows = self._coded_targets(tuple(returned.as_list(targets, length)))
            shared = (tuple(returned.as_list(value, length)) for value in columns.values())
            groups = self._coded_groups(tuple(columns), length, *shared)
        truths = np.full(length, truth if isinstance(truth, float) else returned.numbers("truth", truth), float)
        self.truth.frombytes(truths.tobytes())
        self.label += labels
        self.group += groups
        return first, rows

    def _code_targets(self, targets: tuple[Any, ...]) -> tuple[array, dict[Any, int]]:
        labels = self.labels.of(targets)
        if len(set(map(self.labels.entries.__getitem__, labels))) < len(targets):
            raise OutputError("The generator names a target twice. Give each its own name.")
        return labels, dict(zip(targets, range(len(targets)), strict=True))

    def _code_groups(self, names: tuple[str, ...], length: int, *columns: tuple[Any, ...]) -> array:
        return self.groups.of(zip(repeat(names, length), *columns, strict=True))

    def _group(self, key: tuple[Any, ...]) -> tuple[bool | None, str]:
        """From the names of the columns and then their values, `is_null` and the tags as JSON."""
        tags = dict(zip(key[0], map(returned.plain, key[1:]), strict=True))
        is_null = tags.pop("is_null", None)
        if is_null not in (None, True, False):
            raise OutputError(f"is_null is {is_null!r}. Return True or False.")
        for name, value in tags.items():
            if name not in self.tags:
                returned.check_new_name(name, [*self.factors, *self.tags])
            self.tags[name] = widest([self.tags.get(name), kind_of(value)])
        values = {name: shown(value, kind_of(value)) for name, value in tags.items()}
        return None if is_null is None else bool(is_null), json.dumps(values, sort_keys=True, ensure_ascii=False)


class Results:
    """What one analysis returned, for all the replications of a batch."""

    def __init__(self, analysis: str, methods: list[str], targets: Targets) -> None:
        self.analysis, self.targets = analysis, targets
        self.methods = {method: index for index, method in enumerate(methods)}
        self.units: list[tuple[int, int, int]] = []  # condition, replication, the number of rows
        self.seconds: list[float] = []  # of each unit
        self.first: list[int] = []  # of each unit: its replication's first row in `targets`
        self.row, self.method = array("q"), array("q")  # of each result; the row is counted from its unit's `first`
        self._matches: dict[Hashable, tuple[array, array, dict[Any, int]]] = {}
        self.capacity = 1024
        self.values: dict[str, np.ndarray] = {}
        self.kinds: dict[str, Kind | None] = {}

    def add(self, output: Any, rows: TargetRows, condition: int, replication: int, seconds: float = np.nan) -> None:
        """Take one unit's columns: all of them, or, if one is wrong, none."""
        columns, length = returned.columns_of(output)
        targets, named = returned.as_list(columns.pop("target"), length), columns.pop("method", None)
        first, of_targets = rows
        row, method = (self._matched if length == 1 else self._matched_once)(of_targets, targets, named)
        kinds = {}
        for name, value in columns.items():
            if name not in STANDARD:
                columns[name], kinds[name] = self._extra_column(name, value, columns)
            elif not isinstance(value, float):
                columns[name] = returned.numbers(name, value)
        if "p_value" in columns:
            returned.check_probability(columns["p_value"])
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
        self.first.append(first)
        self.row.extend(row)
        self.method.extend(method)
        self.units.append((condition, replication, length))
        self.seconds.append(seconds)

    def _matched(self, rows: dict[Any, int], targets: list[Any], named: Any) -> tuple[list[int], list[int]]:
        """Each result's row among its replication's targets, and the number of its method."""
        length = len(targets)
        try:
            row = list(map(rows.__getitem__, targets))
        except KeyError as error:
            raise OutputError(f"The generator gave no target {error}. {suggest(error.args[0], rows)}") from None
        method = [0] * length if named is None and len(self.methods) == 1 else self._methods(named, length)
        if length > 1 and len(set(zip(method, row, strict=True))) < length:
            raise OutputError("It returned a target twice for one method. Return one row for each method and target.")
        return row, method

    def _matched_once(self, rows: dict[Any, int], targets: list[Any], named: Any) -> tuple[array, array]:
        key = id(rows), tuple(targets), named if named is None else tuple(returned.as_list(named, len(targets)))
        if (found := self._matches.get(key)) is None:
            row, method = self._matched(rows, targets, named)
            found = self._matches[key] = array("q", row), array("q", method), rows  # while kept, no other has its id
        return found[:2]

    def _buffer(self, filled: Any) -> np.ndarray:
        buffer = np.full(self.capacity, np.nan)
        buffer[: len(filled)] = filled
        return buffer

    def _methods(self, named: Any, length: int) -> list[int]:
        if named is None:
            raise OutputError('It lists several methods, but returned no column "method". Add that column.')
        try:
            return list(map(self.methods.__getitem__, returned.as_list(named, length)))
        except KeyError as error:
            raise OutputError(
                f"It returned the method {error}. List it in the study file, as methods = [...]."
            ) from None

    def _extra_column(self, name: str, value: Any, columns: dict[str, Any]) -> tuple[Any, Kind | None]:
        """An extra column as numbers, and the column's kind with these values in it."""
        if name not in self.kinds:
            others = [other for other in (*self.kinds, *columns) if other != name]
            returned.check_new_name(name, [*self.targets.factors, *self.targets.tags, *others])
        if isinstance(value, float) and self.kinds.get(name) == "real":
            return value, "real"
        value, kind = returned.extra_column(name, value, self.targets.labels)
        return value, merge_kinds(name, self.kinds.get(name), kind)

    def block(self, strata: Codes) -> Block:
        """All that was added. `strata` numbers the strata, and is shared by the blocks of a packet."""
        units = np.array(self.units).reshape(-1, 3)
        row = np.repeat(self.first, units[:, 2]) + self.row
        names, groups = list(self.methods), self.targets.groups.entries
        pairs, pair = np.unique(np.array(self.targets.group, int)[row] * len(names) + self.method, return_inverse=True)
        indices = [divmod(int(code), len(names)) for code in pairs]
        stratum = np.array([strata[Stratum(names[method], *groups[group])] for group, method in indices], int)[pair]
        label = np.array(self.targets.label, int)[row]
        keys = np.column_stack([np.repeat(units[:, :2], units[:, 2], axis=0), stratum, label])
        values = {name: buffer[: len(row)] for name, buffer in self.values.items()}
        truth = np.array(self.targets.truth, float)[row]
        if not np.isnan(truth).all():
            values["truth"] = truth
        # Preparation is counted by sampling, so what was taken off for it may be a little more than the whole.
        return Block(self.analysis, units[:, :2], keys, values, self.kinds, np.maximum(self.seconds, 0.0))
