"""A paper's table in HTML. Its styles are inline, so that it looks the same in a notebook and when it is pasted."""

from html import escape

from studyrunner.tables.paper.layout import Cell, Layout

_RULE = "1px solid"
_CELL = "padding:.15em .5em;background:none;font-weight:normal;"
_TABLE = f"border-collapse:separate;border-spacing:0;border-top:{_RULE};font-variant-numeric:tabular-nums"


def table(layout: Layout) -> str:
    """A `table` element, with its caption and its note."""
    rows, sides = layout.heading_rows(), layout.sides()
    aligns = [f"text-align:{'right' if is_numeric else 'left'};" for is_numeric in layout.stub_is_numeric]
    under = f"{_CELL}vertical-align:bottom;border-bottom:{_RULE};"
    lines = [f'<table style="{_TABLE}">']
    if layout.caption:
        style = "caption-side:top;text-align:left;font-style:italic;padding-bottom:.5em"
        lines.append(f'<caption style="{style}">{escape(layout.caption)}</caption>')
    stub = "".join(
        f'<th scope="col" rowspan="{len(rows)}" style="{under}{align}">{escape(name)}</th>'
        for name, align in zip(layout.stub_headings, aligns, strict=True)
    )
    lines.append("<thead>")
    for spans in rows[:-1]:
        # The rule is the inner block's, so that those of neighbouring headings do not meet.
        cells = (
            f'<th scope="col" colspan="{width}" style="{_CELL}text-align:center">'
            f'<div style="border-bottom:{_RULE}">{escape(text)}</div></th>'
            for text, _, width in spans
        )
        lines.append(f"<tr>{stub}{''.join(cells)}</tr>")
        stub = ""
    last = "".join(f'<th scope="col" style="{under}text-align:center">{escape(span.text)}</th>' for span in rows[-1])
    lines += [f"<tr>{stub}{last}</tr>", "</thead>", "<tbody>"]
    for names, values, starts_group in layout.rows():
        style = _CELL + ("padding-top:.7em;" if starts_group else "")
        row = [
            f'<th scope="row" style="{style}{align}">{escape(name)}</th>'
            for name, align in zip(names, aligns, strict=True)
        ]
        row += [
            f'<td style="{style}text-align:center;white-space:nowrap">{_aligned(cell, *side)}</td>'
            for cell, side in zip(values, sides, strict=True)
        ]
        lines.append(f"<tr>{''.join(row)}</tr>")
    # With no width of its own, the note wraps to the table's.
    note = f'<div style="width:0;min-width:100%"><i>Note.</i> {escape(layout.note)}</div>' if layout.note else ""
    foot = f'<td colspan="{len(aligns) + len(sides)}" style="{_CELL}text-align:left;border-top:{_RULE}">{note}</td>'
    return "\n".join([*lines, "</tbody>", f"<tfoot><tr>{foot}</tr></tfoot>", "</table>"])


def _aligned(cell: Cell, left: float, right: float) -> str:
    """Two boxes that meet at the decimal point. A digit is half an em in `Layout.sides`, and one `ch` in any font."""
    return "".join(
        f'<span style="display:inline-block;width:{2 * width:.2f}ch;text-align:{align}">{escape(text)}</span>'
        for text, width, align in ((cell.left, left, "right"), (cell.right, right, "left"))
    )


def page(layout: Layout) -> str:
    """A whole page, with no script and nothing to fetch."""
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(layout.caption or "Table")}</title>
</head>
<body style="font-family:'Times New Roman',Times,serif">
{table(layout)}
</body>
</html>
"""
