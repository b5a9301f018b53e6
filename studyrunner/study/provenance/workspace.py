"""The folder that a study's code takes for its own: the real one while it holds the stored files, or else a copy."""

import os
import shutil
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from studyrunner.study.definition.code import Files


@dataclass(frozen=True)
class Workspace:
    origin: Path  # the study's folder
    root: Path | None = None  # what stands for the file system's root in a copy

    @property
    def folder(self) -> Path:
        return self.mirrored(self.origin)

    def mirrored(self, path: Path) -> Path:
        return self.root / path.relative_to(path.anchor) if self.root else path

    def is_in_copy(self, path: Path) -> bool:
        return bool(self.root and path.is_relative_to(self.root))

    def real(self, path: Path) -> Path:
        """What a path in the copy stands for."""
        return Path(self.origin.anchor, path.relative_to(self.root)) if self.root and self.is_in_copy(path) else path

    def enter(self) -> None:
        """Have relative paths too lead to the copy, if this process works in the study's folder or above it."""
        here = Path.cwd()
        if self.root and (here.is_relative_to(self.origin) or self.origin.is_relative_to(here)):
            with suppress(OSError):
                os.chdir(self.mirrored(here))

    def link_to_real_file(self, path: Path) -> None:
        """Have a file that the study is about to write in the copy land in the real folder, to outlast the run."""
        with suppress(OSError):
            if self.is_in_copy(path) and self.is_in_copy(path.resolve()) and self._make_place(path):
                path.unlink(missing_ok=True)
                path.symlink_to(self.real(path))

    def move_new_files_back(self, kept: Container[Path]) -> list[Path]:
        """Move to the real folder the files that were made in the copy unheard, as by a program. Links stay behind."""
        made = list(_files_in(self.root, kept)) if self.root else []
        for path in made:
            with suppress(OSError):
                if self._make_place(path):
                    shutil.move(path, self.real(path))
                    path.symlink_to(self.real(path))
        return made

    def _make_place(self, path: Path) -> bool:
        """Make the real folder for a file in the copy. False if this machine has no study's folder to write to."""
        if not self.origin.is_dir() and path.is_relative_to(self.folder):
            return False
        self.real(path).parent.mkdir(parents=True, exist_ok=True)
        return os.access(self.real(path).parent, os.W_OK)


def _files_in(folder: Path, skipped: Container[Path]) -> Iterator[Path]:
    """Those at any depth that no link leads to."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_symlink() and entry.name != "__pycache__" and (path := Path(entry)) not in skipped:
                yield from _files_in(path, skipped) if entry.is_dir() else [path]


def prepare(files: Files, origin: Path, spare: Path, *, copy: bool = False) -> Workspace:
    """The real folder if this machine has it with the same files and no `copy` is asked for, or else a copy in `spare`.

    In a copy, whatever else lies in the folder and above it is a link, so that a file not yet seen is still found.
    """
    origin = origin.absolute()
    if not copy and all(_holds(origin / name, content) for name, content in files.items()):
        return Workspace(origin)
    workspace = Workspace(origin, spare.resolve())
    workspace.folder.mkdir(parents=True)
    for name, content in files.items():
        (path := workspace.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o700)  # it may be a script
    for folder in {origin, *origin.parents, *(origin / parent for name in files for parent in Path(name).parents)}:
        with suppress(OSError):  # the folder is not on this machine, or links cannot be made
            for name in set(os.listdir(folder)) - {*os.listdir(workspace.mirrored(folder)), "__pycache__"}:
                workspace.mirrored(folder / name).symlink_to(folder / name)
    return workspace


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
