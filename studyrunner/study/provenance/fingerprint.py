"""A fingerprint of the code behind a result, blind to comments, docstrings, layout and other functions.

It starts from the functions that were seen to run, and takes in what they name, since no probe sees the use of a
constant, a compiled function, or a branch not yet taken. A *part* is all the top-level statements that bind one name.
"""

import ast
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from studyrunner.study.definition.code import (
    Files,
    imported_from,
    is_script_block,
    parse,
    path_in,
    root_of,
    split_call,
    strings,
)
from studyrunner.study.provenance import r_code

EVERYTHING = "*"
SPECIAL = {"": "the top level", EVERYTHING: "something"}
ORDER = "the order of statements"
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
UNSEEN_FIELDS = {"returns", "type_comment", "kind", "ctx"}


class Fingerprint(NamedTuple):
    parts: dict[str, str]  # a digest for each, under its label
    modules: set[str]  # the paths of those that were reached
    texts: set[str]  # the strings in those parts, which may name files


def fingerprint(calls: Iterable[str], ran: Iterable[str], modules: Files) -> Fingerprint:
    """The code that the functions of `calls` and the parts that `ran` reach, among the sources of `modules`."""
    walk, in_r = _Walk(modules), []
    for call in calls:
        if r_code.is_r_call(call):
            path, _, name = call.removeprefix("./").rpartition(":")
            in_r.append((path, name))
        else:
            walk.follow(".".join(split_call(call)))
    names = {text: name for name, text in SPECIAL.items()}
    for name, path in map(split_label, ran):
        if r_code.is_r_file(path):
            in_r.append((path, names.get(name, name)))
        elif path in modules:
            walk.reach(path, "")
            walk.reach(path, names.get(name, name))
    reached = {path for path, _ in walk.seen}
    orders = {label(ORDER, path): order for path in reached if len(order := walk.order(path)) > 1}
    of_r = _of_r(in_r, modules)
    parts = {part: digest("".join(dumps)) for part, dumps in (walk.found | orders).items()}
    return Fingerprint(parts | of_r.parts, reached | of_r.modules, walk.texts | of_r.texts)


def _of_r(starts: list[tuple[str, str]], modules: Files) -> Fingerprint:
    """The R code that these files and names reach. A name is looked for in every file, as `source` joins files."""
    parts, texts = {}, set[str]()
    reached = r_code.reached(starts, modules)
    for path, statements in reached.items():
        for name in {"", *(statement.name for statement in statements)}:
            parts[label(name, path)] = digest(ascii([own.tokens for own in statements if own.name == name]))
        if len(order := [statement.name for statement in statements if not statement.is_function]) > 1:
            parts[label(ORDER, path)] = digest(ascii(order))
        texts.update(*(statement.texts for statement in statements))
    return Fingerprint(parts, set(reached), texts)


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:16]


def of_module(source: bytes, path: str) -> str:
    """The digest of a whole file, with what it does as a script."""
    return digest(_dump([node for node in parse(source, path).body if not _is_text(node)]))


def label(name: str, path: str) -> str:
    """What messages and the database call a part."""
    return f"{SPECIAL.get(name, name)} in {path}"


def split_label(part: str) -> tuple[str, str]:
    name, _, path = part.partition(" in ")
    return name, path


def labels_at(path: str, source: bytes, line: int) -> list[str]:
    """The parts that the top-level statement at a line belongs to."""
    node = next(node for node in parse(source, path).body if line <= (node.end_lineno or line))
    return [label(name, path) for name in (*_binds(node, set()), EVERYTHING)]


class _Walk:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.found: dict[str, list[str]] = {}
        self.seen: set[tuple[str, str]] = set()
        self.statements: set[ast.stmt] = set()
        self.texts: set[str] = set()

    def follow(self, dotted: str) -> None:
        """Take in what a full name, such as `helpers.fit`, stands for, if it is in the study's files."""
        parts = dotted.split(".")
        for length in range(len(parts), 0, -1):
            if path := path_in(self.files, ".".join(parts[:length])):
                self.reach(path, "")
                self.reach(path, ".".join(parts[length:]) or EVERYTHING)
                return

    def reach(self, path: str, dotted: str) -> None:
        """Take in the top-level statements that bind a name. The empty name stands for those run for their effect."""
        if (path, dotted) in self.seen:
            return
        self.seen.add((path, dotted))
        name = dotted.split(".")[0]
        body = parse(self.files[path], path).body
        own = self.own_names(path)
        parts = []
        for node in body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for target in _import_targets(node, path, dotted):
                    self.follow(target)
                parts += _import_targets(node, path, name)
            elif not _is_inert(node) and (name == EVERYTHING or name in _binds(node, own)):
                parts.append(_dump(node))
                self.read(node, path)
        if parts:
            self.found[label(name, path)] = parts

    def order(self, path: str) -> list[str]:
        """The statements reached whose place matters: all but definitions, and constants that are set once."""
        body = [node for node in parse(self.files[path], path).body if node in self.statements]
        bound = Counter(name for node in body for name in _binds(node, set()))

        def is_placed(node: ast.stmt) -> bool:
            names = _binds(node, set())
            uses_others = not isinstance(node, DEFINITIONS) and bool(set(_names(node)) - names)
            return uses_others or any(bound[name] > 1 for name in names)

        return [" ".join(sorted(_binds(node, set()))) + ";" for node in body if is_placed(node)]

    def own_names(self, path: str) -> set[str]:
        """The names in a file that stand for something of the study's, not of a library's."""
        names = set()
        for node in parse(self.files[path], path).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (alias.asname or alias.name.split(".")[0] for alias in node.names):
                    roots = {target.split(".")[0] for target in _import_targets(node, path, name)}
                    if roots.intersection(map(root_of, self.files)):
                        names.add(name)
            else:
                names |= _binds(node, set())
        return names

    def read(self, statement: ast.stmt, path: str) -> None:
        names = set(_names(statement))
        inner = [node for node in ast.walk(statement) if isinstance(node, ast.Import | ast.ImportFrom)]
        for dotted in sorted(names):
            self.reach(path, EVERYTHING if dotted in ("globals", "eval", "exec") else dotted)
            for node in inner:
                for target in _import_targets(node, path, dotted):
                    self.follow(target)
        if not isinstance(statement, DEFINITIONS):  # imports under a top-level `try` or `if` serve the whole file
            for node in inner:
                for target in _import_targets(node, path, EVERYTHING):
                    self.follow(target)
        self.statements.add(statement)
        self.texts.update(strings(statement))


def _import_targets(node: ast.Import | ast.ImportFrom, path: str, dotted: str) -> list[str]:
    """The full names that `dotted` may stand for through this import."""
    name, dot, rest = dotted.partition(".")
    targets = []
    for alias in node.names if name else ():
        if isinstance(node, ast.ImportFrom):
            bound, full = alias.asname or alias.name, f"{imported_from(node, path)}.{alias.name}".lstrip(".")
        else:
            bound = alias.asname or alias.name.split(".")[0]
            full = alias.name if alias.asname else bound
        if bound == "*":
            targets.append(full.removesuffix("*") + dotted)
        elif name in (bound, EVERYTHING):
            targets.append(full + dot + rest)
    return sorted(set(targets))


def _binds(node: ast.stmt, own: set[str]) -> set[str]:
    """The names that a top-level statement defines, and the empty name if it may act on anything else."""
    if isinstance(node, DEFINITIONS):
        registered = any(name.split(".")[0] in own for decorator in node.decorator_list for name in _names(decorator))
        return {node.name, ""} if registered else {node.name}
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if all(isinstance(target, ast.Name) for target in targets):
            # A method may alter its object, as in `START = RNG.normal()`.
            calls = [part.func for part in ast.walk(node) if isinstance(part, ast.Call)]
            owners = {name.split(".")[0] for call in calls if isinstance(call, ast.Attribute) for name in _names(call)}
            return {name for target in targets for name in _names(target)} | (owners & own)
    return {""}


def _is_inert(node: Any) -> bool:
    """A docstring, or the block that runs only when the file is a script."""
    return is_script_block(node) or _is_text(node)


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """The fields that can alter a result. Empty ones are left out, since each Python version adds some."""
    for name, value in ast.iter_fields(node):
        if name not in UNSEEN_FIELDS and value not in (None, []) and (name, type(node)) != ("annotation", ast.arg):
            yield name, [part for part in value if not _is_inert(part)] if isinstance(value, list) else value


def _names(node: Any) -> Iterator[str]:
    """The names that code uses, each with the attributes taken from it: `np.random.normal`."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield ".".join([node.id, *attributes])
    elif isinstance(node, ast.AST | list):
        for part in node if isinstance(node, list) else [value for _, value in _fields(node)]:
            yield from _names(part)


def _dump(node: Any) -> str:
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({','.join(f'{name}={_dump(value)}' for name, value in _fields(node))})"
    return f"[{','.join(map(_dump, node))}]" if isinstance(node, list) else ascii(node)
