"""A paper's table as a Word document in APA's style: a real table, with merged headings and only horizontal rules."""

import warnings
from pathlib import Path
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH as Align
from docx.enum.text import WD_TAB_ALIGNMENT
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from studyrunner.errors import UserError
from studyrunner.tables.paper.layout import EMPTY, PAGE_WIDTH, Layout, between_words, unbroken

MAX_COLUMNS = 63  # Word's own limit
TOO_WIDE = "The table is wider than the page. Pivot on fewer columns, keep fewer with --where, or use --no-mcse."
LANDSCAPE_WIDTH = 648  # points
_PADDING = 3  # points on each side of a cell's text
# The page's width and the type's size, in points, from the most to the least preferred.
_SETTINGS = [(PAGE_WIDTH, size) for size in (12, 11, 10, 9)] + [(LANDSCAPE_WIDTH, size) for size in (11, 10, 9, 8)]


def write(layout: Layout, path: Path) -> None:
    """Write a document that holds the table. Its type shrinks, and then its page turns, until the table fits."""
    needed = layout.widths(between_words)
    if len(needed) > MAX_COLUMNS:
        raise UserError(f"A table of Word holds {MAX_COLUMNS} columns, and this has {len(needed)}. Pivot on fewer.")
    page, size = next((own for own in _SETTINGS if sum(needed) * own[1] <= own[0]), _SETTINGS[-1])
    if sum(needed) * size > page:
        warnings.warn(TOO_WIDE, stacklevel=2)
    if sum(roomy := layout.widths(unbroken)) * size <= page:
        needed = roomy
    widths = [width * page / sum(needed) for width in needed]

    document = _document(size, is_landscape=page == LANDSCAPE_WIDTH)
    if layout.caption:
        caption = document.add_paragraph()
        caption.add_run(layout.caption).italic = True
        caption.paragraph_format.keep_with_next, caption.paragraph_format.space_after = True, Pt(6)
    depth = len(layout.headings[0])
    table = document.add_table(depth + len(layout.stubs), len(widths))
    table.autofit = False
    margins = _child(None, "tblCellMar")
    for side in ("left", "right"):
        _child(margins, side, w=str(20 * _PADDING), type="dxa")
    table._tbl.tblPr.insert_element_before(margins, "w:tblLook")
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Pt(width)
    grid = [row.cells for row in table.rows]
    for cells in grid:
        for cell, width in zip(cells, widths, strict=True):
            cell.width = Pt(width)
    _head(layout, grid[:depth])
    _body(layout, grid[depth:], widths, size)
    for number, row in enumerate(table.rows):
        _child(row._tr.get_or_add_trPr(), "tblHeader" if number < depth else "cantSplit")
    if layout.note:
        note = document.add_paragraph()
        note.add_run("Note.").italic = True
        note.add_run(" " + layout.note)
        note.paragraph_format.space_before = Pt(6)
    document.save(str(path))


def _document(size: int, *, is_landscape: bool) -> Any:
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""  # which name the library
    normal = document.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(size)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(1.5)
    normal.paragraph_format.line_spacing = 1
    section = document.sections[0]
    section.left_margin = section.right_margin = Inches(1)
    if is_landscape:
        section.orientation = WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    return document


def _head(layout: Layout, grid: list[Any]) -> None:
    stub = len(layout.stub_headings)
    for number, (spans, cells) in enumerate(zip(layout.heading_rows(), grid, strict=True), 1):
        is_last = number == len(grid)
        sides = ["top"] * (number == 1) + ["bottom"] * is_last
        for cell, name, is_numeric in zip(cells, layout.stub_headings, layout.stub_is_numeric, strict=False):
            _rule(cell, sides)
            _fill(cell, name if is_last else "", Align.RIGHT if is_numeric else Align.LEFT)
        for text, start, width in spans:
            cell = cells[stub + start].merge(cells[stub + start + width - 1])
            _rule(cell, sides)
            paragraph = _fill(cell, text, Align.CENTER)
            if not is_last:  # the paragraph's rule, unlike the cell's, stops short of its neighbour's
                border = _child(None, "pBdr")
                _child(border, "bottom", val="single", sz="4", space="2", color="auto")
                paragraph._p.get_or_add_pPr().insert(0, border)
    for cells in grid:
        for cell in cells:
            cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM


def _body(layout: Layout, grid: list[Any], widths: list[float], size: int) -> None:
    stub = len(layout.stub_headings)
    # A decimal tab in a cell aligns its number with no tab character. Each stands where it centres the column.
    tabs = [
        Pt(max(width / 2 - _PADDING + size * (left - right) / 2, size * left + 1))
        for width, (left, right) in zip(widths[stub:], layout.sides(), strict=True)
    ]
    for cells, (names, values, starts_group) in zip(grid, layout.rows(), strict=True):
        for cell, name, is_numeric in zip(cells, names, layout.stub_is_numeric, strict=False):
            _fill(cell, name, Align.RIGHT if is_numeric else Align.LEFT)
        for cell, value, tab in zip(cells[stub:], values, tabs, strict=True):
            if value == EMPTY:
                _fill(cell, str(EMPTY), Align.CENTER)
            else:
                _fill(cell, str(value), Align.LEFT).paragraph_format.tab_stops.add_tab_stop(
                    tab, WD_TAB_ALIGNMENT.DECIMAL
                )
        if starts_group:
            for cell in cells:
                cell.paragraphs[0].paragraph_format.space_before = Pt(7)
    for cell in grid[-1]:
        _rule(cell, ["bottom"])


def _fill(cell: Any, text: str, alignment: Align) -> Any:
    paragraph = cell.paragraphs[0]
    paragraph.add_run(text)
    paragraph.alignment = alignment
    return paragraph


def _rule(cell: Any, sides: list[str]) -> None:
    borders = _child(cell._tc.get_or_add_tcPr(), "tcBorders")
    for side in sides:
        _child(borders, side, val="single", sz="6", color="auto")  # in eighths of a point


def _child(parent: Any, name: str, **attributes: str) -> Any:
    """A new element of WordprocessingML, for what python-docx has no property for."""
    element = OxmlElement(f"w:{name}", {qn(f"w:{key}"): value for key, value in attributes.items()})
    if parent is not None:
        parent.append(element)
    return element
