"""What a cell means, however it was typed: a response, a label or nothing."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from studyrunner.cdm.data.hashing import factorize_bytes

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


def labels(values: np.ndarray) -> np.ndarray:
    """`label` of each. ASCII with no space or control character needs no tidying, and is only widened."""
    if values.dtype.kind == "S":
        letters = np.ascontiguousarray(values).view(np.uint8)
        if (((letters > ord(" ")) & (letters < 128)) | (letters == 0)).all():
            return letters.astype(np.uint32).view(f"U{values.itemsize}")
    return np.array([label(value) for value in values.tolist()], dtype=object)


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


def without(values: np.ndarray, missing: Collection[float | str], codes: np.ndarray | None = None) -> np.ndarray:
    """A column with None in each cell whose code means one of `missing`. By default the values are their own codes."""
    if not missing:
        return values
    distinct, places = factorize(values if codes is None else codes)
    if not any(is_declared := [meaning(code) in missing for code in distinct]):
        return values
    values = values.astype(object)
    values[np.array(is_declared)[places]] = None
    return values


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
    """The distinct values in order of appearance, and each cell's place among them."""
    if values.dtype.kind == "S" and len(values) > 1000:
        firsts, places = factorize_bytes(values)
        return values[firsts].tolist(), places
    if not len(values):
        return [], np.zeros(0, dtype=np.intp)
    runs = np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1], [True])))  # each is looked up once
    heads = values[runs[:-1]].tolist()
    place_of = {value: place for place, value in enumerate(dict.fromkeys(heads))}
    return list(place_of), np.fromiter(map(place_of.__getitem__, heads), np.intp, len(heads)).repeat(np.diff(runs))


def listed(names: Iterable[Any], most: int = 6) -> str:
    """Names for a message, and a count of those that don't fit."""
    names = [shortened(name) for name in names]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shortened(value: Any) -> str:
    text = label(value)
    return text if len(text) <= 60 else text[:57] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
