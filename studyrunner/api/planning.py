"""Planning a sample from a pilot's fit, as a study that is registered, run and stored like any other."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from studyrunner import __version__
from studyrunner.api import reading, running
from studyrunner.cdm.data import MAX_CELLS
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.fitting.saved import load, save
from studyrunner.errors import UserError
from studyrunner.planning.accuracy import AccuracyQuestion
from studyrunner.planning.dif import DifQuestion
from studyrunner.planning.pilot import as_truth, assumptions, missing_share
from studyrunner.planning.question import Simulations, number
from studyrunner.planning.result import Plan
from studyrunner.store.connection.address import Address

Question = DifQuestion | AccuracyQuestion

STUDY_FILE = """\
# Written by `studyrunner plan`, which runs only the conditions that it needs. To change the study, copy this
# folder and give it another name, as `plan` writes these files anew.
name = "{name}"
description = "{question.description}"
seed = {seed}
replications = {question.search.replications}
generate = "plan.py:generate"

[settings]
{settings}

[factors]
items = {question.lengths}
persons = {question.search.sizes}

[analyses]
{question.name} = "studyrunner.planning.{question.name}:analyse"

[measures]
{question.measures}

[[figures]]
title = "{question.description}"
measure = "{question.measure}"
x = "persons"
columns = "items"
"""
CODE_FILE = """\
from pathlib import Path

from studyrunner import cdm
from studyrunner.planning import {question.name}

PILOT = cdm.load(Path(__file__).parent / "pilot.json")


def generate(rng, **settings):
    return {question.name}.generate(rng, PILOT, **settings)
"""


def plan(
    fit: str | os.PathLike[str] | Fit | Calibration,
    *,
    dif: float | None = None,
    power: float | None = None,
    item: str | Sequence[str] | None = None,
    focal_share: float | None = None,
    gap: float | None = None,
    accuracy: float | None = None,
    level: str | None = None,
    missing: float | None = None,
    max_persons: int = 50_000,
    replications: int | None = None,
    seed: int = 0,
    folder: str | os.PathLike[str] = "plans",
    db: Address = None,
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: str | Path | None = None,
    quiet: bool = False,
    on_start: Callable[[str], object] = lambda name: None,
) -> Plan:
    """Find the persons needed to detect DIF of a given size, or the items and persons for a classification accuracy.

    The pilot's model and estimates are taken as the truth; for a small pilot, the posterior means. The simulations are
    stored as a study, so the same call carries on after an interruption, and gives the same answer again without
    simulating anything.

    Parameters
    ----------
    fit : str or Path, Fit or Calibration
        The pilot: a saved fit, or the result of `cdm.fit` or `cdm.load`.
    dif : float, optional
        How much lower the focal group's chance of success is, at equal proficiency. `cdm.dif` reports it as `effect`.
    power : float, default 0.8
        With `dif`: the chance that `cdm.dif` flags an item with DIF, by its default method and after Holm's adjustment.
    item : str or list of str, optional
        With `dif`: the items that have DIF, all at once. Power is their mean. By default one item has it, and power is
        the mean over which item that is.
    focal_share : float, default 0.5
        With `dif`: the focal group's share of the persons.
    gap : float, default 0
        With `dif`: how much lower the focal group's rate of mastery is than the pilot's, on average over attributes.
    accuracy : float, optional
        In the place of `dif`: the share of new persons that are to be classified rightly.
    level : {"profile", "attribute"}, default "profile"
        With `accuracy`: whether the whole profile must be right, or accuracy is the mean over the attributes.
    missing : float, optional
        The share of answers that are missing at random, as through booklets. The default is the pilot's share.
    max_persons : int
        The largest sample to try.
    replications : int, optional
        At each sample size near the answer. The default is 600 for DIF and 50 for accuracy.
    seed : int
    folder : str or Path
        Where the study gets a folder of its own, with its study file and a copy of the pilot's estimates.
    db, workers, scheduler, slurm, quiet, on_start
        As for `run`.

    Returns
    -------
    Plan
        `summary` has the answer in words, `persons` and `items` in numbers, and `to_frame()` the curve. Read its
        `notes`, which say what is assumed.

    Raises
    ------
    UserError
        For a mistake in the options or the saved fit.

    Notes
    -----
    A few replications over a wide range of sample sizes N locate the goal. At three sizes around it, Φ⁻¹(rate) is then
    regressed on √N for power, or on 1 / √N for accuracy. The answer is the smallest N at which the line is 1.645 of its
    standard errors above the goal, so that it errs towards too many persons. Its own error is by the delta method.

    Examples
    --------
    >>> found = plan(fit, dif=0.4, replications=10, max_persons=250, workers=1, quiet=True)
    >>> found.items, found.value > 0.8
    (20, True)
    """
    if (dif is None) == (accuracy is None):
        raise UserError("Say what to plan for: either --dif SIZE, such as 0.1, or --accuracy SHARE, such as 0.9.")
    of_dif = _given(power=power, item=item, focal_share=focal_share, gap=gap)
    of_accuracy = _given(level=level)
    if misplaced := list(of_accuracy if accuracy is None else of_dif):
        owner = "accuracy" if accuracy is None else "dif"
        raise UserError(f"--{misplaced[0].replace('_', '-')} belongs to --{owner}. Leave it out.")
    pilot, seed = _pilot(fit), int(number("seed", seed, 0, 2**53))
    shared: dict[str, Any] = {
        "missing": missing_share(pilot, missing),
        "max_persons": int(number("max-persons", max_persons, 100, min(10**6, MAX_CELLS // len(pilot.items)))),
        "replications": None if replications is None else int(number("replications", replications, 10, 10**6)),
    }
    question: Question
    if dif is not None:
        question = DifQuestion.checked(pilot, dif, **of_dif, **shared)
    else:
        assert accuracy is not None
        question = AccuracyQuestion.checked(pilot, accuracy, **of_accuracy, **shared, seed=seed)
    name, path = _write_study(question, seed, Path(folder))
    on_start(name)

    def run(where: Mapping[str, Any], count: int) -> pd.DataFrame:
        running.run(
            path, where=where, replications=count, db=db, workers=workers, scheduler=scheduler, slurm=slurm, quiet=quiet
        )
        results = reading.results(name, where=where, db=db)
        return results[results["replication"] <= count]  # so that what else is stored cannot change the search

    return question.answer(Simulations(name, question.outcome, run), assumptions(pilot, shared["missing"]))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _pilot(fit: Any) -> Calibration:
    pilot = load(fit) if isinstance(fit, str | os.PathLike) else getattr(fit, "classifier", fit)
    if not isinstance(pilot, Calibration):
        raise UserError(
            f"The pilot must be a saved fit's path or the result of cdm.fit, and is a {type(fit).__name__}."
        )
    if pilot.steps or pilot.levels:
        kind = "partial credit" if pilot.steps else "attributes with levels"
        raise UserError(f"A plan cannot be made from a pilot with {kind}. Simulate it in a study, with simulate_from.")
    return as_truth(pilot)


def _write_study(question: Question, seed: int, folder: Path) -> tuple[str, Path]:
    """The study's name and its file. The name is a digest of the study, the pilot and the version: plans never mix."""
    settings = "\n".join(f"{name} = {json.dumps(value)}" for name, value in question.settings.items())
    source = partial(STUDY_FILE.format, question=question, seed=seed, settings=settings)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as spare:  # a run of the same plan must never see half a file
            study, code, pilot = (Path(spare, name) for name in ("plan.toml", "plan.py", "pilot.json"))
            save(question.pilot, pilot)
            digest = hashlib.sha256((__version__ + source(name="") + pilot.read_text("utf-8")).encode()).hexdigest()
            name = f"plan_{question.name}_{digest[:10]}"
            study.write_text(source(name=name), encoding="utf-8")
            code.write_text(CODE_FILE.format(question=question), encoding="utf-8")
            (folder / name).mkdir(exist_ok=True)
            for file in (study, code, pilot):
                file.replace(folder / name / file.name)
    except OSError as error:
        raise UserError(
            f"Cannot write the plan's study in {folder}: {error.strerror}. Name another --folder."
        ) from None
    return name, folder / name / study.name
