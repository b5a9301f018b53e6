"""How much of its share the database of one shard has yet to compute."""

import json
from collections import Counter

from sqlalchemy import Connection, func, select

from studyrunner.store import schema
from studyrunner.store.request import Request, Shard
from studyrunner.study.definition.schema import Definition


def units_left(connection: Connection, study_id: int) -> int:
    """The units that the study's last run asked of this shard, and that have no mark."""
    studies, units = schema.studies.c, schema.units.c
    row = connection.execute(select(studies.definition, studies.request).where(studies.id == study_id)).one()
    definition = Definition.model_validate(json.loads(row.definition)["table"])
    request = Request(**json.loads(row.request))
    shard, wanted = Shard.parse(str(request.shard)), request.wanted(definition)
    condition_ids = connection.scalars(schema.shown_rows(schema.conditions, study_id, "id")).all()
    analysis_ids = schema.ids_by("name", schema.analyses, connection, study_id)

    replications = request.replications or definition.replications
    complete = replications - replications % shard.of
    own = units.analysis_id.in_(analysis_ids.values())
    cell = units.condition_id, units.analysis_id
    is_dealt = units.replication <= complete, (units.replication - shard.number) % shard.of == 0
    counts = connection.execute(select(*cell, func.count()).where(own, *is_dealt).group_by(*cell))
    in_complete_rounds = Counter({(condition, analysis): count for condition, analysis, count in counts})
    marks = select(*cell, units.replication).where(own, units.replication.between(complete + 1, replications))
    in_last_round = set(map(tuple, connection.execute(marks)))

    left = 0
    for rank, index in enumerate(wanted):
        rounds, last = shard.dealt(rank, replications)
        for name in definition.analyses_of[index]:
            key = condition_ids[index], analysis_ids[name]
            left += len(rounds) - in_complete_rounds[key] + sum((*key, one) not in in_last_round for one in last)
    return left
