"""What a worker sends back: whole units, as columns of numbers with the text coded."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from studyrunner.study.definition.columns import Kind, shown
from studyrunner.study.provenance.observed import Observed

Unit = tuple[int, int, str]  # the condition's place, the replication and the analysis
Rows = dict[tuple[str, str], dict[str, Any]]  # a unit's results by method and target, without the missing values


class Problem(NamedTuple):
    """A unit's failure, or one of its warnings."""

    condition: int
    replication: int
    analysis: str
    category: str
    message: str
    traceback: str = ""
    is_programming_error: bool = False  # the kind of error that a mistake in the code gives, rather than unlucky data


class Stratum(NamedTuple):
    """What the rows of a result share, apart from their unit and target."""

    method: str
    is_null: bool | None
    tags: str  # JSON


@dataclass(frozen=True)
class Block:
    """The units of one analysis that succeeded."""

    analysis: str
    units: np.ndarray  # (units, 2): condition, replication
    keys: np.ndarray  # (rows, 4): condition, replication, an index in `strata`, the target's place in `labels`
    values: dict[str, np.ndarray]  # each (rows,): NaN where missing; text as an index in `labels`
    kinds: dict[str, Kind | None]  # of the extra columns
    seconds: np.ndarray  # (units,): the analysis's own time, without the generator, imports and compilation


@dataclass(frozen=True)
class Packet:
    replications: int  # how many of the batch's it holds, from the first
    seconds: float = 0.0  # for the whole batch; each unit's are in its block
    blocks: list[Block] = field(default_factory=list)
    strata: list[Stratum] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    tags: dict[str, Kind | None] = field(default_factory=dict)
    failures: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    observed: Observed = field(default_factory=Observed)
    unrepeatable: dict[str, set[str]] = field(default_factory=dict)  # by analysis computed twice: what then differed
    refusal: str = ""  # why the study's results cannot be trusted

    @property
    def units(self) -> int:
        return len(self.failures) + sum(len(block.units) for block in self.blocks)

    def rows(self) -> dict[Unit, Rows]:
        """The results of each unit that succeeded."""
        found: dict[Unit, Rows] = {
            (condition, replication, block.analysis): {}
            for block in self.blocks
            for condition, replication in block.units.tolist()
        }
        for unit, record in self.records():
            found[unit][record["method"], record["target"]] = record
        return found

    def records(self) -> Iterator[tuple[Unit, dict[str, Any]]]:
        """Each result's unit and its columns, without the missing values. For a few results: it is slow."""
        for block in self.blocks:
            for index, (condition, replication, stratum, target) in enumerate(block.keys.tolist()):
                method, is_null, tags = self.strata[stratum]
                record = {"method": method, "target": self.labels[target], "is_null": is_null, **json.loads(tags)}
                for name, column in block.values.items():
                    if not np.isnan(value := float(column[index])):
                        kind = block.kinds.get(name) or "real"
                        record[name] = self.labels[int(value)] if kind == "text" else shown(value, kind)
                unit = condition, replication, block.analysis
                yield unit, {name: value for name, value in record.items() if value is not None}
