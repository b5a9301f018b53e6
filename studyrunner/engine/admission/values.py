"""The part of a recipe that comes from the study file: the seed, the factor columns, the settings and the options."""

from studyrunner.study.definition.schema import Definition


def keyed_columns(definition: Definition) -> list[str]:
    """The factor columns that are in the key of every condition."""
    return sorted(definition.columns.keys() - definition.original_levels.keys())
