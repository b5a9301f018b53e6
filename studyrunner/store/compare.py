"""A study's summary beside its published values."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from studyrunner.errors import UserError
from studyrunner.store.progress import Table
from studyrunner.study.columns import COMPARISON
from studyrunner.study.where import Where, listed, matches

if TYPE_CHECKING:
    from studyrunner.store.reading import StoredStudy


def compare(study: "StoredStudy", by: str | Sequence[str] | None, where: Where, alpha: float) -> Table:
    """By default a row for each published value that we have results for. Where `by` pools rows, they are averaged."""
    if not study.definition.published or not study.published:
        raise UserError(f"The study {study.name} has no published values. Add a [published] section to its file.")
    theirs = [column for column in study.published[0] if column in study.groups]
    grouping = theirs if by is None else study.grouping(by)
    study.selection(where)  # refuses a misspelt column or value
    own = study.definition.published.where
    levels = {name: study.levels(name) for name in (*theirs, *own, *where) if name in study.groups}
    levels |= {"method": study.definition.methods, "measure": list({row["measure"]: 0 for row in study.published})}
    for name, asked in (*own.items(), *where.items()):
        levels[name] = [v for v in levels.get(name, ()) if any(matches(v, value) for value in listed(asked))]

    names = [*theirs, "method", "measure"]
    cells = []
    for row in study.published:
        cell = {name: next((v for v in levels[name] if matches(v, row[name])), None) for name in names}
        if None not in cell.values():
            cells.append((cell, row["value"]))
    # Our side is kept to the levels that the table has, so that pooling compares like with like.
    levels |= {name: list({cell[name]: 0 for cell, _ in cells}) for name in names}
    if not all(levels.values()):
        return Table([*study.summary(grouping, {"measure": []}, alpha).columns, *COMPARISON], [])
    ours = study.summary(grouping, levels, alpha)

    shared = [name for name in names if name in ours.columns]
    published: dict[tuple[Any, ...], list[float]] = defaultdict(list)
    for cell, value in cells:
        published[tuple(cell[name] for name in shared)].append(value)
    rows = []
    for ours_row in ours.rows:
        record: dict[str, Any] = dict(zip(ours.columns, ours_row, strict=True))
        if values := published.get(tuple(record[name] for name in shared)):
            mean = fmean(values)
            rows.append((*ours_row, mean, None if record["value"] is None else record["value"] - mean))
    return Table([*ours.columns, *COMPARISON], rows)
