"""The level of a factor that `--versus COLUMN=LEVEL` names, and the conditions that it pairs."""

from typing import Any, NamedTuple

from studyrunner.errors import UserError
from studyrunner.store.queries.reading import StoredStudy
from studyrunner.study.definition.columns import suggest
from studyrunner.study.definition.schema import check_method
from studyrunner.study.definition.where import select


class Reference(NamedTuple):
    """The level that others are compared with. Conditions go by their ids."""

    column: str
    level: Any
    columns: list[str]  # all those of its factor, which has several if its levels are tables
    counterparts: dict[int, int]  # for each condition that has one, that which differs only in having this level
    data_ids: dict[int, int]  # for each condition, one that stands for all those with its data


def reference_level(study: StoredStudy, versus: str) -> Reference | None:
    """Check `versus`. It gives None if it names a method."""
    definition = study.as_shown
    column, equals, level = (part.strip() for part in versus.partition("="))
    if versus in definition.methods or not equals:
        check_method(versus, study.definition)
        return None
    if column not in definition.columns:
        raise UserError(f"--versus names {column!r}, which is no factor column. {suggest(column, definition.columns)}")
    columns = next(list(levels[0]) for levels in definition.levels.values() if column in levels[0])
    if not set(columns) <= set(definition.same_data_columns):
        raise UserError(
            f"The levels of {column} have data of their own, so they cannot be paired: a difference has the error "
            "√(mcse₁² + mcse₂²). Only a factor in the study file's same_data can be named in --versus."
        )
    conditions = dict(zip(study.condition_ids, definition.conditions, strict=True))
    at_level = [study.condition_ids[place] for place in select(definition.conditions, {column: [level]})]
    if len({str([conditions[id][name] for name in columns]) for id in at_level}) > 1:
        raise UserError(f"Several levels have {column} = {level}. Name one by a column that tells it from the others.")
    rest = {id: str([own[name] for name in own if name not in columns]) for id, own in conditions.items()}
    by_rest = {rest[id]: id for id in at_level}
    from studyrunner.study.replication.streams import Keying  # which imports NumPy, and `list` does without

    data_keys = map(Keying.of(study.definition, for_data=True).key, study.definition.conditions)
    firsts: dict[str, int] = {}
    data_ids = {id: firsts.setdefault(key, id) for id, key in zip(conditions, data_keys, strict=True)}
    counterparts = {id: by_rest[rest[id]] for id in conditions if rest[id] in by_rest}
    return Reference(column, conditions[at_level[0]][column], columns, counterparts, data_ids)
