"""Python's values as R's and back, in the format of R's `serialize`.

The format is that of "R Internals", section 1.8: version 2, in the machine's own byte order. Each item is a word of
flags, its content, and then its attributes as a list of pairs. Only vectors and lists are written and read here.
"""

import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from studyrunner.study.definition.columns import OutputError

SYMBOL, PAIR, CHARACTERS, LOGICAL, INTEGER, REAL, COMPLEX, STRING, LIST, RAW = 1, 2, 9, 10, 13, 14, 15, 16, 19, 24
NULL, REFERENCE = 254, 255
IS_OBJECT, HAS_ATTRIBUTES, HAS_TAG, IS_LATIN1, IS_UTF8 = 1 << 8, 1 << 9, 1 << 10, 1 << 14, 1 << 15
DTYPES = {LOGICAL: np.int32, INTEGER: np.int32, REAL: np.float64, COMPLEX: np.complex128}
NA_INTEGER = -(2**31)
NA_REAL = np.uint64(0x7FF00000000007A2).view(np.float64)  # the NaN whose low word is 1954

WORD, TWO_WORDS, DOUBLE = struct.Struct("i"), struct.Struct("ii"), struct.Struct("d")
HEADER = b"B\n" + struct.pack("3i", 2, 0x020300, 0x020300)  # the format's version, and R 2.3.0 as writer and reader
END = WORD.pack(NULL)


class Encoded(bytes):
    """An item that is in R's format already."""


def encode(value: Any) -> bytes:
    """What R's `unserialize` makes the value from."""
    return HEADER + _item(value)


def integer_vectors(rows: np.ndarray) -> Encoded:
    """A list with a vector for each row of a (vectors, length) array of whole numbers."""
    items = np.empty((len(rows), 2 + rows.shape[1]), np.int32)
    items[:, :2], items[:, 2:] = (INTEGER, rows.shape[1]), rows
    return Encoded(TWO_WORDS.pack(LIST, len(rows)) + items.tobytes())


def _item(value: Any) -> bytes:
    if isinstance(value, Encoded):
        return value
    if value is None:
        return END
    if isinstance(value, str):
        return _strings([value])
    if type(value) is int and abs(value) < 2**31:
        return _vector(INTEGER, 1, WORD.pack(value))
    if isinstance(value, bytes):
        return _vector(RAW, len(value), value)
    if isinstance(value, Mapping):
        return _list(value.values(), {"names": _strings(list(map(str, value)))})
    if isinstance(value, tuple):
        return _item(value._asdict()) if hasattr(value, "_asdict") else _list(value)
    if isinstance(value, list):
        cells = np.fromiter(value, object, len(value))
        return _array(cells) if _common_type(cells) else _list(value)
    pandas = sys.modules.get("pandas")  # if it is not imported, no value is one of its own
    if pandas and isinstance(value, pandas.DataFrame):
        return _frame(value)
    if pandas and isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return _column(pandas.Series(value))
    if isinstance(value, int | float | complex | range) or hasattr(value, "__array__"):
        return _array(np.asanyarray(value))
    raise OutputError(
        f"A {type(value).__name__} cannot be passed to R. Make the data of arrays, data frames, numbers and text, "
        "in dicts, tuples and lists."
    )


def _vector(kind: int, length: int, content: bytes, attributes: dict[str, bytes] | None = None) -> bytes:
    if not attributes:
        return TWO_WORDS.pack(kind, length) + content
    flags = kind | HAS_ATTRIBUTES | IS_OBJECT * ("class" in attributes)
    pairs = (TWO_WORDS.pack(PAIR | HAS_TAG, SYMBOL) + _characters(name) + item for name, item in attributes.items())
    return b"".join([TWO_WORDS.pack(flags, length), content, *pairs, END])


def _characters(text: str | None) -> bytes:
    if text is None:
        return TWO_WORDS.pack(CHARACTERS, -1)
    if b"\0" in (content := text.encode()):
        raise OutputError(f"The text {text!r} holds a NUL character, which R's text cannot. Remove it.")
    return _vector(CHARACTERS | IS_UTF8, len(content), content)


def _strings(texts: list[Any], attributes: dict[str, bytes] | None = None) -> bytes:
    return _vector(STRING, len(texts), b"".join(map(_characters, texts)), attributes)


def _list(values: Any, attributes: dict[str, bytes] | None = None) -> bytes:
    return _vector(LIST, len(values), b"".join(map(_item, values)), attributes)


def _is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and cell != cell)


def _common_type(cells: np.ndarray) -> type | None:
    """The one type of vector that holds these objects unchanged, if there is one."""
    present = [cell for cell in cells if not _is_missing(cell)]
    kinds = {np.dtype(kind).kind if not issubclass(kind, str) else "U" for kind in set(map(type, present))}
    if not kinds:
        return float if len(cells) else None
    choices = [({"b"}, bool), ({"i", "u"}, int), ({"i", "u", "f"}, float), ({"U"}, str)]
    return next((common for allowed, common in choices if kinds <= allowed), None)


def _array(array: np.ndarray, attributes: dict[str, bytes] | None = None) -> bytes:
    """A vector, or an array with its first index running fastest. NaN, None and masked cells become NA."""
    attributes = {"dim": _array(np.array(array.shape))} if array.ndim > 1 else attributes
    cells, missing = np.asarray(array).ravel("F"), np.ravel(np.ma.getmask(array), "F")
    if cells.dtype.kind in "OT":
        cells = cells.astype(object)
        if not (common := _common_type(cells)):
            return _list(cells, attributes)
        missing = missing | np.array(list(map(_is_missing, cells)))
        cells = np.array(np.where(missing, common(), cells).tolist())
    kind = cells.dtype.kind
    if kind == "U":
        return _strings(np.where(missing, None, cells).tolist(), attributes)  # type: ignore[call-overload]
    if kind in "iu" and cells.size:
        present = np.where(missing, 0, cells) if missing.any() else cells
        low, high = int(present.min()), int(present.max())
        if cells.dtype == np.int8 and low == -1:
            raise OutputError(
                "An int8 array holds -1, which may be a number or a code for a missing value, and R must be told "
                "which. Have the generator return np.ma.masked_equal(x, -1) if it is missing, or else x.astype(int)."
            )
        if max(-low, high) > 2**53:
            raise OutputError("A whole number is too long for R to hold exactly. Pass it as text.")
        kind = "i" if max(-low, high) < 2**31 else "f"
    if not (own := {"b": LOGICAL, "i": INTEGER, "u": INTEGER, "f": REAL, "c": COMPLEX}.get(kind)):
        raise OutputError(f"An array of {array.dtype} cannot be passed to R. Make it one of numbers or of text.")
    cells = cells.astype(DTYPES[own])
    if own in (REAL, COMPLEX):
        cells[missing | np.isnan(cells)] = NA_REAL
    elif missing.any():
        cells[missing] = NA_INTEGER
    return _vector(own, cells.size, cells.tobytes(), attributes)


def _column(series: Any) -> Encoded:
    dtype, missing = series.dtype, series.isna().to_numpy()
    if dtype.name == "category":
        attributes = {"levels": _strings(list(map(str, dtype.categories)))}
        attributes["class"] = _strings(["ordered", "factor"] if dtype.ordered else ["factor"])
        return Encoded(_array(np.ma.array(series.cat.codes.to_numpy(int) + 1, mask=missing), attributes))
    if isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return Encoded(_array(series.to_numpy()))
    return Encoded(_array(np.ma.array(series.to_numpy(dtype.numpy_dtype, na_value=0), mask=missing)))


def _frame(frame: Any) -> bytes:
    labels = frame.index.tolist()
    is_named = frame.index.is_unique and all(isinstance(label, str) for label in labels)
    attributes = {
        "names": _strings(list(map(str, frame.columns))),
        "class": _strings(["data.frame"]),
        "row.names": _strings(labels) if is_named else _vector(INTEGER, 2, TWO_WORDS.pack(NA_INTEGER, -len(frame))),
    }
    return _list([_column(series) for _, series in frame.items()], attributes)


def decode(content: bytes, *, as_data: bool = False) -> Any:
    """The value that R has serialized. A vector of length 1 becomes a scalar, and a list a dict or a tuple.

    `as_data` gives arrays, categoricals and data frames, for an analysis to compute with. Otherwise a data frame is a
    dict of columns, and a vector with NA, a factor or text is a list, in which whole numbers and booleans stay so.
    """
    return _Reader(content, as_data).item()


class _Reader:
    def __init__(self, content: bytes, as_data: bool) -> None:
        self.content, self.position, self.as_data = content + END, len(HEADER), as_data
        self.symbols: list[str] = []  # the name of an attribute is written once, and then referred to by its number

    def item(self, is_column: bool = False) -> Any:
        """The next item. One that `is_column` stays a sequence even if its length is 1."""
        content, start = self.content, self.position + 8
        flags, length = TWO_WORDS.unpack_from(content, self.position)
        kind = flags & 0xFF
        values: Any
        if kind == NULL:
            self.position += 4
            return None
        self.position = start
        if kind == LIST:
            values = [self.item() for _ in range(length)]
        elif kind == STRING:
            values = [self._characters() for _ in range(length)]
        elif flags == REAL and length == 1 and not is_column:
            self.position += 8
            (number,) = DOUBLE.unpack_from(content, start)
            return number if number == number else np.nan
        elif kind in DTYPES:
            values = np.frombuffer(content, DTYPES[kind], length, start)
            self.position += values.nbytes
        elif kind == RAW:
            self.position += length
            values = content[start : self.position]
        else:
            raise OutputError(
                "An R value such as a function, a formula or a fitted model cannot be passed to Python. Return "
                "vectors, matrices, factors and data frames, in lists."
            )
        attributes = self._attributes() if flags & HAS_ATTRIBUTES else {}
        if kind in (LIST, RAW):
            return self._list(values, attributes) if kind == LIST else values
        return self._vector(kind, values, attributes, is_column)

    def _characters(self) -> str | None:
        flags, length = TWO_WORDS.unpack_from(self.content, self.position)
        self.position = start = self.position + 8
        if length < 0:
            return None
        self.position += length
        return self.content[start : self.position].decode(
            "cp1252" if flags & IS_LATIN1 else "utf-8", "backslashreplace"
        )

    def _attributes(self) -> dict[str, Any]:
        found, as_data, self.as_data = {}, self.as_data, False
        while (pair := TWO_WORDS.unpack_from(self.content, self.position))[0] != NULL:
            self.position += 8
            is_known = pair[1] & 0xFF == REFERENCE
            if not is_known:
                self.symbols.append(str(self._characters()))
            name = self.symbols[(pair[1] >> 8) - 1 if is_known else -1]
            found[name] = self.item(is_column=True)
        self.position, self.as_data = self.position + 4, as_data
        return found

    def _list(self, values: list[Any], attributes: dict[str, Any]) -> Any:
        names = attributes.get("names")
        if not names or not all(names) or len(columns := dict(zip(names, values, strict=True))) < len(values):
            return tuple(values)
        if not self.as_data or "data.frame" not in attributes.get("class", ()):
            return columns
        import pandas as pd

        if any(isinstance(column, dict) or getattr(column, "ndim", 1) > 1 for column in values):
            raise OutputError("A data frame has a matrix or a table as a column. Put that beside the frame, in a list.")
        labels = attributes["row.names"]
        is_named = all(isinstance(label, str) for label in labels)
        rows = abs(labels[1]) if None in labels else len(labels)  # R keeps the row names 1 to n as NA and n, or −n
        return pd.DataFrame(columns, index=labels if is_named else range(rows))

    def _vector(self, kind: int, values: Any, attributes: dict[str, Any], is_column: bool) -> Any:
        if "levels" in attributes and kind == INTEGER:
            return self._factor(np.maximum(values, 0) - 1, attributes)
        if kind in (REAL, COMPLEX):
            values = np.where(np.isnan(values), np.nan, values)  # R's NA is a signalling NaN, of which NumPy warns
        elif kind != STRING:
            missing, values = values == NA_INTEGER, values.astype(bool if kind == LOGICAL else int)
            if missing.any():
                values = np.where(missing, np.nan if self.as_data else None, values)
        if "dim" in attributes:
            return np.reshape(values, attributes["dim"], order="F").copy()
        if len(values) == 1 and not is_column:
            return values[0] if kind == STRING else values.item()
        return np.array(values) if self.as_data else values

    def _factor(self, codes: np.ndarray, attributes: dict[str, Any]) -> Any:
        if not self.as_data:
            labels = np.array([*attributes["levels"], None], object)[codes].tolist()
            return labels[0] if len(labels) == 1 else labels
        import pandas as pd

        return pd.Categorical.from_codes(codes, attributes["levels"], ordered="ordered" in attributes.get("class", ()))
