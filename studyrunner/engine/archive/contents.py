"""What an archive says about its study, all of which is read from the archive's own database."""

import importlib.metadata
from functools import cached_property
from pathlib import PurePath

from studyrunner.store.queries import history
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.store.queries.summary import summary
from studyrunner.store.queries.table import Table
from studyrunner.store.writing import provenance
from studyrunner.store.writing.provenance import Cell, Key
from studyrunner.study.definition.columns import shown
from studyrunner.study.provenance.recipe import Recipe
from studyrunner.study.replication.streams import condition_keys
from studyrunner.tables import formats

R_PACKAGE = "R package "


class Contents:
    """`cells` has each cell of the study file, by its condition's index and its analysis; None if it has no units."""

    def __init__(self, stored: StoredStudy) -> None:
        self.stored, self.definition = stored, stored.definition
        self.record = provenance.read(stored.database.connection, stored.name)
        self.cells: dict[tuple[int, str], Cell | None] = {
            (index, analysis): self.record.cells.get(Key(key, analysis))
            for index, key in enumerate(condition_keys(self.definition))
            for analysis in self.definition.analyses_of[index]
        }
        self.replications = stored.request.replications or self.definition.replications
        self.study_file = PurePath(stored.path).name

    def recipe(self, cell: Cell) -> Recipe:
        return self.record.recipes[cell.recipe_id]

    def left_out(self, cell: Cell) -> set[str]:
        """The columns that are not compared, since they differ whenever a unit is computed."""
        return {*self.definition.unrepeatable, *(self.recipe(cell).unrepeatable or ())}

    def unfinished(self) -> str | None:
        """A sentence that says so, if some cell has fewer replications than were last asked for."""
        done = sum(min(cell.units, self.replications) for cell in self.cells.values() if cell)
        total = len(self.cells) * self.replications
        return f"The study is unfinished: it has {done:,} of its {total:,} units." if done < total else None

    def levels(self, index: int) -> dict[str, object]:
        condition = self.definition.conditions[index]
        return {column: shown(condition[column], kind) for column, kind in self.definition.columns.items()}

    def cell_table(self) -> Table:
        rows = [
            (self.stored.condition_ids[index], *self.levels(index).values(), analysis, *counts)
            for (index, analysis), cell in self.cells.items()
            for counts in [(cell.units, cell.failed) if cell else (0, 0)]
        ]
        return Table(["condition_id", *self.definition.columns, "analysis", "units_stored", "units_failed"], rows)

    def summary_csv(self) -> bytes:
        return as_csv(summary(self.stored))

    @cached_property
    def all_versions(self) -> dict[str, list[str]]:
        """The versions of Python, R and each library with which units were computed. The latest is last."""
        found: dict[str, list[str]] = {}
        for run in history.runs(self.stored):
            for name, version in run.versions.items() if run.units else ():
                found[name] = [*(other for other in found.get(name, []) if other != version), version]
        return found

    @property
    def versions(self) -> dict[str, str]:
        return {name: own[-1] for name, own in self.all_versions.items()}

    def requirements(self) -> dict[str, list[str]]:
        """The lines of the requirements files, for Python and for R. They name no index and no path."""
        packages = importlib.metadata.packages_distributions()  # such as scikit-learn, which is imported as sklearn
        files: dict[str, list[str]] = {}
        for name, version in self.versions.items():
            lines = files.setdefault("requirements-r.txt" if _is_of_r(name) else "requirements.txt", [])
            if name in ("python", "R"):
                lines.insert(0, f"# {name.capitalize()} {version}")
            elif name == "studyrunner":  # it is installed from its source, so pip must not look for it by name
                lines.append(f"# {name} {version}")
            else:
                lines.append(f"{packages.get(name, [name.removeprefix(R_PACKAGE)])[0]}=={version}")
        return files


def _is_of_r(name: str) -> bool:
    return name == "R" or name.startswith(R_PACKAGE)


def as_csv(table: Table) -> bytes:
    return b"".join(formats.csv(table.to_frame()))
