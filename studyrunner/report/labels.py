"""What tables and figures call a study's measures, columns, methods and levels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from studyrunner.study.definition.columns import shown
from studyrunner.study.definition.where import listed, matches, split_key

_MEASURES = {
    "type_i_error": "Type I error",
    "empirical_se": "Empirical SE",
    "model_se": "Model SE",
    "mse": "MSE",
    "rmse": "RMSE",
}
_COLUMNS = {"method": "Method", "measure": "Measure"}
_SIGNS = {"!=": "≠", "<=": "≤", ">=": "≥"}


@dataclass(frozen=True)
class Labels:
    """The study file's `[labels]`, with a plain name for whatever has none.

    Examples
    --------
    >>> labels = Labels({"n": "Persons", "rho=0.50": "Moderate"})
    >>> labels.conditions({"n": [100, 200], "rho": 0.5}), labels.measure("relative_bias")
    ('Persons = 100 or 200, rho = Moderate', 'Relative bias')
    """

    texts: Mapping[str, str] = field(default_factory=dict)

    def measure(self, name: str) -> str:
        return self.texts.get(name, _MEASURES.get(name, name[:1].upper() + name[1:].replace("_", " ")))

    def column(self, name: str) -> str:
        return self.texts.get(name, _COLUMNS.get(name, name))

    def method(self, name: str) -> str:
        return self.level("method", name)

    def given(self, column: str, value: Any) -> str | None:
        """The label that the study file gives a level, if any."""
        for key, text in self.texts.items():
            name, equals, level = key.partition("=")
            if equals and name.strip() == column and matches(value, level.strip()):
                return text
        return self.texts.get(value) if column in _COLUMNS else None

    def level(self, column: str, value: Any) -> str:
        if (text := self.given(column, value)) is not None:
            return text
        if column == "measure":
            return self.measure(value)
        return format_level(value).replace("-", "−") if isinstance(value, int | float) else format_level(value)

    def heading(self, column: str, value: Any) -> str:
        """A level over a panel or over columns. It follows its column's name, unless its label names that already."""
        text, name = self.level(column, value), self.column(column)
        names_it = self.given(column, value) and re.search(rf"[=<>≤≥]|(?<!\w){re.escape(name)}(?!\w)", text, re.I)
        return text if column in _COLUMNS or names_it else f"{name} = {text}"

    def conditions(self, values: Mapping[str, Any]) -> str:
        """A `where` in words, such as `n = 10 or 20, rho ≥ 0.5`."""
        parts = []
        for key, asked in values.items():
            name, comparison = split_key(key)
            levels = (" or " if comparison == "=" else " and ").join(self.level(name, own) for own in listed(asked))
            parts.append(f"{self.column(name)} {_SIGNS.get(comparison, comparison)} {levels}")
        return ", ".join(parts)


def format_level(value: Any) -> str:
    """A level as it would be typed."""
    if isinstance(value, list):
        return " or ".join(map(format_level, value))
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else shown(value, "text") or ""
