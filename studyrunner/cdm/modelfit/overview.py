"""The fit of one or more models, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from studyrunner.cdm.modelfit.comparison import Comparison
from studyrunner.cdm.modelfit.margins import ModelFit
from studyrunner.cdm.results import Columns


@dataclass(frozen=True)
class Overview:
    """Each model's name and result of `model_fit`, and for several the result of `compare_models`, in one order."""

    names: Sequence[str]
    checks: Sequence[ModelFit]
    comparison: Comparison | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        """A note on one model starts with its name."""
        notes = [
            f"{name}: {text}"
            for name, check in zip(self.names, self.checks, strict=True)
            for text in dict.fromkeys(check.fit.model_notes + check.notes)
            if text not in check.fit.data.notes
        ]
        return (*notes, *(self.comparison.notes if self.comparison else ()))

    def columns(self) -> Columns:
        """A row for each model."""
        table: Columns = {"model": list(self.names)}
        for check in self.checks:
            for measure, value in zip(*check.columns().values(), strict=True):
                table.setdefault(measure, []).append(value)
        if self.comparison:
            tests = self.comparison.columns()
            table |= {f"lr_{name}": tests[name] for name in ("statistic", "df", "p_value", "p_chi_square")}
        return table
