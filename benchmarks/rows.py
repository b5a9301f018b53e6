"""What a table asks to have measured, what comes of it, and where that is kept."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from math import nan
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).resolve().parent / "results"
TEXTS = ["data", "peer", "note", "error", "versions"]  # the saved columns of text that may be empty


@dataclass(frozen=True)
class Settings:
    seed: int  # of every simulated data set, and of the shapes that the table `shapes` draws
    short: bool  # a trial of the benchmarks themselves, with fewer and smaller jobs


@dataclass(frozen=True)
class Result:
    """Our cost beside a peer's, or beside a limit. The ratio is `theirs / ours`, so that higher is better."""

    ours: float
    peer: str = ""
    theirs: float = nan
    unit: str = "s"
    gdina: float = nan  # GDINA's seconds, even where CDM is the faster
    loglik: float = nan  # ours less the highest that a peer reached
    note: str = ""


@dataclass(frozen=True)
class Benchmark:
    """One row of a table. Nothing is computed before `measure` is called, so a failure costs only this row."""

    work: str
    data: str
    measure: Callable[[], Result]
    target: float = nan  # the least ratio that we aim for

    def run(self) -> dict[str, object]:
        try:
            result, error = self.measure(), ""
        except Exception as failure:
            result, error = Result(nan), f"{type(failure).__name__}: {failure}"
        return {"work": self.work, "data": self.data, "target": self.target, **asdict(result), "error": error}


def save(table: str, rows: list[dict[str, object]]) -> None:
    """A later row replaces an earlier one of the same work and data, in its place."""
    RESULTS.mkdir(exist_ok=True)
    latest = {(row["work"], row["data"]): row for row in rows}
    pd.DataFrame(latest.values()).to_csv(RESULTS / f"{table}.csv", index=False)


def saved(table: str) -> pd.DataFrame:
    """A table's rows, of which there are none before it has run."""
    path = RESULTS / f"{table}.csv"
    if not path.exists():
        return pd.DataFrame()
    return pd.read_csv(path, dtype=dict.fromkeys(TEXTS, str)).fillna(dict.fromkeys(TEXTS, ""))


def with_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `ratio`, and `reached`, which is the ratio over its target and so is under 1 for a miss."""
    ratio = rows.theirs / rows.ours
    return rows.assign(ratio=ratio, reached=ratio / rows.target)
