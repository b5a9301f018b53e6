"""Writing a study's archive, and checking one. The commands of the same names call these functions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from studyrunner.engine.archive import verify as verifying
from studyrunner.engine.archive.write import write_archive
from studyrunner.engine.backends.cluster import ClusterSpec
from studyrunner.engine.reporter import Reporter
from studyrunner.errors import UserError
from studyrunner.phrases import counted
from studyrunner.store.connection.address import Address
from studyrunner.study.definition.where import Where, listed
from studyrunner.tables.readable import one_line

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Verification:
    """What `verify` found. It prints as a verdict, and is true only if everything agrees.

    Attributes
    ----------
    cells : pandas.DataFrame
        A row for each cell that was recomputed: its numbers of units and of those that disagree, and the largest
        absolute difference between a stored number and a recomputed one, with its column.
    problems : list of str
        What does not agree.
    notes : list of str
        Which versions differ, how close numbers had to be, and what the archive lacks.
    """

    cells: "pd.DataFrame"
    problems: list[str]
    notes: list[str]

    @property
    def agrees(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        units = f"{counted(self.cells['units_compared'].sum(), 'unit')} of {counted(len(self.cells), 'cell')}"
        verdict = f"The results agree, in {units}." if self.agrees else "The archive does NOT agree."
        return "\n".join(map(one_line, [*self.notes, *self.problems, verdict]))


def archive(
    name: str,
    output: str | os.PathLike[str] | None = None,
    *,
    allow_private: bool = False,
    db: Address = None,
    quiet: bool = False,
) -> Path:
    """Write one zip file from which others can check a study: its code, data files, versions and results.

    Everything comes from the database, so the code is that of the study's last run. None of it is run.

    Parameters
    ----------
    name : str
        A registered study that has some results. It need not be finished.
    output : str or Path, optional
        The file to write. The default is NAME.zip.
    allow_private : bool
        Write it even if the study's own files or results hold a path of this machine, its name, or a password.
    db : str or Path, optional
        A SQLite file or a Postgres URL. The default is $STUDYRUNNER_DB, or else studyrunner.db.
    quiet : bool
        Print no messages. They name the data files that the archive holds, and any inputs that it lacks.

    Returns
    -------
    Path
        The archive.

    Raises
    ------
    UserError
        If there is no such study, if it has no results, or if it holds something private.

    Examples
    --------
    >>> import tempfile, studyrunner
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study, db = studyrunner.new(f"{folder}/two_means"), f"{folder}/results.db"
    ...     summary = studyrunner.run(study, replications=5, workers=1, db=db, quiet=True)
    ...     path = studyrunner.archive("two_means", f"{folder}/paper.zip", db=db)
    ...     studyrunner.verify(path, condition=1, analyses="welch", workers=1, quiet=True).agrees
    True
    """
    path = Path(output or f"{name}.zip")
    write_archive(str(name), path, allow_private, db, Reporter(quiet).tell)
    return path


def verify(
    path: str | os.PathLike[str],
    *,
    condition: int | Sequence[int] = (),
    where: Where | None = None,
    analyses: str | Sequence[str] = (),
    replications: int | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> Verification:
    """Recompute results from an archive, and compare them with the stored ones. This runs the archive's code.

    The checksums are checked first, and that the code and the summary are those of the archive's database. The
    archive is not changed.

    Parameters
    ----------
    path : str or Path
        A file that `archive` wrote, or the folder into which it has been unzipped.
    condition : int or list of int, optional
        Values of `condition_id`, as the archive's cells.csv lists them.
    where : dict, optional
        Only the conditions with these values. It maps a factor column to a value, or to a list of values.
    analyses : str or list of str, optional
        Only these analyses, like the command's repeated ``--analysis``.
    replications : int, optional
        Only the first so many stored replications of each cell. The default is all of them if `condition` or `where`
        is given, and otherwise two.
    workers : int, optional
        The number of processes. The default is one for each core.
    quiet : bool
        Print no messages and no progress.

    Returns
    -------
    Verification
        `agrees` is the verdict, and `cells` has the size of the differences.

    Raises
    ------
    UserError
        If the file is damaged or is no archive, if it has no such cell, or if its code cannot be imported here.

    Notes
    -----
    Numbers must agree to six digits if the processor and the versions are those that computed them. Otherwise they may
    differ by 0.1%, or by up to 0.0005, as in the checks that a run makes before it adds to a study.
    """
    if replications is not None and not (1 <= replications < 2**31 and replications == int(replications)):
        raise UserError(f"--replications is {replications}, but it must be a whole number from 1.")
    choice = verifying.Choice(listed(condition), where or {}, listed(analyses), replications and int(replications))
    found = verifying.verify(Path(path), choice, ClusterSpec(workers), Reporter(quiet))
    return Verification(found.cells.to_frame(), found.problems, found.notes)
