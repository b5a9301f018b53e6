"""Telling the level "1" from the level 1. A factor with both is a column of text, so the former is put in quotes."""

from typing import TYPE_CHECKING, Any

from studyrunner.study.definition.where import matches

if TYPE_CHECKING:
    from studyrunner.study.definition.schema import Definition

Factors = dict[str, list[Any]]  # as in a study file: a level is a value, or a table of them


def lookalikes(factors: Factors) -> dict[str, set[str]]:
    """By factor column, the levels of text that need quotes. Most studies have none."""
    columns: dict[str, list[Any]] = {}
    for name, levels in factors.items():
        for level in levels:
            for column, value in (level if isinstance(level, dict) else {name: level}).items():
                columns.setdefault(column, []).append(value)
    found = {}
    for column, values in columns.items():
        texts = {value for value in values if isinstance(value, str)}
        others = [value for value in values if not isinstance(value, str)]
        if alike := {text for text in texts if any(matches(other, text) for other in others)}:
            # Text with quotes of its own could otherwise be taken for one of those.
            found[column] = alike | {text for text in texts if text.startswith('"')}
    return found


def told_apart(definition: "Definition") -> "Definition":
    """The definition with its levels as they are shown. It is for reading only: its conditions have other keys."""
    if not (quoted := lookalikes(definition.factors)):
        return definition

    def marked(column: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: part if isinstance(part, dict) else marked(key, part) for key, part in value.items()}
        return f'"{value}"' if isinstance(value, str) and value in quoted.get(column, ()) else value

    factors = {name: [marked(name, level) for level in levels] for name, levels in definition.factors.items()}
    return definition.model_validate(definition.model_dump(exclude_none=True) | {"factors": factors})
