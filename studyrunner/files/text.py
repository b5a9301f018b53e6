"""A file's bytes, and its text in whatever encoding it was saved."""

import io
from pathlib import Path

from studyrunner.errors import UserError

MAX_BYTES = 2**30


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of 1 GiB. Keep only the columns and rows that you need.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the name and the folder.") from None


def open_text(path: Path) -> io.TextIOWrapper:
    """The text as a stream that can be rewound, with every kind of line end as a newline."""
    import chardet

    data = read_bytes(path)
    encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=False, no_match_encoding=None)["encoding"]
    if encoding is None:
        raise UserError(f"{path} is not a text file. Save it as UTF-8 text, or give it the extension of its format.")
    return io.TextIOWrapper(io.BytesIO(data), encoding)


def read_text(path: Path) -> str:
    return open_text(path).read()
