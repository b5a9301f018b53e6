"""Everything that an analysis's results rest on. Results made by different recipes are never mixed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import Any

from studyrunner.study.definition.code import Files
from studyrunner.study.definition.columns import canonical
from studyrunner.study.provenance.fingerprint import Fingerprint, split_label
from studyrunner.study.provenance.sources import Digests, is_storable, salted_digest

Phrase = Callable[[str, str, str], str]  # words a difference, from its name and its two values

SAME_DATA = "same_data"  # the entry of a recipe's `values` that lists those columns


@dataclass
class Recipe:
    """Keys are the names that messages show. Version 0.2.0 observed nothing, and left only the first three fields."""

    values: dict[str, Any]  # the seed, the factor columns, the settings and the options
    code: dict[str, str]  # a digest for each part that is used
    versions: dict[str, str]
    text: str = ""  # a digest of every byte of the study's modules
    spelling: str = ""  # a digest of the arguments as written, in which 1 is not 1.0 and the order of keys counts
    folder: str = ""
    sources: Digests = field(default_factory=dict)  # all that the study had read, since a cache may serve any unit
    modules: dict[str, str] = field(default_factory=dict)  # the source that each module is, by its path
    ran: list[str] = field(default_factory=list)  # the parts from which `code` was followed
    shared: list[str] = field(default_factory=list)  # the sources that those parts read at import
    scratch: list[str] = field(default_factory=list)  # what the study has written in any run; see `Scratch`
    processors: list[str] = field(default_factory=list)
    unrepeatable: list[str] | None = None  # columns; None until a unit has been computed twice

    @property
    def is_observed(self) -> bool:
        return bool(self.text)


def code_of(found: Fingerprint, modules: dict[str, str]) -> dict[str, str]:
    """The parts' digests. A module that is not stored has one for all of its parts, which gives no constant away."""
    code, outside = {}, dict[str, str]()
    for part, digest in sorted(found.parts.items()):
        path = split_label(part)[1]
        if is_storable(modules.get(path, path)):
            code[part] = digest
        else:
            outside[path] = outside.get(path, "") + part + digest
    return code | {path: salted_digest(path, digests) for path, digests in outside.items()}


def matching_files(files: Files, patterns: Iterable[str]) -> set[str]:
    """The files that the study file's `files` matches."""
    return {path for pattern in patterns for path in files if _matches(path, pattern)}


def _matches(path: str, pattern: str) -> bool:
    """`match` takes `**` for exactly one folder, where the `glob` that found the files takes it for any number."""
    at_any_depth = "**" in pattern and fnmatch(path, PurePosixPath(pattern).as_posix().replace("**/", "*"))
    return at_any_depth or PurePosixPath(path).match(pattern)


def was_and_is(name: str, before: str, after: str) -> str:
    return f"{name} was {before} and is now {after}"


def changed_values(old: dict[str, Any], new: dict[str, Any], *, phrase: Phrase = was_and_is) -> list[str]:
    """A phrase for each."""
    texts = {key: [canonical(side[key]) if key in side else "not set" for side in (old, new)] for key in old | new}
    return [phrase(key, before, after) for key, (before, after) in texts.items() if before != after]


def changed_versions(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [f"{name} was {old[name]} and is now {new[name]}" for name in old if new.get(name, old[name]) != old[name]]
