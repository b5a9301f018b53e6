"""Finding the syntax tree of a function or a class that was defined in a notebook's cell or in a script."""

import __future__

import ast
import linecache
import symtable
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from studyrunner.errors import UserError

Namespace = dict[str, Any]  # the global variables of a notebook, a script or a module
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

NO_SOURCE = (
    "Python has kept no source for {}, as happens at its plain prompt, with exec, and under a cell magic such as "
    "%%time. Define it in an ordinary cell, in a script or in a module."
)


def function_node(function: FunctionType) -> FunctionNode:
    """A new tree of the function's definition, which is known to compile to the code that the function runs."""
    code = function.__code__
    tree = _parse("".join(linecache.getlines(code.co_filename)))
    if not tree.body:
        raise UserError(NO_SOURCE.format(code.co_name))
    flags = (code.co_flags & __future__.annotations.compiler_flag) | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    # A script is compiled whole, and a cell one statement at a time. The two can give different instructions.
    units = [ast.Module([node], []) for node in tree.body if _spans(node, code.co_firstlineno)] + [tree]
    if not any(code in _codes(compile(unit, code.co_filename, "exec", flags, dont_inherit=True)) for unit in units):
        raise UserError(f"{code.co_filename} has been edited since it defined {code.co_name}. Run it again.")
    nodes = [
        node
        for node in ast.walk(tree)
        if isinstance(node, FunctionNode)
        and (getattr(node, "name", "<lambda>"), _first_line(node)) == (code.co_name, code.co_firstlineno)
    ]
    return max(nodes, key=lambda node: _overlap(node, code))


def class_node(cls: type, namespace: Namespace) -> ast.ClassDef:
    """A new tree of the class's definition.

    Python does not note where a class was defined. Its methods show that, and a class with none is taken from the
    script, or from the last cell that defines its name.
    """
    for method in map(plain_function, vars(cls).values()):
        if method and method.__globals__ is namespace and method.__code__.co_qualname.startswith(f"{cls.__name__}."):
            function_node(method)  # refuses a file that has been edited
            code = method.__code__
            nodes = _classes("".join(linecache.getlines(code.co_filename)), cls.__name__)
            return next(node for node in nodes if _spans(node, code.co_firstlineno))
    script = "".join(linecache.getlines(namespace.get("__file__", "")))
    for text in (script, *reversed(namespace.get("_ih", []))):  # IPython keeps the cells that have run in `_ih`
        if len(nodes := _classes(text, cls.__name__)) > 1:
            raise UserError(f"The class {cls.__name__} is defined twice in one place. Give each its own name.")
        if nodes:
            return nodes[0]
    raise UserError(NO_SOURCE.format(f"the class {cls.__name__}"))


def plain_function(member: object) -> FunctionType | None:
    """The function of a method, be it an ordinary, a static or a class method."""
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    return function if isinstance(function, FunctionType) else None


def global_names(source: str, *, at_import: bool = False) -> set[str]:
    """The global names that some statements read; with `at_import`, only those read outside any function."""

    def read_in(scope: symtable.SymbolTable) -> Iterator[str]:
        yield from (name.get_name() for name in scope.get_symbols() if name.is_global() and name.is_referenced())
        for inner in scope.get_children():
            if not (at_import and isinstance(inner, symtable.Function)):
                yield from read_in(inner)

    return set(read_in(symtable.symtable(source, "<study>", "exec")))


def _parse(text: str) -> ast.Module:
    with suppress(SyntaxError):  # a cell that failed
        return ast.parse(text)
    return ast.Module([], [])


def _classes(text: str, name: str) -> list[ast.ClassDef]:
    nodes = ast.walk(_parse(text)) if name in text else ()
    return [node for node in nodes if isinstance(node, ast.ClassDef) and node.name == name]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _spans(node: ast.stmt, line: int) -> bool:
    return _first_line(node) <= line <= (node.end_lineno or line)


def _overlap(node: FunctionNode, code: CodeType) -> tuple[int, int]:
    """Tells apart the lambdas of one line: the right one holds most of the instructions, and is the innermost such."""
    body: Any = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places = [((line, column), (last, stop)) for line, last, column, stop in code.co_positions() if stop]
    return sum(start <= first and last <= end for first, last in places), node.col_offset
