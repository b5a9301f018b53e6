"""From the `--by` and `--where` that a user gives to columns and a selection of stored results."""

from collections.abc import Sequence
from typing import Any

from studyrunner.errors import UserError
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.sql.columns import Selection
from studyrunner.study.definition.columns import shown, suggest
from studyrunner.study.definition.measures import check_measure
from studyrunner.study.definition.schema import check_method
from studyrunner.study.definition.where import Where, listed, matches, select

By = str | Sequence[str] | None


def column_names(by: By) -> list[str]:
    """One name, several or none, as a list without repeats."""
    return list(dict.fromkeys([by] if isinstance(by, str) else () if by is None else by))


def grouping(study: StoredStudy, by: By) -> list[str]:
    """The columns to group by, apart from the method and the measure, which every summary is grouped by."""
    if by is None:
        own = study.definition.summary.by
        return list(study.definition.columns) if own is None else [name for name in own if name in study.groups]
    names = [name for name in column_names(by) if name not in ("method", "measure")]
    for name in names:
        _check_column(study, name)
    return names


def selection(study: StoredStudy, where: Where | None) -> Selection:
    """The results that `where` keeps. A column or a value that the study does not have is refused."""
    definition = study.as_shown
    asked = {name: listed(value) for name, value in (where or {}).items()}
    methods, measures = asked.pop("method", None), asked.pop("measure", None)
    for method in methods or ():
        check_method(method, definition)
    for measure in measures or ():
        check_measure(measure, definition.measures)
    for name in asked:
        _check_column(study, name)
    factors = {name: asked.pop(name) for name in definition.columns if name in asked}
    return Selection(
        [study.condition_ids[place] for place in select(definition.conditions, factors)] if factors else None,
        None if methods is None else [study.method_ids[method] for method in methods],
        {name: _stored_values(study.levels(name), name, values) for name, values in asked.items()},
        measures,
    )


def _check_column(study: StoredStudy, name: str) -> None:
    if name not in study.groups:
        table = study.definition.levels.get(name)
        cure = f"Its levels are tables: name one of {', '.join(table[0])}." if table else suggest(name, study.groups)
        raise UserError(f"The study {study.name} has no column {name!r} to group or choose by. {cure}")


def _stored_values(levels: list[Any], column: str, asked: list[Any]) -> list[Any]:
    def stored(value: Any) -> Any:
        as_text = shown(value, "text")
        for level in levels:
            if matches(level, value) or level == as_text:
                return level
        raise UserError(f"No result has {column} = {value}. {suggest(value, levels)}")

    return list(map(stored, asked))
