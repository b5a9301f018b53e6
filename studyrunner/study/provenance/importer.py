"""Importing a study's modules from the copy held in memory, with a probe in each function that notes when it runs."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from studyrunner.study.definition.code import Files, path_in, paths_of, root_of
from studyrunner.study.provenance.fingerprint import DEFINITIONS, label
from studyrunner.study.provenance.watch import RAN, Watcher

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Probe(int):
    """Reading `probe.real` adds the probe to `RAN`.

    To Numba it is a plain number, so a function with a probe still compiles. A profiler would see the same calls, but
    it slows Python code by half, which would falsify a study's own timings.
    """

    real = property(RAN.add)


class _Loader(SourceFileLoader):
    def __init__(self, fullname: str, path: str, source: bytes | None, watcher: Watcher) -> None:
        super().__init__(fullname, path)
        self.source, self.watcher = source, watcher
        self.probes: dict[str, Probe] = {}

    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(self.name)
        vars(module).update(self.probes)
        exec(code, vars(module))

    def get_code(self, fullname: str | None) -> CodeType:
        path = paths_of(self.name)[0 if self.is_package(self.name) else 1]
        source = self.watcher.load(path, self.path, self.source)
        tree = ast.parse(source, self.path)
        for node in tree.body:
            if isinstance(node, DEFINITIONS):
                self._add_probes(node, label(node.name, path))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def _add_probes(self, definition: ast.stmt, part: str) -> None:
        # The number is the same in every process, since Numba's cache is keyed by a function's code.
        probe = Probe(int.from_bytes(hashlib.sha256(part.encode()).digest()[:7]))
        name = f"__probe_{probe:x}__"
        self.probes[name], self.watcher.parts[probe] = probe, part
        for function in [node for node in ast.walk(definition) if isinstance(node, FUNCTIONS)]:
            statement = ast.Expr(ast.Attribute(ast.Name(name, ast.Load()), "real", ast.Load()))
            ast.fix_missing_locations(ast.copy_location(statement, function.body[0]))
            function.body.insert(ast.get_docstring(function) is not None, statement)


class Importer(MetaPathFinder):
    """Finds the study's stored modules, and takes over any other that is no installed library's.

    `packages` are those that the study file names. They count as the study's own even if they are installed.
    """

    def __init__(self, files: Files, packages: set[str], watcher: Watcher) -> None:
        self.files, self.packages, self.watcher = files, packages - {"studyrunner"}, watcher
        self.folder = watcher.workspace.folder
        self.roots = {root_of(path) for path in files if path.endswith(".py")}
        self.compiled: set[str] = set()

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if stored := path_in(self.files, fullname):
            loader = _Loader(fullname, str(self.folder / stored), self.files[stored], self.watcher)
            return importlib.util.spec_from_loader(fullname, loader)
        prefix = fullname.replace(".", "/") + "/"
        if any(name.startswith(prefix) and name.endswith(".py") for name in self.files):
            package = ModuleSpec(fullname, None, is_package=True)
            package.submodule_search_locations = [str(self.folder / prefix)]
            return package
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec") and type(finder) is not Importer)
        others = (finder.find_spec(fullname, path, target) for finder in finders)
        spec, root = next(filter(None, others), None), fullname.split(".")[0]
        if spec and spec.origin and spec.has_location and (root in self.packages or self.watcher.is_own(spec.origin)):
            if type(spec.loader) is SourceFileLoader:
                spec.loader = _Loader(fullname, spec.origin, None, self.watcher)
                self.roots |= {root} & {fullname}
            elif isinstance(spec.loader, ExtensionFileLoader):
                self.compiled.add(root)
                self.watcher.read(Path(spec.origin))
        return spec

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """Have the study's modules imported anew, and forget those afterwards. Compiled ones cannot be loaded twice."""

        def take_out() -> dict[str, ModuleType]:
            roots = self.roots - self.compiled
            return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in roots}

        hidden = take_out()
        try:
            yield
        finally:
            take_out()
            sys.modules.update(hidden)

    def modules(self) -> list[ModuleType]:
        return [module for name, module in list(sys.modules.items()) if name.split(".")[0] in self.roots]


@contextmanager
def importing(files: Files, packages: set[str], watcher: Watcher) -> Iterator[Importer]:
    """Make `import` find the study's modules as if they lay in the watcher's workspace."""
    importer, workspace, before = Importer(files, packages, watcher), watcher.workspace, list(sys.path)
    # A process that the study spawns has only this path to find its modules by.
    sys.path[:] = [entry for entry in before if not workspace.root or Path(entry).absolute() != workspace.origin]
    sys.path.append(str(workspace.folder))
    sys.meta_path.insert(0, importer)
    try:
        with importer.afresh():
            yield importer
    finally:
        sys.meta_path.remove(importer)
        sys.path[:] = before
