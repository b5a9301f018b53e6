"""What the two questions of a plan share: the study that they run, and how its results become a curve."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from studyrunner.errors import UserError
from studyrunner.phrases import counted
from studyrunner.planning.result import Plan
from studyrunner.planning.search import Answer, Point

Row = tuple[str, int, int | None, float, float, int | None]  # basis, items, persons, value, mcse, replications


@dataclass
class Simulations:
    """Runs conditions of a plan's study, and remembers each with the most replications that were asked of it."""

    name: str
    outcome: str  # the column of the results whose mean is the rate
    run: Callable[[Mapping[str, Any], int], pd.DataFrame]  # the results of these conditions' first replications
    results: dict[tuple[int, int], tuple[int, pd.DataFrame]] = field(default_factory=dict)  # by items and persons

    def __call__(self, items: int, sizes: Sequence[int], replications: int) -> list[Point]:
        found = self.run({"items": items, "persons": list(sizes)}, replications)
        for persons in sizes:
            if replications > self.results.get((items, persons), (0,))[0]:
                self.results[items, persons] = replications, found[found["persons"] == persons]
        return [self.point(items, persons) for persons in sizes]

    def point(self, items: int, persons: int) -> Point:
        """A replication that failed has no rows, and counts as a rate of 0."""
        replications, rows = self.results[items, persons]
        rates = rows[self.outcome].astype(float).groupby(rows["replication"]).mean() if len(rows) else []
        rates = np.append(rates, np.zeros(replications - len(rates)))
        return Point(persons, float(rates.mean()), float(rates.std(ddof=1) / np.sqrt(replications)))

    def plan(
        self, rate: str, summary: str, notes: Sequence[str], answers: Mapping[int, Answer], first: Sequence[Row] = ()
    ) -> Plan:
        """`answers` are by the number of items, the best first. The curve begins with the rows `first`."""
        rows: list[Row] = [
            *first,
            *(("simulated", key[0], *self.point(*key), self.results[key][0]) for key in sorted(self.results)),
            *(("answer", items, own.persons, own.value, own.mcse, None) for items, own in answers.items()),
        ]
        curve = dict(
            zip(("basis", "items", "persons", rate, "mcse", "replications"), zip(*rows, strict=True), strict=True)
        )
        columns = {
            name: pd.array(values, "Int64") if name in COUNTS else list(values) for name, values in curve.items()
        }
        if failed := sum(asked - own["replication"].nunique() for asked, own in self.results.values()):
            cure = f"See why with `studyrunner failures {self.name}`."
            notes = [*notes, f"{counted(failed, 'replication')} failed, and counted as a rate of 0. {cure}"]
        items, answer = next(iter(answers.items()), (None, None))
        return Plan(self.name, summary, tuple(notes), columns, items, *(answer or ()))


COUNTS = ("items", "persons", "replications")


def persons_in_words(answer: Answer) -> str:
    """Such as `1,200 persons (Monte Carlo error 25)`."""
    error = "" if np.isnan(answer.persons_mcse) else f" (Monte Carlo error {answer.persons_mcse:,.0f})"
    return counted(answer.persons, "person") + error


def number(option: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise UserError(f"--{option} is {value}, but it must be a number from {least:,} to {most:,}.")
    return float(value)
