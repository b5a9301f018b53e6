"""The items and the persons needed for a given classification accuracy."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from studyrunner import cdm
from studyrunner.cdm.classification.agreement import OVERALL
from studyrunner.cdm.data import MAX_ATTRIBUTES, MAX_ITEMS
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.models.design import MAX_TABLE
from studyrunner.cdm.models.identifiability import undetermined
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed
from studyrunner.planning.pilot import lengthened, model_options, with_missing
from studyrunner.planning.question import Row, Simulations, number, persons_in_words
from studyrunner.planning.result import Plan
from studyrunner.planning.search import Z_SURE, Answer, Search, sample_sizes

MULTIPLES = (1, 1.25, 1.5, 1.75, 2, 2.25, 2.5, 2.75, 3, 3.5, 4, 4.5, 5, 6, 7, 8)  # of the pilot's length
NEW_PERSONS, REPLICATIONS = 2000, 50  # together they give an accuracy of 0.9 a Monte Carlo error of about 0.001
LEAST_PERSONS = 25  # the smallest sample whose accuracy has been studied (docs/findings/accuracy.md)
LARGE_SAMPLE = 1000  # if the shortest test needs more persons, the next length is worked out too


def generate(
    rng: np.random.Generator, pilot: Calibration, *, persons: int, items: int, level: str, missing: float
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A test like the pilot's, the answers that calibrate it, and those of new persons with their true profiles."""
    test = lengthened(pilot, items, rng)
    responses, profiles = cdm.simulate_from(test, persons + NEW_PERSONS, rng=rng)
    responses = with_missing(responses, missing, rng)
    return (test, responses[:persons], responses[persons:], profiles[persons:]), {"target": level}


def analyse(data: tuple[Any, ...], *, level: str) -> dict[str, Any]:
    """How well `fit` and `score`, with their defaults, classify the new persons."""
    test, calibrating, new, profiles = data
    fit = cdm.fit(calibrating, test.design.q, **model_options(test))
    return cdm.agreement(cdm.score(fit, new).profile, profiles, level)


@dataclass(frozen=True)
class AccuracyQuestion:
    """A checked question, with the settings and the factors of its study."""

    pilot: Calibration
    settings: dict[str, Any]
    search: Search
    seed: int

    name: ClassVar[str] = "accuracy"
    outcome: ClassVar[str] = "agreement"
    measure: ClassVar[str] = "accuracy"
    measures: ClassVar[str] = 'accuracy = { mean = "agreement" }\nmean_kappa = { mean = "kappa" }'

    @classmethod
    def checked(
        cls,
        pilot: Calibration,
        accuracy: float,
        level: str = "profile",
        *,
        missing: float,
        max_persons: int,
        replications: int | None,
        seed: int,
    ) -> "AccuracyQuestion":
        if level not in OVERALL:
            raise UserError(f"--level is {level!r}. Choose {' or '.join(OVERALL)}.")
        goal, replications = number("accuracy", accuracy, 0.1, 0.995), replications or REPLICATIONS
        sizes = sample_sizes(LEAST_PERSONS, max_persons, 2)
        search = Search(goal, sizes, -0.5, 2, min(10, replications), replications, NEW_PERSONS)
        return cls(pilot, {"level": level, "missing": missing}, search, seed)

    @property
    def lengths(self) -> list[int]:
        most = min(MAX_ITEMS, MAX_TABLE // len(self.pilot.design.profiles))
        return sorted({min(round(len(self.pilot.items) * multiple), most) for multiple in MULTIPLES})

    @property
    def description(self) -> str:
        return f"The items and persons needed for {self._rate} of {self.search.goal:g}."

    @property
    def _rate(self) -> str:
        return "a profile accuracy" if self.settings["level"] == "profile" else "a mean attribute accuracy"

    def answer(self, simulations: Simulations, notes: list[str]) -> Plan:
        limits: dict[int, tuple[float, float]] = {}
        answers: dict[int, Answer] = {}
        for items in self.lengths:
            limit, mcse = limits[items] = self._limit(items)
            is_possible = limit - Z_SURE * mcse > self.search.goal
            if is_possible and (found := self.search.run(partial(simulations, items))):
                answers[items] = found
                if found.persons <= LARGE_SAMPLE or len(answers) == 2:
                    break
        notes = [
            *notes,
            "Accuracy is that of new persons, who are scored with the fit from the planned sample. Real answers are "
            "often less clear than simulated ones: if `fit` stated a lower accuracy for the pilot than the curve's "
            "first row has, aim higher.",
        ]
        if len(limits) > 1:
            notes.append(
                "Added items are copies of the pilot's, as good as those and answered independently. Better items, or "
                "items for the least accurate attributes (see `fit`), would do with fewer."
            )
        if not self.pilot.identified.all():
            names = listed(np.array(self.pilot.attributes)[~self.pilot.identified], MAX_ATTRIBUTES)
            notes.append(f"The Q-matrix cannot identify {names}, so their rates of mastery rest partly on assumption.")
        first: list[Row] = [("known parameters", items, None, *limit, None) for items, limit in limits.items()]
        return simulations.plan("accuracy", self._in_words(limits, answers), notes, answers, first)

    def _limit(self, items: int) -> tuple[float, float]:
        """The accuracy with the true parameters, which a growing sample approaches, and its Monte Carlo error."""
        rng, rates = np.random.default_rng([self.seed, items]), []
        for _ in range(REPLICATIONS):
            test = lengthened(self.pilot, items, rng)
            responses, profiles = cdm.simulate_from(test, NEW_PERSONS, rng=rng)
            scores = cdm.score(test, with_missing(responses, self.settings["missing"], rng))
            rates.append(cdm.agreement(scores.profile, profiles, self.settings["level"])["agreement"][0])
        return float(np.mean(rates)), float(np.std(rates, ddof=1) / np.sqrt(REPLICATIONS))

    def _in_words(self, limits: dict[int, tuple[float, float]], answers: dict[int, Answer]) -> str:
        own, longest, sentences = min(limits), max(limits), []
        if own not in answers:
            limit, mcse = limits[own]
            most = "more" if limit - Z_SURE * mcse <= self.search.goal else f"up to {self.search.sizes[-1]:,}"
            sentences.append(
                f"With the pilot's {counted(own, 'item')}, {most} persons will not do: even with the parameters known, "
                f"they give {self._rate} of {limit:.3f} (Monte Carlo error {mcse:.3f})."
            )
        for start, (items, found) in zip(("Plan for", "Or plan for"), answers.items(), strict=False):
            fewest = " No smaller sample was tried." if found.persons == self.search.sizes[0] else ""
            sentences.append(
                f"{start} {counted(items, 'item')}, calibrated on {persons_in_words(found)}. They give {self._rate} of "
                f"{found.value:.3f} (Monte Carlo error {found.mcse:.3f}).{fewest}"
            )
        if not answers:
            sentences.append(f"Nor will {longest:,} items like these, whose limit is {limits[longest][0]:.3f}.")
            sentences.append(self._cure(limits[longest][0]))
            if self.settings["level"] == "profile" and len(self.pilot.attributes) > 1:
                sentences.append("If not every attribute need be right at once, plan with --level attribute.")
        return " ".join(sentences)

    def _cure(self, limit: float) -> str:
        design = self.pilot.design
        if limit > self.search.goal:
            return "Raise --max-persons, or ask for a lower --accuracy."
        if (is_hidden := undetermined(design).any(axis=0)).any():
            return (
                f"The items tell apart only {design.classes:,} classes among the {len(design.profiles):,} profiles. "
                "Add items that ask for each of these attributes alone: "
                f"{listed(np.array(self.pilot.attributes)[is_hidden], MAX_ATTRIBUTES)}."
            )
        return "It takes items with less guessing and slipping, or fewer attributes."
