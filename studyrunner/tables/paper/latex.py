"""A paper's table in LaTeX, to be read in with `\\input`. It needs booktabs, and a long table needs longtable too."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import or_

from studyrunner.tables.formats import LATEX_ESCAPES
from studyrunner.tables.paper.layout import EMPTY, GAP, PAGE_WIDTH, Cell, Layout, between_words, unbroken

Breaking = Callable[[str, int], list[str]]  # from a heading and the columns that it spans, its lines

MAX_FLOAT_ROWS = 36  # with its caption and note, a longer table may not fit on a page, and a float cannot break
WIDE_STUB = "The table is wider than the page. Shorten its labels, or give it fewer columns that name the rows."
_SMALLER = (r"\small", r"\footnotesize", r"\scriptsize")
_USUAL_EM, _LEAST_EM = 11.75, 8.5  # points, of Computer Modern in a 12-point manuscript and at its \scriptsize

# pdfLaTeX stops at Greek letters and mathematical signs in text, and labels in this field are full of them.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA") for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_MATHEMATICS = (
    {letter: "\\" + name.lower() for letter, name in _GREEK.items()}
    | {letter.upper(): "\\" + _GREEK[letter].title() for letter in "γδθλξπσυφψω"}
    | {"−": "-", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "√": r"\surd", "′": "'"}
    | {letter: f"_{digit}" for digit, letter in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {letter: f"^{digit}" for digit, letter in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
)
_ESCAPES = LATEX_ESCAPES | str.maketrans({letter: f"${code}$" for letter, code in _MATHEMATICS.items()} | {"—": "---"})
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=[!?`])(?=`)|(?<=')(?=')")


def escape(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return "{}".join(part.translate(_ESCAPES) for part in _LIGATURE.split(text))


def latex(layout: Layout, label: str = "") -> str:
    """A `table`, or a `longtable`, as wide as the text. `label` is the name by which `\\ref` finds it.

    Columns that do not fit in the smallest type go into further tables, which are headed "Table N (continued)".
    """
    parts = layout.parts(_fits)
    if not _fits(parts[0]):
        warnings.warn(WIDE_STUB, stacklevel=2)
    is_roomy = all(sum(part.widths(unbroken)) * _USUAL_EM <= PAGE_WIDTH for part in parts)
    breaking = unbroken if is_roomy else _between_words_or_parts
    width = max(sum(part.widths(breaking)) for part in parts)
    # Only LaTeX knows the manuscript's type and margins, so it chooses the size.
    size = "".join(rf"\ifdim {width:.1f}em>\linewidth{smaller}\fi" for smaller in _SMALLER)
    spacing = size + rf"\setlength{{\tabcolsep}}{{{GAP / 2:g}em}}"
    caption = rf"\caption{{{escape(layout.caption)}}}" + (rf"\label{{{label}}}" if label else "")
    note = rf"\raggedright\emph{{Note.}} {escape(layout.note)}"

    is_long = len(layout.stubs) > MAX_FLOAT_ROWS
    lines = [rf"% The preamble needs \usepackage{{booktabs{',longtable' * is_long}}}."]
    for place, part in enumerate(parts):
        if place and is_long:  # each longtable takes a number, even without a caption
            lines.append(r"\addtocounter{table}{-1}")
        if place:
            title = r"\tablename~\thetable\ (continued)" if layout.caption else "(Continued)"
        else:
            title = caption if layout.caption else ""
        own_note = note if layout.note and part is parts[-1] else ""
        lines += (_long if is_long else _floating)(part, breaking, spacing, title, own_note)
    return "\n".join(lines) + "\n"


def _fits(layout: Layout) -> bool:
    return sum(layout.widths(_between_words_or_parts)) * _LEAST_EM <= PAGE_WIDTH


def _columns(layout: Layout) -> str:
    stub = "".join("r" if is_numeric else "l" for is_numeric in layout.stub_is_numeric)
    return r"{@{\extracolsep{\fill}}" + stub + "c" * len(layout.headings) + "@{}}"


def _floating(layout: Layout, breaking: Breaking, spacing: str, title: str, note: str) -> list[str]:
    # A tabular* that is too narrow for its cells ends its rules before they do.
    environment, width = ("tabular*", r"{\linewidth}") if _fits(layout) else ("tabular", "")
    return [
        r"\begin{table}[htbp]",
        *([title, r"\par\smallskip"] if title else []),
        spacing,
        rf"\begin{{{environment}}}{width}" + _columns(layout),
        *(r"\toprule", *_head(layout, breaking), r"\midrule"),
        *_body(layout),
        r"\bottomrule",
        rf"\end{{{environment}}}",
        *([rf"\par\smallskip{{{note}\par}}"] if note else []),
        r"\end{table}",
    ]


def _long(layout: Layout, breaking: Breaking, spacing: str, title: str, note: str) -> list[str]:
    def across(text: str) -> str:
        count = len(layout.stub_headings) + len(layout.headings)
        return rf"\multicolumn{{{count}}}{{@{{}}l@{{}}}}{{{_overhanging(text)}}}"

    head = [r"\toprule", *_head(layout, breaking), r"\midrule"]
    return [
        r"\begingroup" + spacing + r"\setlength{\LTleft}{0pt}\setlength{\LTright}{0pt}",
        r"\begin{longtable}" + _columns(layout),
        *([(title if title.startswith(r"\caption") else across(title)) + r" \\"] if title else []),
        *(*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot", r"\bottomrule"),
        *([across(note) + r" \\"] if note else []),
        r"\endlastfoot",
        *_body(layout),
        r"\end{longtable}",
        r"\endgroup",
    ]


def _between_words_or_parts(text: str, columns: int) -> list[str]:
    """A name that has no label, such as `wald_itemwise`, may also break after an underscore."""
    return [line.replace("_ ", "_") for line in between_words(text.replace("_", "_ "), columns)]


def _overhanging(text: str) -> str:
    """A paragraph as wide as the page that takes no width, or its cell would stretch the last column."""
    return rf"\makebox[0pt][l]{{\parbox[t]{{\linewidth}}{{{text}}}}}"


def _head(layout: Layout, breaking: Breaking) -> Iterator[str]:
    def heading(text: str, columns: int = 1, align: str = "c") -> str:
        lines = breaking(text, columns)
        stacked = r" \\ ".join(map(escape, lines))
        return stacked if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}{align}@{{}}}}{stacked}\end{{tabular}}"

    *spanners, last = layout.heading_rows()
    stub = len(layout.stub_headings)
    for spans in spanners:
        yield _row(
            [""] * stub + [rf"\multicolumn{{{own.width}}}{{c}}{{{heading(own.text, own.width)}}}" for own in spans]
        )
        yield " ".join(
            rf"\cmidrule{{{stub + start + 1}-{stub + start + width}}}" for text, start, width in spans if text
        )
    aligned = zip(layout.stub_headings, layout.stub_is_numeric, strict=True)
    names = [heading(name, align="r" if is_numeric else "l") for name, is_numeric in aligned]
    yield _row(names + [heading(span.text) for span in last])


def _body(layout: Layout) -> Iterator[str]:
    padded = zip(*map(_padded, layout.columns()), strict=True)
    for (stub, _, starts_group), cells in zip(layout.rows(), padded, strict=True):
        if starts_group:
            yield r"\addlinespace"
        yield _row([*map(escape, stub), *cells])


def _row(cells: Sequence[str]) -> str:
    # After \cmidrule, a row that started with a parenthesis would be taken for the rule's option.
    return re.sub(r"^\(", "{}(", " & ".join(cells)) + r" \\"


def _padded(column: Sequence[Cell]) -> list[str]:
    """The cells, with phantoms that make all equally wide on each side of the decimal point."""

    def shape(text: str) -> Counter[str]:
        return Counter(re.sub(r"\d", "0", text))  # digits are equally wide

    def phantom(widest: Counter[str], text: str) -> str:
        lacking = "".join((widest - shape(text)).elements())
        return rf"\phantom{{{escape(lacking).replace(' ', '~')}}}" if lacking else ""

    def pad(cell: Cell) -> str:
        text = escape(str(cell))
        return text if cell == EMPTY else phantom(left, cell.left) + text + phantom(right, cell.right)

    values = [cell for cell in column if cell != EMPTY]
    left = reduce(or_, (shape(cell.left) for cell in values), shape(""))
    right = reduce(or_, (shape(cell.right) for cell in values), shape(""))
    return list(map(pad, column))
