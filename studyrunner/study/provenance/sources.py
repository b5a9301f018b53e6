"""The files and environment variables that a study reads: what each is called, and its digest.

A name says how to find the source again, wherever the project or its data have gone:

    data/q.csv               a file in the study's folder. Only these are stored
    ./.env                   a hidden file in that folder
    $DATA/q.csv              a file in the folder that an environment variable names
    <import path>/tools.py   a module found through Python's import path
    /srv/q.csv               any other file
    the variable SCALE       an environment variable
"""

import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import studyrunner
from studyrunner.errors import UserError
from studyrunner.study.definition.code import MAX_BYTES, Files
from studyrunner.study.provenance.fingerprint import digest, of_module

Digests = dict[str, str]  # by name

ABSENT = "absent"
LOCATION = "location "  # begins the digest of a variable that names a file or a folder
VARIABLE, IMPORT_PATH = "the variable ", "<import path>/"
SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/bin", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/share", "~/.cache")
INSTALLED = {"site-packages", "dist-packages"}


def is_storable(name: str) -> bool:
    """Whether a source's content may go into the database. Any other may be a secret, and leaves only a digest."""
    return not (name.startswith((".", "$", VARIABLE, IMPORT_PATH)) or os.path.isabs(name))


@lru_cache(maxsize=4096)
def salted_digest(name: str, text: str) -> str:
    """A digest that is slow and salted, and so short that many guesses fit it, since it may be a password's."""
    salt = os.fsencode(os.path.basename(name))  # a file keeps its digest when it moves
    return hashlib.scrypt(os.fsencode(text), salt=salt, n=2**12, r=8, p=1, dklen=4).hex()


def of_content(name: str, content: bytes) -> str:
    """A file's digest. That of Python code is blind to comments and layout."""
    plain = digest(content)
    if name.endswith(".py"):
        with suppress(UserError):
            plain = of_module(content, name)
    return plain if is_storable(name) else salted_digest(name, plain)


def of_file(name: str, path: str | Path) -> str:
    try:
        with open(path, "rb") as file:
            if name.endswith(".py"):
                return of_content(name, file.read())
            plain = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ABSENT
    return plain if is_storable(name) else salted_digest(name, plain)


def of_variable(name: str, value: str | None) -> str:
    if value is None:
        return ABSENT
    return (LOCATION if os.path.exists(value) else "") + salted_digest(name, value)


def differs(old: str, new: str) -> bool:
    """Another location is no change in itself: the files that are read there have digests of their own."""
    are_locations = old.startswith(LOCATION) and new.startswith(LOCATION)
    return not are_locations and old.removeprefix(LOCATION) != new.removeprefix(LOCATION)


def locate(name: str, folder: str) -> Path | None:
    """Where this process finds the file of that name, for a study in `folder`."""
    if name.startswith("$"):
        variable, _, rest = name[1:].partition("/")
        return Path(os.environ[variable], rest) if variable in os.environ else None
    if name.startswith(IMPORT_PATH):
        return next(filter(Path.is_file, (Path(entry, name.removeprefix(IMPORT_PATH)) for entry in sys.path)), None)
    return Path(folder, name)


def current_digests(names: Iterable[str], folder: str) -> Digests:
    """The sources' digests as they now are on this machine."""
    found = {}
    for name in names:
        if name.startswith(VARIABLE):
            found[name] = of_variable(name, os.environ.get(name.removeprefix(VARIABLE)))
        else:
            path = locate(name, folder)
            found[name] = of_file(name, path) if path else ABSENT
    return found


def with_files(files: Files, names: Iterable[str], folder: str | Path) -> Files:
    """`files` and those of these sources that may be stored, as far as the limit on their size allows."""
    found, room = dict(files), MAX_BYTES - sum(map(len, files.values()))
    for name in sorted(set(filter(is_storable, names)) - files.keys()):
        with suppress(OSError):
            if (path := Path(folder, name)).stat().st_size <= room and not _is_private(path, Path(folder)):
                found[name] = path.read_bytes()
                room -= len(found[name])
    return found


def _is_private(path: Path, folder: Path) -> bool:
    """Whether a file in the study's folder is hidden, or is reached by a link that leads out of it."""
    is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
    return is_hidden or not path.resolve().is_relative_to(folder.resolve())


def moved(name: str, old_folder: str, folder: str) -> str:
    """The name of an outside file once the study's folder has moved. `../q.csv` may have gone with it."""
    if old_folder != folder and os.path.isabs(name):
        with suppress(ValueError):  # another drive
            if os.path.isfile(path := os.path.normpath(Path(folder, os.path.relpath(name, old_folder)))):
                return path
    return name


class SourceNamer:
    """Gives the files that one process opens their names."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self.locations: dict[str, Path] = {}  # by the variable that names each
        self.import_path = [Path(entry).absolute() for entry in sys.path]
        libraries = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "scripts")]
        roots = [*libraries, *site.getsitepackages(), *studyrunner.__path__, *map(os.path.expanduser, SYSTEM)]
        roots += [str(entry) for entry in self.import_path if any(entry.glob("*.dist-info"))]
        # As text, since every import asks, and comparing paths would take as long as the import.
        self.inside = os.path.join(folder, "")
        self.foreign = tuple(os.path.join(root, "") for root in roots)
        self.foreign_inside = tuple(root for root in self.foreign if not self.inside.startswith(root))

    def is_foreign(self, path: Path) -> bool:
        """Whether a file is an installed library's or the system's. A bundled study lies among those, and is not."""
        text = str(path)
        roots = self.foreign_inside if text.startswith(self.inside) else self.foreign
        return text.startswith(roots) or not INSTALLED.isdisjoint(text.removeprefix(self.inside).split(os.sep))

    def name(self, path: Path) -> str:
        is_inside = path.is_relative_to(self.folder)
        for variable, location in self.locations.items():
            if path.is_relative_to(location) and not (is_inside and self.folder.is_relative_to(location)):
                return Path(f"${variable}", path.relative_to(location)).as_posix()
        if is_inside:
            name = path.relative_to(self.folder).as_posix()
            return name if is_storable(name) and not _is_private(path, self.folder) else f"./{name}"
        entries = [entry for entry in self.import_path if path.is_relative_to(entry)] if path.suffix == ".py" else []
        if entries:
            name = IMPORT_PATH + path.relative_to(max(entries)).as_posix()
            if locate(name, "") == path:
                return name
        return str(path)
