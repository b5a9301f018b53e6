"""Writing functions, and all the globals that they reach, as the source of one module.

The text depends only on what the functions and the values are now: not on the order of the cells, on how often they
have run, or on the process. Each global is one top-level statement, so the guard against mixing results sees which
analyses use it. The names that are made up here begin with an underscore.
"""

import abc
import ast
import builtins
import dataclasses
import inspect
import math
import sys
from collections import Counter
from functools import cache, partial
from pathlib import Path, PurePath
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from studyrunner.errors import UserError, at
from studyrunner.study.capture.source import (
    FunctionNode,
    Namespace,
    class_node,
    function_node,
    global_names,
    plain_function,
)
from studyrunner.study.capture.values import SCALARS, array_bytes, import_path, is_code, is_module_namespace, pickled
from studyrunner.study.definition.code import Files

# A longer collection or text goes into a file, since the module is parsed whenever the study is checked.
MOST_ITEMS, LONGEST_TEXT = 100, 1000
OWN_NAMES = {"__file__", "__name__", "__doc__"}  # the module has its own
IPYTHON_NAMES = {"display", "get_ipython"}
UNPICKLE = '''\
def _unpickle(path, *code):
    """A saved value. `code` has the functions and classes that it refers to by number."""
    with open(path, "rb") as file:
        reader = _Unpickler(file)
        reader.code = code
        return reader.load()'''
WITH_ATTRIBUTES = """\
def _with_attributes(function, attributes):
    vars(function).update(attributes)
    return function"""
UNPICKLER = """\
class _Unpickler(_pickle.Unpickler):
    def persistent_load(self, key):
        return self.code[key] if isinstance(key, int) else {"set": set, "frozenset": frozenset}[key[0]](key[1])"""


class Module:
    """The module of a study in `folder`, whose functions were defined in `namespace`.

    `files` collects the values that are too large for source text, under `values_folder`, and `data` the names of the
    variables whose values are kept in either way.
    """

    def __init__(self, namespace: Namespace, folder: Path, values_folder: str) -> None:
        self.namespace, self.folder, self.values_folder = namespace, folder, values_folder
        self.imports: dict[str, str] = {}  # by the name that each binds, as are the statements
        self.statements: dict[str, str] = {}
        self.files: Files = {}
        self.data: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.under_way: list[int] = []  # the ids of the values that the present statement is in the midst of

    def add(self, function: Any, spare_name: str) -> str:
        """Take in one of the study's functions. Returns its name in the module: its own, or else the spare one."""
        if name := self._own_name(function):
            return self._global(name)
        while spare_name in self.namespace or spare_name in self.statements:
            spare_name += "_"
        self.statements[spare_name] = f"{spare_name} = {self._value(function, spare_name)}"
        return spare_name

    def source(self) -> str:
        """The imports, and then each statement after those that it needs."""
        needs, needs_now = (
            {name: global_names(text, at_import=now) & self.statements.keys() for name, text in self.statements.items()}
            for now in (False, True)
        )

        def reach(name: str) -> int:
            found = [name]
            for other in found:
                found += needs[other].difference(found)
            return len(found)

        @cache
        def depth(name: str) -> int:
            return 1 + max(map(depth, needs_now[name] - {name}), default=0)

        # A statement's place follows from what it uses alone, so adding an analysis does not reorder the others' code.
        try:
            order = sorted(self.statements, key=lambda name: (reach(name), depth(name), name))
        except RecursionError:
            raise UserError("Some of the globals contain each other. Make them inside a function.") from None
        return (
            "\n\n\n".join(["\n".join(sorted(self.imports.values())), *map(self.statements.__getitem__, order)]) + "\n"
        )

    def _global(self, name: str) -> str:
        """Define one of the namespace's names."""
        if name in self.statements or name in self.imports:
            return name
        value = self.namespace[name]
        if isinstance(value, ModuleType):
            return self._import(value.__name__, name)
        if is_code(value) and (path := import_path(value)):
            self.imports[name] = f"from {path[0]} import {path[1]}" + f" as {name}" * (path[1] != name)
            return name
        self.statements[name] = ""  # it may refer to itself
        outer, self.under_way = self.under_way, []
        with at(name):
            if self._own_name(value) != name:
                self.statements[name] = f"{name} = {'object()' if type(value) is object else self._value(value, name)}"
            elif isinstance(value, type):
                self.statements[name] = self._class(value)
            else:
                self.statements[name] = self._function(value)
        self.under_way = outer
        return name

    def _import(self, module: str, alias: str = "") -> str:
        if module == "__main__":
            raise UserError("A worker cannot import __main__. Use its functions and variables by their own names.")
        alias = alias or "_" + module.replace(".", "_")
        self.imports[alias] = f"import {module}" + f" as {alias}" * (alias != module)
        return alias

    def _own_name(self, value: Any) -> str | None:
        """The global name that a `def` or a `class` has given to this value, or to its like when a cell ran again."""
        name = getattr(value, "__name__", None) if is_code(value) else None
        if name not in self.namespace or isinstance(value, ModuleType) or import_path(value):
            return None
        held = self.namespace[name]
        if isinstance(value, type):
            return name if isinstance(held, type) and value.__qualname__ == held.__qualname__ == name else None
        inner = inspect.unwrap(value)
        if not isinstance(inner, FunctionType) or inner.__globals__ is not self.namespace or inner.__closure__:
            return None
        if inner.__code__.co_name != name or (inner is value and vars(inner)):
            return None
        if _count_wrappers(value) > len(getattr(function_node(inner), "decorator_list", ())):
            return None
        return name if held is value or self.is_alike(held, value) else None

    def is_alike(self, one: Any, other: Any) -> bool:
        """Whether two functions have the same definition and defaults."""

        def definition(value: Any) -> object:
            inner = inspect.unwrap(value)
            is_plain = isinstance(inner, FunctionType)
            return (_count_wrappers(value), ast.unparse(function_node(inner))) if is_plain else id(value)

        def defaults(function: Any) -> object:
            spare, node = Module(self.namespace, self.folder, ""), function_node(function)
            spare.statements = dict.fromkeys(self.namespace, "")  # globals are to be named, not followed
            spare._set_defaults(node, function, "")
            return ast.unparse(node), spare.files

        return definition(one) == definition(other) and defaults(inspect.unwrap(one)) == defaults(inspect.unwrap(other))

    def _function(self, value: Any) -> str:
        """The `def` of a global function."""
        function = inspect.unwrap(value)
        node: Any = function_node(function)
        if function is value:  # whatever a decorator did, it returned the function as it was
            node.decorator_list = []
        _clear_signature(node)
        self._take_globals(node)
        self._set_defaults(node, function, node.name)
        return ast.unparse(node)

    def _class(self, cls: type) -> str:
        """The definition of a global class, with the values that its attributes have now."""
        if issubclass(cls, tuple) and cls.__bases__ == (tuple,) and not getattr(cls, "__annotations__", None):
            made: Any = cls  # by a call of namedtuple
            defaults = self._expression(list(made._field_defaults.values()), cls.__name__)
            maker = f"{self._import('collections')}.namedtuple"
            return f"{cls.__name__} = {maker}({cls.__name__!r}, {made._fields!r}, defaults={defaults})"
        node = class_node(cls, self.namespace)
        methods = {}
        for part in node.body:
            if isinstance(part, ast.FunctionDef) and (method := plain_function(vars(cls).get(part.name))):
                _clear_signature(part)
                methods[part] = inspect.unwrap(method)
        self._take_globals(node)
        for part, method in methods.items():
            self._set_defaults(part, method, f"{cls.__name__}_{part.name}")
        defined = {part.name for part in node.body if isinstance(part, ast.FunctionDef | ast.ClassDef)}
        for name, value in sorted(_attributes(cls).items()):
            if name not in defined:
                node.body += ast.parse(f"{name} = {self._value(value, f'{cls.__name__}_{name}')}").body
        return ast.unparse(node)

    def _names_in(self, source: str, namespace: Namespace) -> list[str]:
        """The names of the namespace that the source reads."""
        names = global_names(source) - OWN_NAMES
        for name in sorted(names):
            if name in IPYTHON_NAMES and not isinstance(namespace.get(name), FunctionType):
                raise UserError("It uses display or a magic command, which only IPython has. Take that out.")
            if name == "globals":
                raise UserError("It calls globals(), so what it uses cannot be told. Name each variable.")
            if name not in namespace and name not in vars(builtins):
                raise UserError(f"It uses {name}, which is not defined. Define or import that first.")
        for node in ast.walk(ast.parse(source)):
            # After `import scipy.stats`, the name is only `scipy`.
            root, *rest = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else [""]
            if root in names and isinstance(package := namespace.get(root), ModuleType):
                inner = sys.modules.get(dotted := ".".join([package.__name__, *rest]))
                if inner and inner.__name__ == dotted:
                    self._import(dotted)
        return sorted(names & namespace.keys())

    def _take_globals(self, node: ast.AST) -> None:
        for name in self._names_in(ast.unparse(node), self.namespace):
            self._global(name)

    def _set_defaults(self, node: FunctionNode, function: FunctionType, owner: str) -> None:
        """Write the values that the defaults have, since a variable that gave one may have changed since."""

        def tree(parameter: ast.arg, value: Any) -> ast.expr:
            text = self._expression(value, owner)
            if _is_data(value) and (default := written.get(parameter.arg)) and global_names(default):
                self.data.add(default)
            return ast.parse(text, mode="eval").body

        original = function_node(function).args
        written = {parameter.arg: ast.unparse(value) for parameter, value in _defaults(original)}
        positional, keywords = [*node.args.posonlyargs, *node.args.args], function.__kwdefaults__ or {}
        values = function.__defaults__ or ()
        node.args.defaults = list(map(tree, positional[len(positional) - len(values) :], values))
        node.args.kw_defaults = [tree(a, keywords[a.arg]) if a.arg in keywords else None for a in node.args.kwonlyargs]

    def _closure(self, function: FunctionType, owner: str) -> str:
        """Any other function: a lambda, or one made inside another. A function of the module makes it again."""
        node = function_node(function)
        name = getattr(node, "name", "_function")
        if not isinstance(node, ast.Lambda):
            node.decorator_list = []
        _clear_signature(node)
        given = {}
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if variable != name or cell.cell_contents is not function:
                with at(variable):
                    given[variable] = self._value(cell.cell_contents, f"{owner}_{variable}")

        if isinstance(node, ast.Lambda):
            body: list[ast.stmt] = [ast.Return(node)]
        else:
            # Inside the maker, the function's name would hide a global of that name.
            node.name = name if name in function.__code__.co_freevars and name not in given else f"_{name}"
            body = [node, *ast.parse(f"{node.name}.__name__ = {name!r}").body, ast.Return(ast.Name(node.name))]
        label = self._numbered(f"_make_{owner}")
        self.statements[label] = ""

        def source() -> str:
            maker: Any = ast.parse(f"def {label}({', '.join(given)}): pass").body[0]
            maker.body = body
            return ast.unparse(maker)

        namespace = function.__globals__
        for variable in self._names_in(source(), namespace):
            if namespace is self.namespace:
                self._global(variable)
            elif is_module_namespace(namespace):
                given[variable] = f"{self._import(namespace['__name__'])}.{variable}"
            else:
                given[variable] = self._value(namespace[variable], f"{owner}_{variable}")
        self._set_defaults(node, function, owner)
        self.statements[label] = source()
        made = f"{label}({', '.join(f'{variable}={text}' for variable, text in given.items())})"
        if attributes := vars(function):  # such as `__wrapped__`, from which a wrapper has its parameters
            self.statements["_with_attributes"] = WITH_ATTRIBUTES
            return f"_with_attributes({made}, {self._expression(attributes, owner)})"
        return made

    def _value(self, value: Any, variable: str) -> str:
        """An expression for the value of a variable, whose name is noted if that is data."""
        if _is_data(value):
            self.data.add(variable)
        return self._expression(value, variable)

    def _expression(self, value: Any, owner: str) -> str:
        """Source text that gives the value. What that needs is named after `owner`."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float({str(value)!r})"
        if kind in SCALARS and kind is not complex and len(text := repr(value)) <= LONGEST_TEXT:
            return text
        if id(value) in self.under_way:
            raise UserError("It contains itself. Make it inside the function that uses it.")
        self.under_way.append(id(value))
        text = self._code(value, owner) if is_code(value) else self._data(value, owner)
        self.under_way.pop()
        return text

    def _code(self, value: Any, owner: str) -> str:
        if isinstance(value, ModuleType):
            return self._import(value.__name__)
        if path := import_path(value):
            return f"{self._import(path[0])}.{path[1]}"
        if name := self._own_name(value):
            return self._global(name)
        if isinstance(value, FunctionType):
            return self._closure(value, owner)
        if isinstance(value, type):
            raise UserError(f"The class {value.__qualname__} has no global name. Define it at the top of a cell.")
        raise UserError(
            f"It is a function inside a {type(value).__name__}, which cannot be made again from here. Apply that with "
            "@ above a def at the top of a cell."
        )

    def _data(self, value: Any, owner: str) -> str:
        kind, inner = type(value), partial(self._expression, owner=owner)
        if kind in (list, tuple, dict) and len(value) <= MOST_ITEMS:
            if kind is dict:
                return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
            items = ", ".join(map(inner, value))
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if kind is range:
            return repr(value)
        if kind is object:  # a marker, which is compared by identity
            names = sorted(name for name, held in self.namespace.items() if held is value)
            return self._global(names[0]) if names else "object()"
        if kind is partial:
            parts = [*map(inner, (value.func, *value.args)), *(f"{k}={inner(v)}" for k, v in value.keywords.items())]
            return f"{self._import('functools')}.partial({', '.join(parts)})"
        if isinstance(value, Path) and value.is_relative_to(self.folder):  # so that the folder can move
            return self._path(value.relative_to(self.folder))
        if isinstance(value, Path):
            return f"{self._import('pathlib')}.Path({value.as_posix()!r})"
        if isinstance(value, np.number | np.bool_) and type(value.item()) in (bool, int, float):
            return f"{self._import('numpy')}.{value.dtype.name}({inner(value.item())})"
        if kind is np.ndarray and not value.dtype.hasobject:
            return f"{self._import('numpy')}.load({self._file(owner, '.npy', array_bytes(value))})"
        if kind not in SCALARS and (path := import_path(value)):
            return f"{self._import(path[0])}.{path[1]}"
        code: dict[str, int] = {}
        content = pickled(value, lambda part: code.setdefault(inner(part), len(code)))
        self._import("pickle")
        self.statements |= {"_unpickle": UNPICKLE, "_Unpickler": UNPICKLER}
        return f"_unpickle({', '.join([self._file(owner, '.pickle', content), *code])})"

    def _file(self, owner: str, suffix: str, content: bytes) -> str:
        self.files[path := f"{self.values_folder}/{self._numbered(owner)}{suffix}"] = content
        return self._path(PurePath(path))

    def _path(self, path: PurePath) -> str:
        return f"({self._import('pathlib')}.Path(__file__).parent / {path.as_posix()!r})"

    def _numbered(self, name: str) -> str:
        """A name that has not been given yet, even to a file system that takes Q and q for the same."""
        self.counts[name.casefold()] += 1
        count = self.counts[name.casefold()]
        return name if count == 1 else self._numbered(f"{name}_{count}")


def _attributes(cls: type) -> dict[str, Any]:
    """A class's attributes, as far as an assignment at the end of its body gives each its present value."""
    if issubclass(cls, tuple):
        return getattr(cls, "_field_defaults", {})
    if type(cls) not in (type, abc.ABCMeta):  # such as an Enum, which makes other things of its assignments
        return {}
    fields = {field.name: field for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
    # An assignment would drop the options that `field` has given.
    has_options = {name for name, field in fields.items() if not (field.init and field.compare) or field.kw_only}
    return {
        name: fields[name].default if name in fields else value
        for name, value in vars(cls).items()
        if not name.startswith(("__", "_abc_")) and not isinstance(value, MemberDescriptorType | property)
        if name not in has_options
    }


def _is_data(value: Any) -> bool:
    return type(value) in SCALARS or not (is_code(value) or import_path(value))


def _defaults(arguments: ast.arguments) -> list[tuple[ast.arg, ast.expr]]:
    positional = zip(reversed([*arguments.posonlyargs, *arguments.args]), reversed(arguments.defaults), strict=False)
    return [*positional, *((a, d) for a, d in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if d)]


def _count_wrappers(function: Any) -> int:
    return 1 + _count_wrappers(function.__wrapped__) if hasattr(function, "__wrapped__") else 0


def _clear_signature(node: FunctionNode) -> None:
    """Take out the annotations and the defaults, so that what only they name is not captured."""
    arguments = node.args
    for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg):
        if argument:
            argument.annotation = None
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    if not isinstance(node, ast.Lambda):
        node.returns = None
