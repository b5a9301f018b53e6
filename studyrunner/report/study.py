"""The report of a simulation study. It reads the database, and runs none of the study's code."""

import json
from collections.abc import Iterator
from math import isfinite, nan
from statistics import fmean
from typing import Any

from studyrunner.errors import UserError
from studyrunner.phrases import counted, joined
from studyrunner.report.figures import default_figures
from studyrunner.report.labels import Labels, format_level
from studyrunner.report.measures import Record, Summaries, interval, measure_grid, replications
from studyrunner.report.page import Bar, Block, Code, Facts, Findings, Folded, Grid, Heading, Notes, Page, grid
from studyrunner.report.plots import plot_of
from studyrunner.report.ranking import Ranking, rank
from studyrunner.store.queries import history
from studyrunner.store.queries.compare import compare
from studyrunner.store.queries.progress import Progress
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.selecting import By, grouping
from studyrunner.store.queries.summary import summary
from studyrunner.study.definition.columns import shown
from studyrunner.study.definition.schema import Definition, Function

MAX_UNFOLDED_ROWS = 24  # a longer table is folded away
MAX_CAUSES = 50
MAX_TERMS = 8  # factors and pairs that are ranked for a measure
MAX_FILE_SIZE = 100_000  # bytes of a study's file that are shown


def page(study: StoredStudy, by: By = None, alpha: float = 0.05) -> Page:
    summaries, progress = Summaries(study, alpha), study.progress()
    sections = {
        "Design": _design(study, summaries.labels),
        "Progress and failures": _progress(study, progress),
        "Figures": list(_figures(summaries)),
        "What matters most": _rankings(summaries),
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


def _design(study: StoredStudy, labels: Labels) -> list[Block]:
    definition = study.as_shown
    factors, tables = [], []
    for name, levels in definition.levels.items():
        keys = list(levels[0])
        if keys == [name]:
            texts = (_with_label(format_level(level[name]), labels.given(name, level[name])) for level in levels)
            factors.append((_with_label(name, labels.texts.get(name)), ", ".join(texts)))
        else:
            factors.append((_with_label(name, labels.texts.get(name)), f"{len(levels)} levels of {joined(keys)}"))
            table = {key: [format_level(level[key]) for level in levels] for key in keys}
            tables.append(Folded(f"The levels of {name}", [grid(table)]))
    functions = [("data", _call(definition, definition.generate))]
    for name, analysis in definition.analyses.items():
        methods = [_with_label(method, labels.given("method", method)) for method in definition.methods_of[name]]
        functions.append(
            (name, _call(definition, analysis) + ("" if methods == [name] else f", giving {joined(methods)}"))
        )
    left_out = len(definition.crossed) - len(definition.conditions)
    heading = f"Factors, crossed but for {counted(left_out, 'condition')}" if left_out else "Factors, fully crossed"
    blocks: list[Block] = [Heading(heading), Findings(factors), *tables] if factors else []
    if settings := {name: value for name, value in definition.settings.items() if name not in definition.columns}:
        values = {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in settings.items()}
        blocks += [Heading("The same in every condition"), Facts(values)]
    return [*blocks, Heading("Functions"), Findings(functions)]


def _with_label(name: str, label: str | None) -> str:
    """The design keeps the study's own names, which commands take."""
    return f"{name} ({label})" if label else name


def _call(definition: Definition, function: Function) -> str:
    options = definition.options_of(function).items()
    given = ", ".join(f"{name} = {format_level(value)}" for name, value in options if name != "methods")
    conditions = Labels().conditions(definition.where_of(function))
    return function.call + (given and f" with {given}") + (conditions and f", only where {conditions}")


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
            yield plot_of(summaries, figure).for_page()
        except UserError as error:  # the rest of the report is still worth having
            yield f"It cannot be drawn. {error}"


def _rankings(summaries: Summaries) -> list[Block]:
    definition, by = summaries.study.definition, summaries.identifying([], {})
    found = summary(summaries.study, by, None, summaries.alpha).records()
    # A factor whose levels are tables is one factor, whose level is that of all its columns together.
    conditions = {
        tuple(shown(condition[name], definition.columns[name]) for name in by): condition
        for condition in summaries.study.as_shown.conditions
    }
    blocks: list[Block] = []
    for measure in summaries.measures:
        own = [
            row for row in found if row["measure"] == measure and row["value"] is not None and isfinite(row["value"])
        ]
        cells = [conditions[tuple(row[name] for name in by)] for row in own]
        factors = {
            name: [str([cell[column] for column in levels[0]]) for cell in cells]
            for name, levels in definition.levels.items()
        }
        errors = [nan if row["mcse"] is None else row["mcse"] for row in own]
        if ranking := rank([row["value"] for row in own], errors, factors | {"method": [row["method"] for row in own]}):
            blocks += [Heading(summaries.labels.measure(measure)), *_ranking(ranking, summaries.labels)]
    lead = (
        "A measure has one value for each condition and method. Each factor, the method, and each pair is ranked "
        "by the share of those values' variance that it explains: η², from Type II sums of squares. Where the design "
        "has gaps, each gets only what no other explains, and the shares need not add up to 100%."
    )
    return [lead, *blocks] if blocks else []


def _ranking(ranking: Ranking, labels: Labels) -> list[Block]:
    def named(term: tuple[str, ...]) -> str:
        return " × ".join(map(labels.column, term))

    shares = [(named(term), share) for term, share in ranking.shares.items()]
    if len(rest := shares[MAX_TERMS:]) > 1:
        shares[MAX_TERMS:] = [(f"{len(rest)} others together", sum(share for _, share in rest))]
    if ranking.remainder > 1e-9:
        shares.append(("Interactions of three or more" if ranking.has_pairs else "All interactions", ranking.remainder))
    noise = (
        f"Monte Carlo noise alone would give about {ranking.noise:.1%} of the variance, and is part of these shares."
    )
    if ranking.noise > 0.5:
        noise = "Monte Carlo noise could give most or all of this variance, so the order says little. Add replications."
    sentences = [
        noise if isfinite(ranking.noise) else "There are too few replications to tell how much is Monte Carlo noise.",
        f"The design cannot separate {joined(map(named, ranking.confounded))} from the rest."
        if ranking.confounded
        else "",
    ]
    rows: list[list[str | Bar]] = [[name, Bar(share, f"{share:.1%}")] for name, share in shares]
    return [Grid(["Source", "η²"], rows, [False, False]), " ".join(filter(None, sentences))]


def _by_measure(summaries: Summaries, found: list[Record], by: list[str]) -> Iterator[Block]:
    for measure in (*summaries.study.measures, "failed"):
        if own := [record for record in found if record["measure"] == measure]:
            table = measure_grid(
                own,
                by,
                [method for (method,) in summaries.in_order(["method"], own)],
                summaries.labels,
                summaries.shares,
            )
            blocks: list[Block] = [table, f"A value rests on {replications(own)}."]
            if len(table.rows) > MAX_UNFOLDED_ROWS:
                yield Folded(f"{summaries.labels.measure(measure)}: {len(table.rows) + table.left_out:,} rows", blocks)
            else:
                yield from (Heading(summaries.labels.measure(measure)), *blocks)


def _results(summaries: Summaries, by: list[str]) -> list[Block]:
    table = summary(summaries.study, by, None, summaries.alpha)
    found, notes = table.records(), [Notes(table.notes)] if table.notes else []
    if not found:
        return [*notes]
    pooled = summaries.pooled(by, {})
    lead = f"Under each value is its 95% Monte Carlo interval. A test rejects at p < {summaries.alpha:g}."
    return [
        lead + (f" Rows are pooled over {joined(map(summaries.labels.column, pooled))}." if pooled else ""),
        *notes,
        *_by_measure(summaries, found, by),
    ]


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
        groups.setdefault(
            (summaries.labels.measure(record["measure"]), summaries.labels.method(record["method"])), []
        ).append(record)
    overview = [
        (*names, *_agreement(own, summaries.shares))
        for names, own in sorted(groups.items(), key=lambda pair: pair[0][0])
    ]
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


def _agreement(own: list[Record], shares: set[str]) -> tuple[Any, ...]:
    means = (round(fmean(record[name] for record in own), 3) for name in ("value", "published"))
    inside = sum(low <= record["published"] <= high for record in own for low, high in [interval(record, shares)])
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
