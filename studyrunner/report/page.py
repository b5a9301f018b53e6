"""The parts of a report, and the page that they make. All text is escaped by the template, and no script runs."""

import base64
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2

from studyrunner import __version__
from studyrunner.tables.columns import Table, columns, is_empty
from studyrunner.tables.readable import readable
from studyrunner.tables.write import write_text

MAX_ROWS = 2_000
PROBABILITIES = re.compile(r"p_.*|probability|mastery|guess|slip|lower|upper")  # names of columns
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("studyrunner.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["kind"] = lambda block: type(block).__name__


@dataclass(frozen=True)
class Bar:
    """A cell that draws a share."""

    share: float
    text: str


@dataclass(frozen=True)
class Estimate:
    """A cell with a value, and lines of small print beneath."""

    value: str
    details: Sequence[str]


@dataclass(frozen=True)
class Grid:
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Bar | Estimate]]
    numeric: Sequence[bool]
    marked: Collection[int] = ()  # rows in bold
    left_out: int = 0


@dataclass(frozen=True)
class Image:
    address: str  # a data URL
    description: str
    caption: str = ""

    @classmethod
    def of(cls, svg: bytes, description: str, caption: str) -> "Image":
        return cls("data:image/svg+xml;base64," + base64.b64encode(svg).decode(), description, caption)


@dataclass(frozen=True)
class Panels:
    """Images side by side, which stack on a narrow screen."""

    images: Sequence[Image]
    across: int = 3
    legend: Sequence[Image] = ()
    caption: str = ""
    is_wide: bool = False  # whether an image takes the width of the text


@dataclass(frozen=True)
class Facts:
    pairs: Mapping[str, str]


@dataclass(frozen=True)
class Findings:
    """Names, each with a sentence."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Notes:
    sentences: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Folded:
    title: str
    blocks: Sequence["Block"]


Block = str | Grid | Panels | Facts | Findings | Notes | Code | Heading | Folded


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    verdict: str
    sections: Mapping[str, Sequence[Block]]  # by title; an empty one is left out

    def html(self) -> str:
        sections = {title: blocks for title, blocks in self.sections.items() if blocks}
        return TEMPLATES.get_template("page.html").render(page=self, sections=sections, version=__version__)

    def write(self, path: str | Path) -> None:
        write_text(Path(path), self.html())


def grid(table: Table, marked: str | None = None) -> Grid:
    """A table, rounded for reading. Rows are in bold where the column `marked` is true."""
    found, length = columns(table, MAX_ROWS)
    shown = list(map(readable, found))
    rows = list(zip(*(column.cells for column in shown), strict=True))
    bold = {row for column in found if column.name == marked for row, value in enumerate(column.values) if value}
    return Grid([own.heading for own in shown], rows, [own.numeric for own in shown], bold, length - len(rows))


def grid_of(table: Mapping[str, Any], marked: str | None = None) -> Grid:
    """The same, without the columns that are empty. A tiny probability is `<0.0001`, and has no exponent."""
    whole = grid({name: values for name, values in table.items() if not is_empty(values)}, marked)

    def plain(name: str, cell: Any) -> Any:
        return "<0.0001" if PROBABILITIES.fullmatch(name) and re.fullmatch(r"[\d.]+e-\d+", cell) else cell

    return replace(whole, rows=[tuple(map(plain, whole.columns, row)) for row in whole.rows])
