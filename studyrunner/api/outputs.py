"""Keeping what is written about a study off the study's own files."""

from collections.abc import Collection
from pathlib import Path

from studyrunner.store.queries.reading import StoredStudy
from studyrunner.tables.write import check_outputs


def check_output(study: StoredStudy, output: str | Path | None, suffixes: Collection[str]) -> None:
    """Refuse a file that cannot be written, or that is the study's database or one of its files."""
    own = [*study.files(), *([study.definition.published.file] if study.definition.published else [])]
    inputs = [study.database.path, Path(study.path), *(Path(study.path).parent / file for file in own)]
    check_outputs([(None if output is None else Path(output), suffixes)], inputs)
