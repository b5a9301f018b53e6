"""What a run was asked for. It is stored, so that `resume` can ask for the same."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from studyrunner.errors import UserError
from studyrunner.study.definition.schema import Definition
from studyrunner.study.definition.where import select

MAX_SHARDS = 100_000


@dataclass(frozen=True)
class Request:
    replications: int | None = None  # None takes the study file's
    where: dict[str, list[Any]] = field(default_factory=dict)
    target_mcse: float | None = None
    max_replications: int | None = None
    timeout: float | None = None
    shard: str | None = None  # such as 3/20

    def wanted(self, definition: Definition) -> dict[int, int]:
        """The number of replications for each condition that is asked for, by its index in the study."""
        return dict.fromkeys(select(definition.conditions, self.where), self.replications or definition.replications)


class Shard(NamedTuple):
    """One of the parts into which an array job divides a study's replications.

    Replications are dealt like cards: of 20 shards, the third has replications 3, 23, 43 and so on of each condition.
    Where a condition's last round is incomplete, the next condition's last round goes on from the shard at which it
    ended. So no shard has two replications more than another, however few they are, and only the last round changes
    hands when the study grows.
    """

    number: int  # from 1
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        if not (found := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))):
            raise UserError(f"--shard is {text!r}. Give a shard's number and the number of shards, as in 3/20.")
        shard = cls(*map(int, found.groups()))
        if not 1 <= shard.of <= MAX_SHARDS:
            raise UserError(f"--shard is {shard}, but the number of shards must be from 1 to {MAX_SHARDS:,}.")
        if not 1 <= shard.number <= shard.of:
            raise UserError(
                f"--shard is {shard}, but the shards are numbered from 1 to {shard.of}. In SLURM, ask for "
                f"--array=1-{shard.of}."
            )
        return shard

    @classmethod
    def owner(cls, replication: int, rank: int, replications: int, of: int) -> "Shard":
        """The shard to which a replication is `dealt`."""
        left = replications % of
        dealt_before = rank * left if replication > replications - left else 0
        return cls((dealt_before + replication - 1) % of + 1, of)

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def dealt(self, rank: int, replications: int) -> tuple[range, range]:
        """This shard's replications of a condition: those of the complete rounds, and its one of the last, if any.

        `rank` counts the conditions that are asked for before this one, each of which has as many replications.
        """
        left = replications % self.of
        complete = replications - left
        last = complete + (self.number - 1 - rank * left) % self.of + 1
        return range(self.number, complete + 1, self.of), range(last, replications + 1, self.of)

    def within(self, start: int, stop: int, rank: int, replications: int) -> Iterator[int]:
        """Those of `dealt` from `start` up to, but without, `stop`."""
        for own in self.dealt(rank, replications):
            before_start, before_stop = (len(range(own.start, edge, self.of)) for edge in (start, stop))
            yield from own[before_start:before_stop]
