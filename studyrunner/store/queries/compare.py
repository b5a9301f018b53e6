"""A study's summary beside its published values."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from studyrunner.errors import UserError
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.selecting import By, grouping, selection
from studyrunner.store.queries.summary import summary
from studyrunner.store.queries.table import Table
from studyrunner.study.definition.columns import COMPARISON
from studyrunner.study.definition.where import Where, matches, on_columns, passes, split_key

Levels = dict[str, list[Any]]  # by column


def compare(study: StoredStudy, by: By = None, where: Where | None = None, alpha: float = 0.05) -> Table:
    """By default a row for each published value that we have results for. Where `by` pools rows, they are averaged."""
    if not study.definition.published or not study.published:
        raise UserError(f"The study {study.name} has no published values. Add a [published] section to its file.")
    published_columns = [name for name in study.published[0] if name in study.groups.keys() - study.columns.extra]
    by = published_columns if by is None else grouping(study, by)
    selection(study, where)  # refuses a misspelt column or value
    levels = _allowed_levels(study, published_columns, [study.definition.published.where, where or {}])
    names = [*published_columns, "method", "measure"]
    matched = _published_values(study, {name: levels[name] for name in names})
    # Our side is kept to the levels that the table has, so that pooling compares like with like.
    levels |= {name: list(dict.fromkeys(key[name] for key, _ in matched)) for name in names}
    on_values = on_columns({**study.definition.published.where, **(where or {})}, study.columns.stored)
    ours = summary(study, by, levels | on_values if all(levels.values()) else {"measure": []}, alpha)

    shared = [name for name in names if name in ours.columns]
    published: dict[tuple[Any, ...], list[float]] = defaultdict(list)
    for key, value in matched:
        published[tuple(key[name] for name in shared)].append(value)
    rows = []
    for record in ours.records():
        if values := published.get(tuple(record[name] for name in shared)):
            mean = fmean(values)
            rows.append((*record.values(), mean, None if record["value"] is None else record["value"] - mean))
    return Table([*ours.columns, *COMPARISON], rows, ours.notes)


def _allowed_levels(study: StoredStudy, columns: list[str], wheres: list[Where]) -> Levels:
    """Our levels that every `where` allows: of these columns, of those that it names, and of method and measure."""
    named = [name for where in wheres for name, _ in map(split_key, where) if name not in study.columns.stored]
    levels = {name: study.levels(name) for name in (*columns, *named) if name in study.groups}
    levels["method"] = study.definition.methods
    levels["measure"] = list(dict.fromkeys(row["measure"] for row in study.published))
    for where in wheres:
        for key, asked in where.items():
            if (name := split_key(key)[0]) not in study.columns.stored:
                levels[name] = [level for level in levels.get(name, ()) if passes(level, key, asked)]
    return levels


def _published_values(study: StoredStudy, levels: Levels) -> list[tuple[dict[str, Any], float]]:
    """The published values whose text names one of our levels in every column, each with those levels."""
    matched = []
    for row in study.published:
        key = {name: next((level for level in own if matches(level, row[name])), None) for name, own in levels.items()}
        if None not in key.values():
            matched.append((key, row["value"]))
    return matched
