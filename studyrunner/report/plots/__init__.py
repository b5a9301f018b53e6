"""The kinds of figure of a study. Each is a `Plot`, which draws one panel; `panels` lays the panels out."""

from collections.abc import Callable

from studyrunner.report.measures import Summaries
from studyrunner.report.plots.heat import Heat
from studyrunner.report.plots.line import Lines
from studyrunner.report.plots.lollipop import Lollipop
from studyrunner.report.plots.nested_loop import NestedLoop
from studyrunner.report.plots.panels import Plot
from studyrunner.report.plots.zip import Zip
from studyrunner.study.definition.schema import Figure

KINDS: dict[str, Callable[[Summaries, Figure], Plot]] = {
    "line": Lines,
    "nested-loop": NestedLoop,
    "zip": Zip,
    "lollipop": Lollipop,
    "heat": Heat,
}


def plot_of(summaries: Summaries, figure: Figure) -> Plot:
    """Read what a figure shows. One that cannot be drawn is refused here."""
    return KINDS[figure.kind](summaries, figure)
