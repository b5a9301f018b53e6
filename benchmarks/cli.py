"""Measure tables, by default all, and save their rows. The name `page` writes docs/benchmarks.md from those saved."""

import argparse
import sys
import time

import pandas as pd

from benchmarks import page, r, rows
from benchmarks.data import SHARED
from benchmarks.markdown import gaps, plain
from benchmarks.tables import TABLES


def measure(table: str, settings: rows.Settings, only: str) -> pd.DataFrame:
    """Each row is saved as it comes. With `only`, the table's other saved rows stay."""
    earlier = rows.saved(table).to_dict("records") if only else []
    measured, start = [], time.perf_counter()
    for benchmark in TABLES[table](settings):
        if only in f"{benchmark.work} {benchmark.data}":
            row = benchmark.run() | {"seed": settings.seed, "short": settings.short}
            measured.append(row | {"versions": "; ".join(f"{name} {its}" for name, its in r.versions.items())})
            rows.save(table, earlier + measured)
            outcome = row["error"] or f"{row['ours']:.3g} {row['unit']} {row['note']}"
            print(f"{table}: {benchmark.work} {benchmark.data}: {outcome}", file=sys.stderr)
    print(f"{table} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
    return pd.DataFrame(measured)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = [*TABLES, "page"]
    parser.add_argument("names", nargs="*", metavar="NAME", default=names, help=", ".join(names))
    parser.add_argument("--seed", type=int, default=1, help="draws the data sets, and the shapes of `shapes`")
    parser.add_argument("--short", action="store_true", help="try the benchmarks on fewer and smaller jobs")
    parser.add_argument("--only", default="", metavar="TEXT", help="measure only the rows whose work or data has this")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"There is no table {unknown[0]}. Choose from {', '.join(names)}.")
    tables = [name for name in options.names if name != "page"]
    if tables and not SHARED.exists():
        parser.error("The benchmarks read ../shared/data, which is absent.")
    if tables and not any(map(r.rscript_with, r.PACKAGES)):
        parser.error("The benchmarks need R with GDINA or CDM. Put Rscript on the PATH, or name it in RSCRIPT.")

    found = [measure(table, rows.Settings(options.seed, options.short), options.only) for table in tables]
    if found := [table for table in found if len(table)]:
        measured = rows.with_ratios(pd.concat(found, ignore_index=True))
        print("The worst gaps come first.\n", plain(gaps(measured)), sep="\n")
    if "page" in options.names:
        page.write()
    if found and measured.error.any():
        sys.exit("Some rows failed.")
