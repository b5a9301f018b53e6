"""What a cell means, however it was typed: a response, a label or nothing."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

MISSING = -1
INVALID = 2

_BLANK = frozenset({"", "na", "n/a", "nan", "."})
_TRUTH = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_INVISIBLE = re.compile(r"[\x00\u200b\ufeff]")


def label(value: Any) -> str:
    """A cell as tidy text. A whole number has no point, since spreadsheets hold every number as a float."""
    if isinstance(value, bytes):
        if value.isalnum():
            return value.decode()
        value = value.decode(errors="replace")
    if isinstance(value, str):
        if value.isascii() and value.isalnum():
            return value
        return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", value)).split())
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else value)


def key(value: Any) -> str:
    """What two spellings of one name have in common."""
    if isinstance(value, str) and value.isascii() and value.isalnum():
        return value.lower()
    return unicodedata.normalize("NFKC", label(value)).casefold()


def is_blank(value: Any) -> bool:
    return key(value) in _BLANK


def meaning(value: Any) -> float | str:
    text = key(value)
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else _TRUTH.get(text, text)


def response(value: Any, missing: Collection[float | str] = ()) -> int:
    """0, 1, MISSING or INVALID. `missing` holds the meanings of the declared codes."""
    found = meaning(value)
    if found in _BLANK or found in missing:
        return MISSING
    return int(found) if found in (0, 1) else INVALID


def responses(values: np.ndarray, missing: Collection[float | str] = ()) -> np.ndarray:
    """`response` of every cell of an array, as int8. Only the rare cells that are no plain 0 or 1 are parsed."""
    if values.dtype.kind == "b":
        return values.astype(np.int8)
    if values.dtype == np.int8 and -1 in missing and values.min(initial=0) >= MISSING and values.max(initial=0) <= 1:
        return values.copy()
    if values.dtype.kind in "iuf":
        right, wrong, blank = values == 1, values == 0, values != values
    elif values.dtype.kind == "S" and values.itemsize in (4, 8):
        words = np.ascontiguousarray(values).view(f"<u{values.itemsize}")
        right, wrong, blank = words == ord("1"), words == ord("0"), words == 0
    else:
        return _parsed(values.ravel(), missing).reshape(values.shape)
    coded = right.view(np.int8) - blank.view(np.int8)
    other = ~(right | wrong | blank)
    if values.dtype.kind == "S" and other.any():
        coded -= (absent := words == int.from_bytes(b"NA", "little")).view(np.int8)
        other &= ~absent
    if other.any():
        coded[other] = _parsed(values[other], missing)
    return coded


def _parsed(values: np.ndarray, missing: Collection[float | str]) -> np.ndarray:
    distinct, places = factorize(values)
    return np.array([response(value, missing) for value in distinct], dtype=np.int8)[places]


def factorize(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct values in order of appearance, and each cell's place among them. A run of one value is seen once."""
    if not len(values):
        return [], np.zeros(0, dtype=np.intp)
    keys = values.view(f"u{values.itemsize}") if values.dtype in ("S4", "S8") else values
    bounds = np.concatenate(([True], keys[1:] != keys[:-1], [True])).nonzero()[0]
    heads = values if len(bounds) > len(values) else values[bounds[:-1]]
    if heads.dtype.kind == "S" and heads.itemsize % 4 == 0 and len(heads) > 1000:
        distinct, found = _factorize_bytes(heads)
    else:
        listing = heads.tolist()
        places = {value: place for place, value in enumerate(dict.fromkeys(listing))}
        distinct, found = list(places), np.fromiter(map(places.__getitem__, listing), np.intp, len(listing))
    return distinct, found if heads is values else found.repeat(bounds[1:] - bounds[:-1])


def _factorize_bytes(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    keys = as_integers(values)
    ordered = np.sort(keys)
    ranks = ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))].searchsorted(keys)
    first = np.full(ranks.max() + 1, len(keys))
    np.minimum.at(first, ranks, np.arange(len(keys)))
    return values[np.sort(first)].tolist(), first.argsort().argsort()[ranks]


def as_integers(values: np.ndarray) -> np.ndarray:
    """Integers that are equal just where these bytes are: they sort and compare many times as fast."""
    size = 4 if values.itemsize % 8 else 8
    keys, *further = np.ascontiguousarray(values).view(f"u{size}").reshape(len(values), -1).T
    for word in further:
        keys = np.unique(keys, return_inverse=True)[1] * len(values) + np.unique(word, return_inverse=True)[1]
    return keys


def listed(names: Iterable[Any], most: int = 6) -> str:
    """Names for a message, and a count of those that don't fit."""
    names = [shortened(name) for name in names]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shortened(value: Any) -> str:
    text = label(value)
    return text if len(text) <= 60 else text[:57] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
