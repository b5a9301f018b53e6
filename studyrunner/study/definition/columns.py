"""The names and kinds of a study's columns. Names reach SQL, so only plain ones are let in."""

import difflib
import json
import math
from collections.abc import Iterable
from typing import Any, Literal

from studyrunner.errors import UserError

Kind = Literal["boolean", "integer", "real", "text"]

STANDARD = ("estimate", "se", "lower", "upper", "statistic", "p_value")
OUTCOMES = frozenset({"truth", "is_null", *STANDARD})  # the columns that measures are computed from
SUMMARY = ("method", "measure", "value", "mcse", "n_used", "n_failed")
RESERVED = frozenset({"condition_id", "replication", "target", "is_null", "truth", *STANDARD, *SUMMARY})
COMPARISON = ("published", "difference")
RATES = ("type_i_error", "power", "rejection_rate")
SHARES = (*RATES, "coverage")  # the measures that lie between 0 and 1
MEASURES = (
    *RATES,
    *("bias", "relative_bias", "empirical_se", "model_se", "mse", "rmse", "coverage"),
    *("mean_estimate", "mean_statistic"),
)
MAX_EXTRA_COLUMNS = 24
MAX_NAME = 63  # bytes; Postgres cuts a longer name short


class OutputError(UserError):
    """A study's function returned something that cannot be stored."""


def check_name(name: Any, taken: Iterable[str] = ()) -> None:
    """Refuse a column name that is not plain, or that SQL, which ignores case, would take for another."""
    if not isinstance(name, str) or not name.isidentifier() or len(name.encode()) > MAX_NAME:
        raise UserError(
            f"{name!r} cannot name a column. Use letters, digits and underscores, {MAX_NAME} at most, "
            "and do not start with a digit."
        )
    if name.lower() in RESERVED:
        raise UserError(f"{name!r} is one of the views' own columns. Choose another name, such as '{name}_1'.")
    for other in taken:
        if other.lower() == name.lower():
            raise UserError(f"{name!r} would share its name with the study's column {other!r}. Rename one of them.")


def kind_of(value: Any) -> Kind | None:
    """The kind of a factor's or a tag's value. Lists and infinities are text, which both databases read from JSON."""
    if value is None or value != value:
        return None
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int) and abs(value) < 2**63:
        return "integer"
    return "real" if isinstance(value, float) and math.isfinite(value) else "text"


def widest(kinds: Iterable[Kind | None]) -> Kind | None:
    found = {kind for kind in kinds if kind}
    if len(found) > 1:
        return "real" if found == {"integer", "real"} else "text"
    return found.pop() if found else None


def merge_kinds(name: str, old: Kind | None, new: Kind | None) -> Kind | None:
    """The kind of an extra column that holds values of both kinds."""
    if not old or not new or old == new:
        return old or new
    if "text" in (old, new):
        raise OutputError(f"The column {name!r} holds both text and numbers. Return one kind, and None for no value.")
    return "real" if "real" in (old, new) else "integer"


def shown(value: Any, kind: Kind | None) -> Any:
    """A value as a column of that kind holds it."""
    if value is None or kind is None:
        return None
    if kind == "text":
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return {"boolean": bool, "integer": int, "real": float}[kind](value)


def canonical(value: Any) -> str:
    """JSON with sorted keys, in which 1 equals 1.0. Random streams are keyed by it, so it must never change."""

    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: plain(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [plain(item) for item in part]
        return int(part) if isinstance(part, float) and part.is_integer() else part

    return json.dumps(plain(value), sort_keys=True, separators=(",", ":"))


def as_toml(value: Any) -> str:
    """A value as it is written in a study file."""
    if isinstance(value, dict):
        keys = (key if key.isascii() and key.isidentifier() else as_toml(key) for key in value)
        return (
            "{ " + ", ".join(f"{key} = {as_toml(item)}" for key, item in zip(keys, value.values(), strict=True)) + " }"
        )
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def suggest(word: Any, choices: Iterable[Any]) -> str:
    """The cure for a word that is not among the choices."""
    names = [str(choice) for choice in dict.fromkeys(choices)]
    if not names:
        return "There are none."
    close = difflib.get_close_matches(str(word), names, n=1)
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"The choices are: {listed}."
