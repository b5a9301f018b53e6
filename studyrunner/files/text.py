"""A file's bytes, and its text in whatever encoding it was saved."""

import codecs
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chardetng_py
import webencodings

from studyrunner.errors import UserError

MAX_BYTES = 2**30
SAMPLE_BYTES = 2**16  # shown to the detector, which reads only about 14 MB a second


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of 1 GiB. Keep only the columns and rows that you need.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the name and the folder.") from None


@contextmanager
def opened(path: Path, kind: str) -> Iterator[io.BytesIO]:
    """The libraries raise errors of many types for a damaged file, and warn of styles that don't matter here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield io.BytesIO(read_bytes(path))
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(
            f"{path} cannot be read as {kind} ({error}). Save it again, with no password, or as CSV."
        ) from None


def read_text(path: Path) -> str:
    return decode(path)[0]


def decode(path: Path, encoding: str | None = None, cure: str = "Save it as UTF-8 text.") -> tuple[str, str]:
    """The text, with every kind of line end as a newline, and the name of its encoding.

    As in a web browser, a byte-order mark decides, then the encoding that is named, and then chardetng's guess.
    """
    data = read_bytes(path)
    name = encoding or chardetng_py.detect(_sample(data), allow_utf8=True)
    try:
        "".encode(name)  # Python also has codecs that are not for text
        codec = webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))
        text, used = webencodings.decode(data, codec, errors="strict")
    except LookupError:
        raise UserError(f"There is no encoding {name!r}. Give a name such as utf-8, cp1252 or utf-16-le.") from None
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise UserError(f"{path}, line {line} is not {name} text. {cure}") from None
    if text.count("\0", 0, 200) > 2:
        raise UserError(f"{path} is not a text file, or is UTF-16 with no byte-order mark. {cure}")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text, used.name


def _sample(data: bytes) -> bytes:
    """The first stretch that holds more than ASCII, which alone tells encodings apart, to the end of its line."""
    starts = range(0, len(data), SAMPLE_BYTES)
    start = next((start for start in starts if not data[start : start + SAMPLE_BYTES].isascii()), 0)
    return data[start : data.find(b"\n", start + 2 * SAMPLE_BYTES) + 1 or None]
