"""What the attributes are called on a pupil's page, and a short description of each, from a file or a mapping."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from studyrunner.cdm.frames import key, label
from studyrunner.errors import UserError
from studyrunner.files.formats import read_table
from studyrunner.files.layout import Hints
from studyrunner.phrases import LONGEST_NAME, listed

COLUMNS = ("attribute", "name", "description")
LONGEST_DESCRIPTION = 160  # characters, so that a page holds 16 attributes

Given = str | PathLike[str] | Mapping[str, str | tuple[str, str]]


def read_descriptions(
    given: Given, attributes: Sequence[str], encoding: str | None = None
) -> dict[str, tuple[str, str]]:
    """The name and the description of each of `attributes` that is given. Either may be empty."""
    rows: list[Sequence[str]]
    if isinstance(given, Mapping):
        source = "attributes"
        rows = [(own, text, "") if isinstance(text, str) else (own, *text) for own, text in given.items()]
    else:
        source, rows = str(given), _rows(Path(given), encoding)
    known, found = {key(attribute): attribute for attribute in attributes}, {}
    for row in rows:
        attribute, name, description = map(label, row)
        if key(attribute) not in known:
            raise UserError(
                f"{source}: the fit has no attribute {attribute!r}. "
                f"Remove its row, or use one of {listed(known.values(), len(known))}."
            )
        if known[key(attribute)] in found:
            raise UserError(f"{source}: the attribute {attribute} is listed twice. Remove one of its rows.")
        for kind, text, most in (("name", name, LONGEST_NAME), ("description", description, LONGEST_DESCRIPTION)):
            if len(text) > most:
                raise UserError(
                    f"{source}: the {kind} of {attribute} has {len(text):,} characters. Shorten it to {most}."
                )
        found[known[key(attribute)]] = name, description
    return found


def _rows(path: Path, encoding: str | None) -> list[Sequence[str]]:
    table = read_table(path, Hints(COLUMNS, encoding=encoding))
    if "attribute" not in table.keys or {"name", "description"}.isdisjoint(table.keys):
        raise UserError(f"{path} needs the header attribute,name,description. One of the last two may be left out.")
    empty = [""] * table.shape[0]
    columns = [table.column(table.find(name)) if name in table.keys else empty for name in COLUMNS]
    return list(zip(*columns, strict=True))
