"""The columns of the input that are neither items nor ids, such as a pupil's name and class."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from studyrunner.cdm.frames import Table


@dataclass(frozen=True, eq=False, repr=False)
class OtherColumns(Mapping[str, np.ndarray]):
    """Each column by its name: (persons,), text, with "" for an empty cell. It is made only when it is asked for."""

    texts: Mapping[str, Callable[[], np.ndarray]]  # each gives a column for all rows of the input
    rows: np.ndarray | slice  # those of the persons who were kept

    def __getitem__(self, name: str) -> np.ndarray:
        return self.texts[name]()[self.rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self.texts)

    def __len__(self) -> int:
        return len(self.texts)


def other_columns(
    table: Table, used: Collection[int | None], rows: np.ndarray | slice = slice(None)
) -> Mapping[str, np.ndarray]:
    """The named columns that are not `used` or ignored. A name that repeats gets its column's number."""
    texts: dict[str, Callable[[], np.ndarray]] = {}
    left_out = {*used, *table.ignored}
    for place, name in enumerate(table.names or ()):
        if name and place not in left_out:
            texts[f"{name} ({place + 1})" if name in texts else name] = table.later_texts(place)
    return OtherColumns(texts, rows) if texts else {}
