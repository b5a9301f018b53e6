"""Checking what a study's functions return, in whichever container, and turning it into plain values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from studyrunner.errors import UserError
from studyrunner.study.definition.columns import Kind, OutputError, check_name, merge_kinds

SCALARS = frozenset({str, float, int, bool, type(None), np.float64})
KINDS: dict[str, Kind] = {"b": "boolean", "i": "integer", "u": "integer", "f": "real"}
PYTHON_KINDS: list[tuple[type, Kind]] = [(float, "real"), (str, "text"), (bool, "boolean"), (int, "integer")]


def data_and_columns(output: Any) -> tuple[Any, Any]:
    if not isinstance(output, tuple) or len(output) != 2:
        raise OutputError('It must return the data and the columns, as in: return data, {"target": "mean"}')
    return output


@contextmanager
def hashing() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise OutputError(f"A value cannot be stored ({error}). Return one number or text for each target.") from None


def columns_of(output: Any) -> tuple[dict[str, Any], int]:
    """The columns as scalars, lists and one-dimensional arrays, and their length."""
    if not hasattr(output, "keys"):
        raise OutputError(f"It returned a {type(output).__name__} for the columns. Return a dict or a data frame.")
    columns, length = dict(output), None
    if "target" not in columns:
        raise OutputError(
            f'It returned no column "target", only {", ".join(map(str, columns)) or "an empty table"}. '
            "Add one that names what each value is about, or rename one of those."
        )
    if all_scalar(columns):
        return columns, 1
    for name, value in columns.items():
        if isinstance(value, list | tuple | range):
            value = columns[name] = list(value)
        elif isinstance(value, str) or not hasattr(value, "__array__"):
            continue
        else:
            value = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)
            if value.ndim > 1:
                raise OutputError(f"The column {name!r} has the shape {value.shape}. Return one value a target.")
            columns[name] = value if value.ndim else value.item()
            if not value.ndim:
                continue
        if length not in (None, len(value)):
            raise OutputError(
                f"The column {name!r} has {len(value)} values, but an earlier one has {length}. Make them equally long."
            )
        length = len(value)
    return columns, 1 if length is None else length


def all_scalar(columns: dict[str, Any]) -> bool:
    return SCALARS.issuperset(map(type, columns.values()))


def as_list(value: Any, length: int) -> list[Any]:
    if type(value) is list:
        return value
    return value.tolist() if type(value) is np.ndarray else [value] * length


def plain(value: Any) -> Any:
    """A Python scalar, or None for any kind of missing value."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value):
        return None
    if not isinstance(value, str | int | float):
        raise OutputError(f"A {type(value).__name__} cannot be stored. Return numbers, text, True, False or None.")
    if isinstance(value, str) and "\0" in value.encode().decode():
        raise OutputError(f"The text {value!r} holds a NUL character, which cannot be stored. Remove it.")
    return value


def label(value: Any) -> str:
    if (value := plain(value)) is None:
        raise OutputError("A target is missing. Give each a name or a number.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def numbers(name: str, value: Any) -> Any:
    """A column that must be numbers, with NaN for a missing one."""
    if type(value) is np.ndarray and value.dtype.kind in KINDS:
        return value
    values = list(map(plain, as_list(value, 1)))
    if any(isinstance(item, str) for item in values):
        raise OutputError(f"The column {name!r} holds text. Return numbers, with None or NaN for a missing one.")
    return np.array(values, dtype=float)


def extra_column(name: str, value: Any, labels: Mapping[str, int]) -> tuple[np.ndarray, Kind | None]:
    """An extra column as numbers, with text as its number in `labels`; and its kind, unless all of it is missing."""
    kind: Kind | None = None
    if type(value) is np.ndarray and value.dtype.kind in KINDS:
        kind = None if value.dtype.kind == "f" and np.isnan(value).all() else KINDS[value.dtype.kind]
    else:
        values = as_list(value, 1)
        with hashing():
            distinct = dict.fromkeys(values, np.nan)
        for item in distinct:
            if (scalar := plain(item)) is not None:
                own = next(own for python_type, own in PYTHON_KINDS if isinstance(scalar, python_type))
                kind = merge_kinds(name, kind, own)
                distinct[item] = labels[scalar] if own == "text" else scalar
        value = np.fromiter(map(distinct.__getitem__, values), float, len(values))
    if kind == "integer" and (np.abs(value) >= 2**53).any():
        raise OutputError(f"The column {name!r} holds a whole number too long to store exactly. Return it as text.")
    return value, kind


def check_new_name(name: Any, taken: list[str]) -> None:
    try:
        check_name(name, taken)
    except UserError as error:
        raise OutputError(str(error)) from None


def check_probability(p: Any) -> None:
    low, high = (p, p) if isinstance(p, float) else (np.fmin.reduce(p, initial=0), np.fmax.reduce(p, initial=0))
    if low < -1e-9 or high > 1 + 1e-9:
        raise OutputError(f"A p_value is {low if low < 0 else high}. Return one between 0 and 1, or NaN for none.")
