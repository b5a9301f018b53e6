"""The parametric bootstrap: data sets drawn again from a fitted model, with each person given the same items."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from studyrunner.cdm._kernels.draws import draw_answers, draw_classes, padded_by_class, splitmix
from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.posteriors import workspace_at
from studyrunner.cdm.frames import MISSING
from studyrunner.cdm.parallel import Progress, cores, run_jobs
from studyrunner.cdm.scales import Steps
from studyrunner.errors import UserError

MAX_RESAMPLES = 10**7  # hours of work at the least, so more is taken for a slip of the keyboard


def check_resamples(resamples: int, least: int = 1) -> None:
    if not least <= resamples <= MAX_RESAMPLES:
        raise UserError(f"The number of resamples must be between {least} and {MAX_RESAMPLES:,}.")


def resample(
    solution: Solution,
    analyse: Callable[[int, np.ndarray], object],
    resamples: int,
    rng: np.random.Generator,
    *,
    posterior: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Call `analyse` with each resample's number and responses, which are overwritten afterwards.

    Classes are drawn from the population of each person's group, or from the person's `posterior`. With partial credit
    every step of an item that the person was given is drawn, and those after the first failure are then missing.
    Persons are drawn independently, and their weights play no part.

    A resample's seeds depend only on its number, so threads can take them in any order.
    """
    given, later, patterns = solution.responses.copy(), later_steps(solution.responses), solution.patterns
    for step in later:
        given[:, step] = given[:, step - 1]
    evidence = solution.responses if posterior else np.full((len(given), 1), MISSING, dtype=np.int8)
    bounds = np.append(patterns.person, len(given))[patterns.bounds].tolist()
    groups = [
        (slice(first, last), pack(evidence[first:last], len(prior), merge=False), success, prior)
        for first, last, success, prior in zip(bounds[:-1], bounds[1:], solution.success, solution.prior, strict=True)
        if first < last
    ]
    tables = [padded_by_class(success) for _, _, success, _ in groups]
    key, numbers = int(rng.integers(2**63)), itertools.count()

    def run() -> Iterator[int]:
        works = [workspace_at(*group[1:]) for group in groups]
        responses, classes = given.copy(), np.empty(len(given), dtype=np.intp)
        while (number := next(numbers)) < resamples:
            for place, ((rows, persons, _, _), work, table) in enumerate(zip(groups, works, tables, strict=True)):
                counter = 2 * (place * MAX_RESAMPLES + number)
                draw_classes(splitmix(key, counter), persons, work, classes[rows])
                draw_answers(splitmix(key, counter + 1), table, classes[rows], responses[rows])
            for step in later:
                responses[responses[:, step - 1] != 1, step] = MISSING
            analyse(number, responses)
            responses[:, later] = given[:, later]
            yield 1

    run_jobs([run() for _ in range(min(workers or cores(), resamples))], resamples, workers, progress)


def later_steps(responses: np.ndarray) -> np.ndarray:
    """The columns that were answered by exactly those who passed the column before, which someone failed.

    That is what makes a column a later step of an item with partial credit. It holds for any subset of the persons and
    under any model, so a solution needs no record of its steps.

    It also finds a plain item that is asked only after a right answer to the item before, and rightly so. Who is asked
    is then an outcome, which would differ on another sitting. Holding it fixed would give resamples that the test
    cannot produce, in which persons who failed the first item answer the second.
    """
    if responses.min() > MISSING:
        return np.empty(0, dtype=np.intp)
    before, after = responses[:, :-1], responses[:, 1:]
    return 1 + np.flatnonzero(((before == 1) == (after != MISSING)).all(axis=0) & (before == 0).any(axis=0))


def chains_of(data: Data) -> Steps | None:
    """The runs of columns that are asked only while the answers are right: the data's steps, and any `later_steps`."""
    is_first = data.steps.number == 1 if data.steps else np.ones(len(data.items), bool)
    is_first[later_steps(data.responses)] = False
    first = np.flatnonzero(is_first)
    return None if is_first.all() else Steps(tuple(data.items[j] for j in first), np.diff(first, append=len(is_first)))
