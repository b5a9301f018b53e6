"""The data sets: simulated ones of any shape, and the shared ones."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.studies.cell import draw
from benchmarks.timing import ROOT, new_folder

SHARED = ROOT.parent / "shared" / "data"


@dataclass(frozen=True)
class Shape:
    model: str
    persons: int
    items: int
    attributes: int
    missing: float = 0.0

    def __str__(self) -> str:
        missing = f", {self.missing:.0%} missing" if self.missing else ""
        return f"`{self.model}`, {self.persons:,} × {self.items} × {self.attributes}{missing}"


@dataclass(eq=False)
class Case:
    """A data set and the model to fit to it. Nothing is drawn, read or written before it is needed."""

    source: Shape | str  # or the name of a shared set
    model: str
    seed: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return str(self.source) if isinstance(self.source, Shape) else f"`{self.model}`, `{self.source}`"

    @cached_property
    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """What responses.csv and q.csv hold. A simulated set has columns for every option that needs one."""
        if not isinstance(shape := self.source, Shape):
            return pd.read_csv(self.folder / "responses.csv"), pd.read_csv(self.folder / "q.csv", index_col="item")
        rng = np.random.default_rng([*self.seed, shape.persons, shape.items, shape.attributes])
        cells, q, _, _ = draw(rng, shape.model, shape.persons, shape.items, shape.attributes)
        items = pd.Index([f"item{number + 1}" for number in range(shape.items)], name="item")
        responses = pd.DataFrame(cells, columns=items).mask(rng.random(cells.shape) < shape.missing)
        occasion, pupil = np.divmod(np.arange(shape.persons), shape.persons // 2)
        persons = {"pupil": pupil, "occasion": occasion + 1, "school": pupil // 25}
        persons |= {"group": rng.integers(1, 3, shape.persons), "age": rng.normal(size=shape.persons)}
        persons |= {"weight": rng.uniform(0.5, 2, shape.persons)}
        return pd.DataFrame(persons).join(responses), pd.DataFrame(q, items).add_prefix("a").astype(int)

    @cached_property
    def folder(self) -> Path:
        """With responses.csv and q.csv."""
        if not isinstance(self.source, Shape):
            return SHARED / self.source
        folder, (persons, q) = new_folder(), self.tables
        persons.astype(dict.fromkeys(q.index, "Int8")).to_csv(folder / "responses.csv", index=False)
        q.to_csv(folder / "q.csv")
        return folder

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The responses and the Q-matrix, which the peers too are given as matrices."""
        persons, q = self.tables
        return np.ascontiguousarray(persons[q.index]), np.ascontiguousarray(q)

    def column(self, name: str) -> np.ndarray:
        return self.tables[0][name].to_numpy()

    @property
    def files(self) -> tuple[Path, Path]:
        return self.folder / "responses.csv", self.folder / "q.csv"


def simulated(shape: Shape, *seed: int) -> Case:
    return Case(shape, shape.model, list(seed))
