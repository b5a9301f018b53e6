"""The files that a study has written in any run. They are never its sources, and are never stored."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

NUMBER = re.compile(r"-?[0-9a-f]*[0-9][0-9a-f]*")
MAX_ALIKE = 100  # names that differ only in their numbers; one shape stands for more, as when each unit writes a file


def _shape(name: str) -> str:
    return NUMBER.sub("<number>", name)


class Scratch:
    """`entries` are names as in `sources`, of files or whole folders, and shapes such as `fit_<number>.out`."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.entries = set(entries)

    def __contains__(self, name: str) -> bool:
        places = [name, *map(str, PurePosixPath(name).parents)] if self.entries else []
        return any(place in self.entries or _shape(place) in self.entries for place in places)

    def others(self, names: Iterable[str]) -> set[str]:
        return {name for name in names if name not in self}

    def add(self, names: Iterable[str]) -> bool:
        """True if any was new."""
        if new := self.others(names):
            shapes = {name: _shape(name) for name in self.entries | new}
            alike = Counter(shapes.values())
            self.entries = {shape if alike[shape] > MAX_ALIKE else name for name, shape in shapes.items()}
        return bool(new)
