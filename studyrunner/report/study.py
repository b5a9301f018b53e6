"""The report of a simulation study. It reads the database, and runs none of the study's code."""

import json
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from studyrunner.errors import UserError
from studyrunner.phrases import counted, joined
from studyrunner.report.curves import Curves
from studyrunner.report.figures import default_figures
from studyrunner.report.labels import Labels, format_level
from studyrunner.report.measures import Record, Summaries, interval, measure_grid, replications
from studyrunner.report.page import Block, Code, Facts, Findings, Folded, Heading, Notes, Page, grid
from studyrunner.store.queries import history
from studyrunner.store.queries.compare import compare
from studyrunner.store.queries.progress import Progress
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.selecting import By, grouping
from studyrunner.store.queries.summary import summary
from studyrunner.study.definition.columns import MEASURES
from studyrunner.study.definition.schema import Function

MAX_UNFOLDED_ROWS = 24  # a longer table is folded away
MAX_CAUSES = 50
MAX_FILE_SIZE = 100_000  # bytes of a study's file that are shown


def page(study: StoredStudy, by: By = None, alpha: float = 0.05) -> Page:
    summaries, progress = Summaries(study, alpha), study.progress()
    sections = {
        "Design": _design(study),
        "Progress and failures": _progress(study, progress),
        "Figures": list(_figures(summaries)),
        "Results": _results(summaries, grouping(study, by)),
        "Beside the published values": _published(summaries),
        "Reproducing it": _reproduction(study, progress),
    }
    return Page(study.name, study.definition.description or "A simulation study", _verdict(progress), sections)


def _verdict(progress: Progress) -> str:
    size = f"{counted(progress.conditions, 'condition')} with {counted(progress.replications, 'replication')}"
    failed = f"{progress.failed:,} of {progress.done:,} units failed." if progress.failed else "Nothing failed."
    if not progress.done:
        return f"Not yet run: {size} planned."
    if progress.done < progress.total:
        return f"Not finished: {progress.done:,} of {progress.total:,} units are done, in {size} planned. {failed}"
    return f"Finished: {size}. {failed}"


def _design(study: StoredStudy) -> list[Block]:
    definition = study.as_shown
    factors, tables = [], []
    for name, levels in definition.levels.items():
        keys = list(levels[0])
        if keys == [name]:
            factors.append((name, ", ".join(format_level(level[name]) for level in levels)))
        else:
            factors.append((name, f"{len(levels)} levels of {joined(keys)}"))
            table = {key: [format_level(level[key]) for level in levels] for key in keys}
            tables.append(Folded(f"The levels of {name}", [grid(table)]))
    functions = [("data", _call(definition.generate))]
    for name, analysis in definition.analyses.items():
        functions.append((name, _call(analysis) + (f", giving {joined(analysis.methods)}" if analysis.methods else "")))
    blocks: list[Block] = [Heading("Factors, fully crossed"), Findings(factors), *tables] if factors else []
    if definition.settings:
        values = {
            name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)
            for name, v in definition.settings.items()
        }
        blocks += [Heading("The same in every condition"), Facts(values)]
    return [*blocks, Heading("Functions"), Findings(functions)]


def _call(function: Function) -> str:
    return function.call + (f" with {Labels().conditions(function.model_extra)}" if function.model_extra else "")


def _progress(study: StoredStudy, progress: Progress) -> list[Block]:
    counts = {"Units done": f"{progress.done:,} of {progress.total:,}", "Failed": f"{progress.failed:,}"}
    blocks: list[Block] = [
        Facts({"State": progress.state, **counts, "With a warning": f"{progress.warned:,}"}),
        "A unit is one analysis of one replication. One that fails is counted, and never drawn again.",
    ]
    for title, table in (("Failures", history.failures(study)), ("Warnings", history.warnings(study))):
        causes = [
            (
                row["analysis"],
                f"{counted(row['units'], 'unit')} with {row['category']}, first in condition {row['condition_id']}, "
                f"replication {row['replication']}: {row['message']}",
            )
            for row in table.records()
        ]
        if causes:
            blocks += [Heading(f"{title}, by cause"), Findings(causes[:MAX_CAUSES])]
        if len(causes) > MAX_CAUSES:
            blocks.append(f"{counted(len(causes) - MAX_CAUSES, 'rarer cause')} not shown.")
    return blocks


def _figures(summaries: Summaries) -> Iterator[Block]:
    for number, figure in enumerate(summaries.study.definition.figures or default_figures(summaries), 1):
        yield Heading(f"Figure {number}. {figure.title}")
        try:
            yield Curves.of(summaries, figure).for_page()
        except UserError as error:  # the rest of the report is still worth having
            yield f"It cannot be drawn. {error}"


def _by_measure(summaries: Summaries, found: list[Record], by: list[str]) -> Iterator[Block]:
    for measure in (*MEASURES, "failed"):
        if own := [record for record in found if record["measure"] == measure]:
            table = measure_grid(own, by, summaries.levels("method", own), summaries.labels)
            blocks: list[Block] = [table, f"A value rests on {replications(own)}."]
            if len(table.rows) > MAX_UNFOLDED_ROWS:
                yield Folded(f"{summaries.labels.measure(measure)}: {len(table.rows) + table.left_out:,} rows", blocks)
            else:
                yield from (Heading(summaries.labels.measure(measure)), *blocks)


def _results(summaries: Summaries, by: list[str]) -> list[Block]:
    found = summary(summaries.study, by, None, summaries.alpha).records()
    if not found:
        return []
    pooled = summaries.pooled(by, {})
    lead = f"Under each value is its 95% Monte Carlo interval. A test rejects at p < {summaries.alpha:g}."
    return [lead + (f" Rows are pooled over {joined(pooled)}." if pooled else ""), *_by_measure(summaries, found, by)]


def _published(summaries: Summaries) -> list[Block]:
    study, published = summaries.study, summaries.study.definition.published
    if not published or not study.published:
        return []
    table = compare(study, None, None, summaries.alpha)
    found = [record for record in table.records() if record["difference"] is not None]
    if not found:
        return ["There are no results yet for the conditions that were published."]
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in found:
        groups.setdefault((summaries.labels.measure(record["measure"]), record["method"]), []).append(record)
    overview = [(*names, *_agreement(own)) for names, own in sorted(groups.items(), key=lambda pair: pair[0][0])]
    renamed = [f"{ours} for their {theirs}" for theirs, ours in published.methods.items() if theirs != ours]
    facts = [
        f"Source: {published.source}" if published.source else "",
        f"Our conditions: {summaries.labels.conditions(published.where)}." if published.where else "",
        f"Our methods: {joined(renamed)}." if renamed else "",
        "Our intervals leave out the Monte Carlo error of the published values.",
    ]
    names = ["Measure", "Method", "Values", "Our mean", "Their mean", "Mean absolute difference", "Inside our interval"]
    by = table.columns[: table.columns.index("method")]
    agreement = grid(dict(zip(names, zip(*overview, strict=True), strict=True)))
    return [Notes([fact for fact in facts if fact]), agreement, *_by_measure(summaries, found, by)]


def _agreement(own: list[Record]) -> tuple[Any, ...]:
    means = (round(fmean(record[name] for record in own), 3) for name in ("value", "published"))
    inside = sum(low <= record["published"] <= high for record in own for low, high in [interval(record)])
    return len(own), *means, round(fmean(abs(record["difference"]) for record in own), 3), inside


def _reproduction(study: StoredStudy, progress: Progress) -> list[Block]:
    runs = history.runs(study)
    past = [
        (
            f"Run {run.id}",
            f"{counted(run.units, 'unit')} from {run.started} to {run.updated}, {run.state}. "
            + ", ".join(f"{name} {version}" for name, version in run.versions.items()),
        )
        for run in runs
    ]
    request = runs[-1].request if runs else {}
    options = (
        f" --replications {progress.replications}" if progress.replications != study.definition.replications else ""
    )
    for name in ("target_mcse", "max_replications"):
        options += f" --{name.replace('_', '-')} {request[name]}" if request.get(name) else ""
    files: list[Block] = [Folded(f"{study.name}.toml", [Code(study.source)])]
    for name, content in study.files().items():
        if name.endswith(".py") and len(content) <= MAX_FILE_SIZE:
            files.append(Folded(name, [Code(content.decode(errors="replace"))]))
        elif not name.endswith(".toml"):
            files.append(f"{name} ({len(content):,} bytes) is stored in the database, and not shown here.")
    if published := study.definition.published:
        files.append(f"The study file also names {published.file}. Without that file, remove the section [published].")
    if runs:
        files += [Heading("Runs and versions"), Findings(past)]
    return [
        f"Every random draw follows from the seed {study.definition.seed}, the condition and the number of the "
        "replication. Put the files below in a folder, install the same versions, and run:",
        Code(f"studyrunner run {study.name}.toml{options}"),
        *files,
    ]
