"""Compiling the expression of a study's own measure to SQL that has the same value in every database.

The databases differ where arithmetic goes wrong: SQLite gives NULL or infinity, and Postgres raises an error. So every
number is a double, and each operation comes with tests that find beforehand where it has no value. Nothing that a user
wrote is copied into the SQL: a column goes by its stored name, a number is written anew, and text is encoded.
"""

import ast
import re
from itertools import pairwise
from typing import Literal, NamedTuple

from studyrunner.errors import UserError
from studyrunner.phrases import shortened
from studyrunner.store.sql.columns import StudyColumns, commas
from studyrunner.store.sql.measures import LARGEST, SMALLEST
from studyrunner.study.definition.expressions import is_sum

SYMBOLS = {ast.Eq: "=", ast.NotEq: "<>", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
LARGEST_EXPONENT = 700  # exp overflows a little above this, and underflows a little below its negative


class Term(NamedTuple):
    """A compiled part of an expression. `sql` is safe to compute only where none of the tests in `undefined` holds."""

    sql: str
    kind: Literal["number", "boolean", "text"]
    undefined: tuple[str, ...] = ()  # in order: each is safe to compute where the earlier ones do not hold
    is_small: bool = False  # it is known to be below LARGEST

    @property
    def value(self) -> str:
        """SQL that is safe anywhere, and is NULL where the term has no value."""
        tests = "".join(f"WHEN {test} THEN NULL " for test in dict.fromkeys(self.undefined))
        return f"CASE {tests}ELSE {self.sql} END" if tests else self.sql


def rounded(number: str) -> str:
    """The number with no digit beyond about `SMALLEST`, so that a product of a few such cannot underflow.

    Adding and subtracting a constant rounds to that constant's last digit, and leaves a number above 10⁻¹⁷ as it is.
    A CASE would do as well, but would double the length of the SQL at each level of an expression.
    """
    constant = SMALLEST * 2**52
    return f"({number} + {constant!r} - {constant!r})"


class Compiler:
    """Writes expressions on a result `r`, its stratum `s` and its condition `c`. Each `sql` needs no brackets."""

    def __init__(self, columns: StudyColumns) -> None:
        self.columns = columns

    def term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(name):
                return self._column(name)
            case ast.Constant(bool(flag)):
                return Term(str(flag).upper(), "boolean")
            case ast.Constant(str(text)):
                return Term(self._text(text), "text")
            case ast.Constant(int(number) | float(number)):
                return Term(f"CAST({number:.17e} AS DOUBLE PRECISION)", "number", is_small=number <= LARGEST)
            case ast.UnaryOp(ast.Not(), operand):
                return Term(f"(NOT {self.test(operand)})", "boolean")
            case ast.UnaryOp(_, operand):
                negated = self.number(operand)
                return negated._replace(sql=f"(- {negated.sql})")
            case ast.BoolOp(operator, values):
                word = " AND " if isinstance(operator, ast.And) else " OR "
                return Term(f"({word.join(map(self.test, values))})", "boolean")
            case ast.IfExp(test, body, otherwise):
                first, second = self._alike(node, body, otherwise)
                cases = f"WHEN TRUE THEN {first.value} WHEN FALSE THEN {second.value}"
                return Term(f"CASE {self.test(test)} {cases} END", first.kind)
            case ast.Compare():
                return Term(f"({self._comparison(node)})", "boolean")
            case ast.BinOp():
                return self._arithmetic(node)
            case ast.Call(ast.Name(name), arguments):
                return self._function(name, arguments)
        raise AssertionError(f"`parse` has let {node} through")

    def number(self, node: ast.expr) -> Term:
        """An expression as a number. True and false are 1 and 0."""
        term = self.term(node)
        if term.kind == "text":
            raise UserError(f"{_quoted(node)} is text, which can only be compared with text, by ==, != or in")
        if term.kind == "boolean":
            return Term(f"CAST(CAST({term.sql} AS INTEGER) AS DOUBLE PRECISION)", "number", is_small=True)
        return term

    def finite(self, node: ast.expr) -> Term:
        """An expression as a number that is missing where it is infinite, or above `LARGEST`."""
        term = self.number(node)
        too_large = () if term.is_small else (f"abs({term.sql}) > {LARGEST!r}",)
        return term._replace(undefined=term.undefined + too_large, is_small=True)

    def test(self, node: ast.expr) -> str:
        """An expression as true or false. Every number but zero is true."""
        term = self.term(node)
        return term.sql if term.kind == "boolean" else f"({self.number(node).value} <> 0)"

    def _column(self, name: str) -> Term:
        sql, kind = self.columns.source(name), self.columns.kinds[name]
        if kind == "integer":
            return Term(f"CAST({sql} AS DOUBLE PRECISION)", "number", is_small=True)
        return Term(sql, "number") if kind == "real" else Term(f"({sql})", kind)

    def _text(self, text: str) -> str:
        """A string literal with no character that SQL, SQLAlchemy or a driver gives a meaning, such as ' : % or \\."""
        encoded = re.sub(r"[^\w .\x80-\U0010ffff-]", lambda found: f"\\u{ord(found[0]):04x}", text)
        if encoded == text:
            return f"'{text}'"
        # SQLite has no escapes in its strings, but it has those of JSON, and DuckDB reads a key as SQLite does.
        return f"""(SELECT key FROM json_each('{{"{encoded}": 0}}'))""" if self.columns.is_sqlite else f"E'{encoded}'"

    def _alike(self, whole: ast.expr, *nodes: ast.expr) -> list[Term]:
        """Terms of one kind, to be compared or chosen between."""
        terms = list(map(self.term, nodes))
        kinds = {term.kind for term in terms}
        if "text" in kinds and len(kinds) > 1:
            raise UserError(f"{_quoted(whole)} mixes text with numbers. Text goes in quotes, as in target == '1'")
        return terms if len(kinds) == 1 else list(map(self.number, nodes))

    def _comparison(self, node: ast.Compare) -> str:
        if isinstance(node.ops[0], ast.Is | ast.IsNot):
            return f"{self.term(node.left).value} IS {'NULL' if isinstance(node.ops[0], ast.Is) else 'NOT NULL'}"
        if isinstance(items := node.comparators[0], ast.List):
            left, *others = (term.value for term in self._alike(node, node.left, *items.elts))
            return f"{left} {'IN' if isinstance(node.ops[0], ast.In) else 'NOT IN'} ({commas(*others)})"
        tests = []
        for operator, pair in zip(node.ops, pairwise([node.left, *node.comparators]), strict=True):
            # Text has no order here, since each database sorts it in its own way.
            a, b = self._alike(node, *pair) if isinstance(operator, ast.Eq | ast.NotEq) else map(self.number, pair)
            tests.append(f"{a.value} {SYMBOLS[type(operator)]} {b.value}")
        return " AND ".join(tests)

    def _arithmetic(self, node: ast.BinOp) -> Term:
        # A partial sum of finite numbers cannot overflow, and a long sum is written without brackets in brackets.
        is_chain = is_sum(node) and is_sum(node.left)
        left, right = self.number(node.left) if is_chain else self.finite(node.left), self.finite(node.right)
        a, b, undefined = left.sql, right.sql, left.undefined + right.undefined
        match node.op, node.right:
            case ast.Mult(), _:
                return Term(f"({rounded(a)} * {rounded(b)})", "number", undefined)
            case ast.Div(), _:
                return Term(f"({rounded(a)} / {rounded(b)})", "number", (*undefined, f"{rounded(b)} = 0"))
            case ast.Pow(), ast.Constant(int(k) | float(k)):
                return Term(f"power({rounded(a)}, {b})", "number", (*undefined, f"{a} < 0") if k % 1 else undefined)
        return Term(
            f"({a[1:-1] if is_chain else a} {'+' if isinstance(node.op, ast.Add) else '-'} {b})", "number", undefined
        )

    def _function(self, name: str, arguments: list[ast.expr]) -> Term:
        if name in ("min", "max"):
            a, b = (self.number(argument).value for argument in arguments)
            first, second = (a, b) if name == "min" else (b, a)
            return Term(f"CASE {a} < {b} WHEN TRUE THEN {first} WHEN FALSE THEN {second} END", "number")
        argument = self.number(arguments[0]) if name == "abs" else self.finite(arguments[0])
        x = argument.sql
        sql, *undefined = {
            "abs": [f"abs({x})"],
            "floor": [f"(- ceil(- {x}))"],  # on SQLite, SQLAlchemy replaces floor with Python's, which fails on NULL
            "sqrt": [f"sqrt({x})", f"{x} < 0"],
            "log": [f"ln({x})", f"{x} <= 0"],
            "exp": [f"CASE WHEN {x} < -{LARGEST_EXPONENT} THEN 0 ELSE exp({x}) END", f"{x} > {LARGEST_EXPONENT}"],
        }[name]
        return Term(sql, "number", (*argument.undefined, *undefined))


def _quoted(node: ast.expr) -> str:
    return repr(shortened(ast.unparse(node)))
