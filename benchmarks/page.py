"""Write the measured parts of docs/benchmarks.md, each between `<!-- NAME -->` and `<!-- end -->`, from saved rows."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd
import psutil

from benchmarks import figure, markdown
from benchmarks.markdown import bold_if, number
from benchmarks.rows import saved, with_ratios
from benchmarks.tables import TABLES
from benchmarks.tables.python import MEAN_TARGET
from benchmarks.timing import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"
FIGURE = PAGE.with_suffix(".svg")
PART = re.compile(r"^<!-- (\w+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
WORST = 8  # the misses that are listed


def headline(tables: dict[str, pd.DataFrame]) -> str:
    raced = tables["usual"].dropna(subset="ratio")
    text = (
        f"Over {len(raced)} usual calls, studyrunner is **{number(geometric_mean(raced.ratio))} times** as fast as the "
        f"faster peer, as a geometric mean. The target is {MEAN_TARGET}."
    )
    if raced.gdina.notna().all():
        text += f" Beside GDINA alone it is {number(geometric_mean(raced.gdina / raced.ours))} times."
    if any(rows.short.any() for rows in tables.values()):
        text += " The figures on this page come from a short trial run, and are only a rough guide."
    return f"{text}\n\n![Each measured ratio to the faster peer, beside its target]({FIGURE.name})"


def by_call(rows: pd.DataFrame) -> str:
    """A column for each call, with its target in the heading."""
    targets = rows.groupby("work").target.min()
    return markdown.grid(
        rows.assign(work=[f"{work} (target {number(targets[work])})" for work in rows.work]), "data", "work"
    )


def growth_factor(row: Any) -> str:
    """The peer is the smaller job times a number, with which its name begins."""
    if row.error:
        return "failed"
    factor = int(row.peer.split()[0]) / row.ratio
    return f"{bold_if(row.reached < 1, number(factor))} ({markdown.amount(row.ours, row.unit)})"


def misses(tables: dict[str, pd.DataFrame]) -> str:
    rows = pd.concat(tables.values(), ignore_index=True)
    is_missed = (rows.reached < 1) | (rows.error != "") | (rows.loglik < -markdown.LOGLIK_TOLERANCE)
    judged = rows.reached.notna() | is_missed
    text = f"Of the {judged.sum()} rows that have a target, {is_missed.sum()} miss it."
    if not is_missed.any():
        return text
    worst = markdown.gaps(rows[is_missed]).head(WORST).assign(note="")
    return f"{text} These are the furthest from theirs.\n\n{markdown.plain(worst)}"


def machine(tables: dict[str, pd.DataFrame]) -> str:
    rows = pd.concat(tables.values())
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = sorted({peer for line in rows.versions if line for peer in line.split("; ")})
    ours = [f"Python {platform.python_version()}", f"NumPy {version('numpy')}", f"Numba {version('numba')}"]
    cores = f"{len(os.sched_getaffinity(0))} cores ({processor[1] if processor else platform.machine()})"
    return (
        f"The machine has {cores} and "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, under {platform.freedesktop_os_release()['PRETTY_NAME']}. "
        f"The versions are {', '.join(ours + peers)}. The seed is {' or '.join(map(str, rows.seed.unique()))}."
    )


LAYOUTS = {
    "usual": by_call,
    "shapes": by_call,
    "studies": by_call,
    "commands": lambda rows: markdown.grid(rows, "work", "data"),
    "scaling": lambda rows: markdown.grid(rows, "work", "data", growth_factor),
}


def write() -> None:
    """The part of a table that has no saved rows stays as it is, and so do those that sum up all tables."""
    tables = {name: with_ratios(rows) for name in TABLES if len(rows := saved(name))}
    parts = {name: LAYOUTS.get(name, markdown.plain)(rows) for name, rows in tables.items()}
    if absent := [name for name in TABLES if name not in tables]:
        print(f"The figure, the headline and the misses stay as they are until these have run: {', '.join(absent)}.")
    else:
        figure.draw(tables, FIGURE)
        parts |= {"headline": headline(tables), "misses": misses(tables), "machine": machine(tables)}

    def filled(part: re.Match[str]) -> str:
        return f"<!-- {part[1]} -->\n\n{parts[part[1]]}\n\n<!-- end -->" if part[1] in parts else part[0]

    PAGE.write_text(PART.sub(filled, PAGE.read_text(encoding="utf-8")), encoding="utf-8")
