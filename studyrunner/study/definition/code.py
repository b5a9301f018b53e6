"""The files that a study names, which workers get before anything has run. What else it reads is seen as it runs."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from studyrunner.errors import UserError

Files = dict[str, bytes]  # by path within the study's folder, with forward slashes

DATA_SUFFIXES = (".csv", ".tsv", ".json", ".npy", ".npz", ".parquet", ".xlsx", ".pickle", ".pkl", ".dat")
R_SUFFIXES = (".R", ".r")
MAX_BYTES = 100 * 2**20


def split_call(call: str) -> tuple[str, str]:
    """The module and the function that `file.py:function`, `file.R:function` or `package.module:function` names."""
    place, _, function = call.rpartition(":")
    module = place.removeprefix("./").removesuffix(".py").replace("/", ".")
    name = function.replace(".", "_") if place.endswith(R_SUFFIXES) else function  # R's names may hold dots
    if not name.isidentifier() or not all(module.split(".")):
        raise UserError(
            f'{call!r} names no function. Write "file.py:function" or "file.R:function" for a file in or below the '
            'study file\'s folder, or "package.module:function".'
        )
    return module, function


def paths_of(module: str) -> tuple[str, str]:
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def path_in(files: Files, module: str) -> str | None:
    return next((path for path in paths_of(module) if path in files), None)


def root_of(path: str) -> str:
    """The top-level module or package that a file belongs to."""
    return path.split("/")[0].removesuffix(".py")


@lru_cache(maxsize=256)
def parse(source: bytes, path: str) -> ast.Module:
    try:
        return ast.parse(source, path)
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not valid Python: {error}. Mend it, and save it as UTF-8.") from None


def imported_from(node: ast.ImportFrom, path: str) -> str:
    """The full name of the module in `from module import ...`, as written in the file at `path`."""
    package = PurePosixPath(path).parts[: -node.level] if node.level else ()
    return ".".join([*package, *filter(None, [node.module])])


def imports(source: bytes, path: str) -> Iterator[str]:
    """Every name that an import in the file may load as a module."""
    for node in ast.walk(parse(source, path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{imported_from(node, path)}.{alias.name}".lstrip(".") for alias in node.names)


def is_script_block(node: Any) -> bool:
    """Whether a statement runs only when its file is a script."""
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse


def strings(value: Any) -> Iterator[str]:
    """The text in a syntax tree or in a study file's values, any of which may name a data file."""
    if isinstance(value, ast.AST):
        value = [node.value for node in ast.walk(value) if isinstance(node, ast.Constant)]
    if isinstance(value, str):
        yield value.removeprefix("./")
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings(part)


def collect(folder: Path, modules: Iterable[str], paths: Iterable[str] = ()) -> Files:
    """The files in `folder` that hold these modules and paths, and those that they import or name in turn."""
    files: Files = {}

    def add_module(module: str) -> None:
        parts = module.split(".")
        for length in range(1, len(parts) + 1):
            for path in paths_of(".".join(parts[:length])):
                add(path)

    def add(path: str) -> None:
        if path in files or not _is_within(folder, path):
            return
        if (folder / path).stat().st_size + sum(map(len, files.values())) > MAX_BYTES:
            raise UserError(
                f"With {path}, the study's files pass the limit of {MAX_BYTES >> 20} MiB that is stored and sent to "
                "workers. Keep that file elsewhere, and read it by its full path."
            )
        files[path] = source = (folder / path).read_bytes()
        if path.endswith(".py"):
            for module in imports(source, path):
                add_module(module)
            for text in strings([node for node in parse(source, path).body if not is_script_block(node)]):
                if text.endswith(DATA_SUFFIXES):
                    add(text)

    for module in modules:
        add_module(module)
    for path in paths:
        add(path)
    return files


def _is_within(folder: Path, path: str) -> bool:
    try:
        return not Path(path).anchor and ".." not in Path(path).parts and (folder / path).is_file()
    except OSError:  # text that cannot be a file's name
        return False
