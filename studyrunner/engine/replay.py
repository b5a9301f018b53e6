"""Running one replication again in this process, where an exception and a debugger behave as usual."""

import copy
import pickle
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from studyrunner.engine.finding import current
from studyrunner.errors import Tell, UserError
from studyrunner.store.connection.address import Address
from studyrunner.store.queries.reading import open_study
from studyrunner.store.queries.table import Table
from studyrunner.study.bind import bind, imported
from studyrunner.study.definition.columns import suggest
from studyrunner.study.definition.where import describe
from studyrunner.study.replication.collect import Codes, Results, Targets
from studyrunner.study.replication.packet import Packet
from studyrunner.study.replication.returned import data_and_columns
from studyrunner.study.replication.step import Step


def replay(
    name: str, condition_id: int, replication: int, analyses: Sequence[str], save: Path | None, db: Address, tell: Tell
) -> Table:
    """The replication's results. Nothing is stored. The data are pickled to `save` before any analysis sees them."""
    with open_study(name, db) as stored:
        if condition_id not in stored.condition_ids:
            raise UserError(
                f"{name} has no condition {condition_id}. Its ids run from {min(stored.condition_ids)} to "
                f"{max(stored.condition_ids)}; `{stored.database.command('failures', name)}` and the view "
                f"{name}_results show them."
            )
        condition = stored.definition.conditions[stored.condition_ids.index(condition_id)]
        study = current(stored, tell)
        if study.source != stored.source or not study.files.items() <= stored.files().items():
            tell("The study's files have been edited since its last run. They are replayed as they are now.")
    if replication < 1:
        raise UserError(f"There is no replication {replication}. They count from 1.")
    definition = study.definition
    condition = definition.original_levels | condition
    if definition.columns.keys() != condition.keys():
        raise UserError(f"The factors in {study.path} are no longer those of the stored conditions. Undo that edit.")
    own = [key for key, call in definition.analyses.items() if definition.matcher(definition.where_of(call))(condition)]
    for analysis in analyses:
        if analysis not in definition.analyses:
            raise UserError(f"{name} has no analysis {analysis!r}. {suggest(analysis, definition.analyses)}")
        if analysis not in own:
            raise UserError(
                f"The where of {analysis} leaves out condition {condition_id} ({describe(condition)}). Name another "
                f"condition, or another analysis. {suggest('', own)}"
            )
    tell(f"Replication {replication} of {describe(condition) or name}")
    job = bind(study, tell)
    targets, strata, blocks = Targets(list(condition)), Codes(), []
    with imported(study), threadpool_limits(1):
        generate = Step(job.generate, job.seed, seeds_globals=True)
        steps = {key: Step(call, job.seed, key, seeds_globals=True) for key, call in job.analyses.items()}
        data, columns = data_and_columns(generate.bound(condition)(replication))
        if save:
            try:
                with save.open("xb") as file:
                    pickle.dump(data, file)
            except OSError as error:
                raise UserError(f"The data cannot be saved as {save}: {error.strerror}. Name a new file.") from None
            tell(f"The data are in {save}. Read them with pickle.load.")
        rows = targets.add(columns)
        for analysis in analyses or own:
            step, results = steps[analysis], Results(analysis, job.methods[analysis], targets)
            results.add(step.bound(condition)(replication, copy.deepcopy(data)), rows, 0, replication)
            blocks.append(results.block(strata))
    records = [record for _, record in Packet(1, 0, blocks, strata.entries, targets.labels.entries).records()]
    columns = list(dict.fromkeys(column for record in records for column in record))
    return Table(columns, [tuple(map(record.get, columns)) for record in records])
