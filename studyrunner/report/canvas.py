"""The look that all figures share. Series differ in their markers, so that colour is never needed."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from studyrunner.report.page import Image
from studyrunner.tables.write import replacing

INK, GREY = "#1b1f24", "#7b838d"
COLOURS = ("#0072b2", "#d55e00", "#1b1f24", "#009e73", "#b5568c", "#c98a00", "#3f9fd6")  # after Okabe and Ito
MARKERS = "os^DvPX*<>hp"
HOLLOW: dict[str, Any] = {"linestyle": "--", "markerfacecolor": "white"}
NOMINAL: dict[str, Any] = {"color": INK, "linestyle": ":", "linewidth": 0.9, "zorder": 1}  # what a measure should be
PATTERNS = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2, 1)), (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)))
PANEL = (3.5, 2.5)  # inches: at a phone's width, its text is the size of the page's small print
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # or $x$ in a name would be typeset
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e8eb",
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "studyrunner",
}
PRINT: dict[Any, Any] = {"font.size": 8, "axes.titlesize": 8, "lines.linewidth": 1.1, "lines.markersize": 4}


@contextmanager
def styled(*, for_print: bool = False) -> Iterator[None]:
    """Our style on matplotlib's defaults, whatever the user's own settings are."""
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(STYLE | PRINT if for_print else STYLE)
        yield


class Canvas(Figure):
    """A figure that a notebook shows even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        with styled(for_print=True):
            self.savefig(content := io.BytesIO(), format="png", dpi=150)
        return content.getvalue()


def save(figure: Figure, path: Path) -> None:
    """Write a PNG, SVG or PDF file. Matplotlib's warning for each letter that its font lacks becomes one of ours."""
    with (
        styled(for_print=True),
        warnings.catch_warnings(record=True, action="always") as caught,
        replacing(path) as draft,
    ):
        figure.savefig(draft, dpi=300)
    if path.suffix.lower() != ".svg" and any("Glyph" in str(warning.message) for warning in caught):
        warnings.warn("The font lacks some letters of these names. Write SVG, which keeps them.", stacklevel=3)


def series(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def patterned(number: int) -> dict[str, Any]:
    """A series that also has dashes of its own, and every other one a hollow marker, to be followed in a grey print."""
    return series(number) | {
        "linestyle": PATTERNS[number % len(PATTERNS)],
        "fillstyle": "none" if number % 2 else "full",
    }


def image(
    draw: Callable[[Axes], object],
    description: str,
    caption: str = "",
    size: tuple[float, float] = PANEL,
    box: tuple[float, float, float, float] | None = None,
) -> Image:
    """One panel as SVG. Its text stays text, so the browser supplies any letters that matplotlib's font lacks.

    `box` places the axes, as shares of the size. Without it they fill what the labels leave, which takes longer.
    """
    content = io.BytesIO()
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size)
        draw(figure.subplots() if box is None else figure.add_axes(box))
        if box is None:
            figure.tight_layout(pad=0.4)
            figure.set_layout_engine(None)  # or saving would lay it out again
        figure.savefig(content, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Image.of(content.getvalue(), description, caption)


def key(label: str, **line: Any) -> Image:
    """An entry of a legend, which the page lays out so that it wraps."""

    def draw(axes: Axes) -> None:
        axes.plot([0, 1, 2], [0, 0, 0], markevery=[1], clip_on=False, **line)
        axes.set_axis_off()

    return image(draw, label, size=(0.45, 0.18), box=(0, 0, 1, 1))


def clipped(name: str, most: int = 22) -> str:
    """A name for an axis, where a long one would squeeze the plot."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= most else f"{name[: most - 7]}…{name[-6:]}"
