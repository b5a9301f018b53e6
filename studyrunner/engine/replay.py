"""Running one replication again in this process, where an exception and a debugger behave as usual."""

import copy
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from studyrunner.errors import Tell, UserError
from studyrunner.study.definition.bind import bind, imported
from studyrunner.study.definition.load import Study
from studyrunner.study.replication.collect import Codes, Results, Targets
from studyrunner.study.replication.packet import Packet
from studyrunner.study.replication.replicate import Step
from studyrunner.study.replication.returned import data_and_columns


def replay(
    study: Study,
    condition: dict[str, Any],
    replication: int,
    analyses: Sequence[str],
    save: Path | None,
    tell: Tell,
) -> list[dict[str, Any]]:
    """The replication's results. Nothing is stored. The data are pickled to `save` before any analysis sees them."""
    job = bind(study, tell)
    targets, strata, blocks = Targets(list(condition)), Codes(), []
    with imported(study), threadpool_limits(1):
        generate = Step(job.generate, job.seed, seeds_globals=True)
        steps = {name: Step(call, job.seed, name, seeds_globals=True) for name, call in job.analyses.items()}
        data, columns = data_and_columns(generate.bound(condition)(replication))
        if save:
            try:
                with save.open("xb") as file:
                    pickle.dump(data, file)
            except OSError as error:
                raise UserError(f"The data cannot be saved as {save}: {error.strerror}. Name a new file.") from None
            tell(f"The data are in {save}. Read them with pickle.load.")
        rows = targets.add(columns)
        for name in analyses:
            step, results = steps[name], Results(name, job.methods[name], targets)
            results.add(step.bound(condition)(replication, copy.deepcopy(data)), rows, 0, replication)
            blocks.append(results.block(strata))
    return [record for _, record in Packet(1, 0, blocks, strata.entries, targets.labels.entries).records()]
