"""Parsing the expressions of a study's own measures. They are written as in Python, but are never run as Python."""

import ast
import warnings

from studyrunner.errors import UserError
from studyrunner.phrases import shortened

FUNCTIONS = {"abs": 1, "sqrt": 1, "exp": 1, "log": 1, "floor": 1, "min": 2, "max": 2}  # with their numbers of arguments
MAX_LENGTH = 500  # characters
MAX_DEPTH = 6  # SQLite's parser has a stack of 100 entries, which a summary with a deeper expression can overflow
MAX_EXPONENT = 5  # a number in arithmetic is below 10⁶⁰, so that its power stays below 10³⁰⁰
ALLOWED = (
    "Use columns, numbers, text in quotes, + - * / **, comparisons, and, or, not, in [...], is None, "
    f"x if test else y, and the functions {', '.join(FUNCTIONS)}."
)


def parse(text: str) -> ast.expr:
    """The syntax tree of an expression, which holds nothing but what `ALLOWED` lists. A column is an `ast.Name`."""
    if len(text) > MAX_LENGTH:
        raise UserError(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH}. Compute it in the analysis.")
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes in text
            tree = ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise UserError(
            f"{shortened(text)!r} is not an expression. Write it as in Python, such as abs(estimate - truth) or "
            "target == 'slope'. A column that has the name of a keyword is written as column('lambda')."
        ) from None
    return _checked(tree, 0)


def columns_in(tree: ast.expr) -> list[str]:
    """The columns that a parsed expression names."""
    nodes = list(ast.walk(tree))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    return list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node not in functions))


def is_sum(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)


def _checked(node: ast.expr, depth: int) -> ast.expr:
    """A copy of the tree, made only of the parts that are allowed. `depth` counts the operations around it."""
    if depth > MAX_DEPTH:
        raise UserError(f"it nests more than {MAX_DEPTH} operations in one another. Compute a part in the analysis.")

    def part(child: ast.expr) -> ast.expr:
        return _checked(child, depth + 1)

    match node:
        case ast.Name(name) | ast.Call(ast.Name("column"), [ast.Constant(str(name))], []):
            return ast.Name(name)
        case ast.Constant(str(text)) if text.replace("\t", "").replace("\n", "").isprintable():
            return node
        case ast.Constant(int(number) | float(number)) if number == 0 or 1e-300 <= number <= 1e300:
            return node
        case ast.UnaryOp(ast.USub() | ast.Not() as operator, operand):
            return ast.UnaryOp(operator, part(operand))
        case ast.BinOp(left, ast.Pow(), ast.Constant(int(k) | float(k)) as exponent) if 0.01 <= k <= MAX_EXPONENT:
            return ast.BinOp(part(left), ast.Pow(), exponent)
        case ast.BinOp(_, ast.Pow(), _):
            raise UserError(f"an exponent must be a number from 0.01 to {MAX_EXPONENT}. Write others with exp and log.")
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as operator, right):
            is_chain = is_sum(node) and is_sum(left)  # a + b + c needs no brackets, and so nests nothing
            return ast.BinOp(_checked(left, depth) if is_chain else part(left), operator, part(right))
        case ast.BoolOp(operator, values):
            return ast.BoolOp(operator, list(map(part, values)))
        case ast.IfExp(test, body, otherwise):
            return ast.IfExp(part(test), part(body), part(otherwise))
        case ast.Compare(left, [ast.Is() | ast.IsNot()] as operators, [ast.Constant(None)] as none):
            return ast.Compare(part(left), operators, none)
        case ast.Compare(left, [ast.In() | ast.NotIn()] as operators, [ast.List(items) | ast.Tuple(items)]) if items:
            return ast.Compare(part(left), operators, [ast.List(list(map(part, items)))])
        case ast.Compare(left, operators, others) if not any(
            isinstance(operator, ast.Is | ast.IsNot | ast.In | ast.NotIn) for operator in operators
        ):
            return ast.Compare(part(left), operators, list(map(part, others)))
        case ast.Call(ast.Name(name) as function, arguments, []) if FUNCTIONS.get(name) == len(arguments):
            return ast.Call(function, list(map(part, arguments)), [])
    raise UserError(f"{shortened(ast.unparse(node))!r} is not allowed in a measure. {ALLOWED}")
