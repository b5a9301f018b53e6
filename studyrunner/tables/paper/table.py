"""A paper's table as users get it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from studyrunner.tables.formats import escape_markdown
from studyrunner.tables.paper import html
from studyrunner.tables.paper.latex import latex
from studyrunner.tables.paper.layout import Cell, Layout
from studyrunner.tables.readable import TextColumn
from studyrunner.tables.write import TABLE_SUFFIXES, check_outputs, replacing, write_table, write_text

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (*TABLE_SUFFIXES, ".docx", ".html")


@dataclass(frozen=True, eq=False, repr=False)
class PaperTable:
    """A summary as a journal prints it. A notebook shows it as a table, and `print` as text.

    Attributes
    ----------
    frame : pandas.DataFrame
        Its numbers with every digit, under the study's own names.
    """

    layout: Layout
    frame: "pd.DataFrame"
    decimals: int

    def to_latex(self, label: str = "") -> str:
        """A `table` for the package booktabs, with this `\\label`. A long one is a `longtable`."""
        return latex(self.layout, label)

    def to_html(self) -> str:
        """A `table` element."""
        return html.table(self.layout)

    _repr_html_ = to_html

    def to_markdown(self) -> str:
        """A pipe table. Markdown has no spanning headings, so each column has all of its own."""
        layout = self.layout
        body = ([*names, *map(str, cells)] for names, cells, _ in layout.rows())
        heading, *rows = (
            f"| {' | '.join(map(escape_markdown, row))} |"
            for row in ([*layout.stub_headings, *self._headings()], *body)
        )
        aligns = [*layout.stub_is_numeric, *(True for _ in layout.headings)]
        rule = f"|{'|'.join('---:' if is_numeric else '---' for is_numeric in aligns)}|"
        caption = layout.caption and f"Table: {escape_markdown(layout.caption)}"
        note = layout.note and f"*Note.* {escape_markdown(layout.note)}"
        return "\n\n".join(filter(None, [caption, "\n".join([heading, rule, *rows]), note])) + "\n"

    def __repr__(self) -> str:
        from studyrunner.tables.terminal import unbounded  # which imports rich

        layout = self.layout
        stubs = zip(*(names for names, _, _ in layout.rows()), strict=True)
        columns = list(map(TextColumn, layout.stub_headings, map(list, stubs), layout.stub_is_numeric))
        shared = self._shared_heading()
        columns += [
            TextColumn(name, _aligned(own), True)
            for name, own in zip(self._headings(shared), layout.columns(), strict=True)
        ]
        above = dict.fromkeys([layout.caption, ", ".join(layout.headings[0][:shared])])
        return "\n".join(filter(None, [*above, *unbounded(columns), layout.note and f"Note. {layout.note}"]))

    def _shared_heading(self) -> int:
        """How many of the top rows of headings span all the columns."""
        spanners = self.layout.heading_rows()[:-1]
        return next((number for number, spans in enumerate(spanners) if len(spans) > 1), len(spanners))

    def _headings(self, start: int = 0) -> list[str]:
        return [", ".join(heading[start:]) for heading in self.layout.headings]

    def rounded(self) -> "pd.DataFrame":
        """`frame` with its values and errors rounded, for the formats that hold numbers."""
        levels = self.frame.attrs.get("levels", ())
        return self.frame.round({name: self.decimals for name in self.frame if name not in levels})

    def write(self, path: str | Path) -> None:
        """Write a file of the format that its name ends in.

        Parameters
        ----------
        path : str or Path
            A ``.tex``, ``.docx``, ``.html`` or ``.md`` file gets the table; in LaTeX, ``power.tex`` has the label
            ``tab:power``. A ``.csv``, ``.json``, ``.parquet`` or ``.xlsx`` file gets the rounded numbers.
        """
        path = Path(path)
        check_outputs([(path, SUFFIXES)], [])
        match path.suffix.lower():
            case ".tex":
                write_text(path, self.to_latex("tab:" + re.sub(r"[^\w-]", "-", path.stem, flags=re.ASCII)))
            case ".html":
                write_text(path, html.page(self.layout))
            case ".md":
                write_text(path, self.to_markdown())
            case ".docx":
                from studyrunner.tables.paper import word  # python-docx is slow to import

                with replacing(path) as draft:
                    word.write(self.layout, draft)
            case _:
                write_table(path, self.rounded())


def _aligned(column: tuple[Cell, ...]) -> list[str]:
    """Cells that line up on the decimal point once they are aligned to the right."""
    width = max(len(cell.right) for cell in column)
    return [cell.left + cell.right.ljust(width) for cell in column]
