"""Telling the level "1" from the level 1. A factor with both is a column of text, so the former is shown in quotes."""

from typing import Any

from sqlalchemy import Connection

from studyrunner.store import schema
from studyrunner.study.definition.where import matches

Factors = dict[str, list[Any]]  # as in a study file: a level is a value, or a table of them


def _levels(factors: Factors) -> dict[str, list[Any]]:
    """By factor column."""
    columns: dict[str, list[Any]] = {}
    for name, levels in factors.items():
        for level in levels:
            for column, value in (level if isinstance(level, dict) else {name: level}).items():
                columns.setdefault(column, []).append(value)
    return columns


def _needing_quotes(factors: Factors) -> dict[str, set[str]]:
    """By factor column, the levels of text that could be taken for another level. Most studies have none."""
    found = {}
    for column, values in _levels(factors).items():
        texts = {value for value in values if isinstance(value, str)}
        others = [value for value in values if not isinstance(value, str)]
        if alike := {text for text in texts if any(matches(other, text) for other in others)}:
            # Text with quotes of its own could otherwise be taken for one of those.
            found[column] = alike | {text for text in texts if text.startswith('"')}
    return found


def with_quotes(table: dict[str, Any]) -> dict[str, Any]:
    """A study file's table with its levels as they are shown. It is for reading only: its conditions' keys differ."""
    ambiguous = _needing_quotes(table["factors"])

    def shown(column: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: part if isinstance(part, dict) else shown(key, part) for key, part in value.items()}
        return f'"{value}"' if isinstance(value, str) and value in ambiguous.get(column, ()) else value

    def pattern(given: dict[str, Any]) -> dict[str, Any]:
        """In `exclude` and an analysis's `where`, a list is of levels unless it is itself one."""
        return {
            column: [shown(column, x) for x in value] if is_several(column, value) else shown(column, value)
            for column, value in given.items()
        }

    def is_several(column: str, value: Any) -> bool:
        return isinstance(value, list) and value not in _levels(table["factors"]).get(column, [])

    return table | {
        "factors": {name: [shown(name, x) for x in levels] for name, levels in table["factors"].items()},
        "exclude": list(map(pattern, table.get("exclude", []))),
        "analyses": {
            name: own | {"where": pattern(own["where"])} if isinstance(own.get("where"), dict) else own
            for name, own in table["analyses"].items()
        },
    }


def conditions_in_quotes(connection: Connection, study_id: int, table: dict[str, Any]) -> dict[str, list[int]]:
    """By factor column, the ids of the conditions whose level is shown in quotes."""
    if not (columns := _needing_quotes(table["factors"])):
        return {}
    from studyrunner.study.definition.schema import Definition  # slow to import, and rarely needed here

    ids = connection.scalars(schema.shown_rows(schema.conditions, study_id, "id"))
    given, shown = (Definition.model_validate(each).conditions for each in (table, with_quotes(table)))
    rows = list(zip(ids, given, shown, strict=True))
    return {column: [id for id, before, after in rows if before[column] != after[column]] for column in columns}
