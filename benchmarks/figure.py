"""The page's figure: every ratio to a peer in R, as a dot on a logarithmic scale."""

from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.markdown import number

MET, MISSED = "#0072b2", "#d55e00"  # told apart with any colour vision; a miss is also hollow


def lines(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The rows on each line of the figure, from the top. A peer that is a number of fits is only an estimate."""
    found = dict(tuple(tables["usual"].groupby("work", sort=False)))
    found |= {f"{work}, other shapes": rows for work, rows in tables["shapes"].groupby("work", sort=False)}
    whole = {"features": "Other features", "studies": "A study's replication", "commands": "Commands, with start-up"}
    found |= {label: tables[name] for name, label in whole.items()}
    return {
        label.replace("`", ""): rows[rows.peer.str.fullmatch("GDINA|CDM|CDM or GDINA")] for label, rows in found.items()
    }


def draw(tables: dict[str, pd.DataFrame], path: Path) -> None:
    groups = lines(tables)
    figure = Figure(figsize=(8, 1.3 + 0.32 * len(groups)), layout="constrained")
    axes = figure.subplots()
    for place, rows in enumerate(groups.values()):
        met, missed = rows.ratio[rows.reached >= 1], rows.ratio[rows.reached < 1]
        targets = rows.target.unique() if rows.target.min() > 1 else []
        for values, label, style in (
            (met, "Meets its target", {"marker": "o", "color": MET, "alpha": 0.7}),
            (missed, "Misses it", {"marker": "o", "color": MISSED, "markerfacecolor": "none"}),
            (targets, "Target", {"marker": "|", "color": "black", "markersize": 14}),
        ):
            axes.plot(values, [place] * len(values), linestyle="", label=None if place else label, **style)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(groups) - 0.5, -0.5), xlabel="Times as fast as the faster of GDINA and CDM")
    axes.set_yticks(range(len(groups)), list(groups))
    axes.xaxis.set_major_formatter(lambda value, _: number(value))
    axes.tick_params(axis="y", length=0)
    axes.grid(color="0.9")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    with rc_context({"svg.hashsalt": "benchmarks"}):  # the same rows give the same file
        figure.savefig(path, metadata={"Date": None})
