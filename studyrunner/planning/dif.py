"""The persons needed to find DIF of a given size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

from studyrunner import cdm
from studyrunner.cdm.data import MIN_GROUP
from studyrunner.cdm.fitting.calibration import LEAST_PROBABILITY, Calibration
from studyrunner.errors import UserError
from studyrunner.phrases import counted, joined, listed
from studyrunner.planning.pilot import model_options, success_by_profile, with_missing
from studyrunner.planning.question import Simulations, number, persons_in_words
from studyrunner.planning.result import Plan
from studyrunner.planning.search import Answer, Search, sample_sizes

REPLICATIONS = 600  # at each of three sizes, which gives a power of 0.8 a Monte Carlo error of about 0.01
ROUGHEST_BY_ITEM = 0.1  # with larger Monte Carlo errors, the range of the items' powers is mostly chance
STEEPEST_TILT = 10.0  # on the log odds of each attribute; past it, a group is all but one profile


def generate(
    rng: np.random.Generator,
    pilot: Calibration,
    *,
    persons: int,
    items: int,
    size: float,
    dif_rows: Sequence[int],
    together: bool,
    focal_share: float,
    gap: float,
    missing: float,
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Two groups' answers. The items in `dif_rows` have DIF `together`, or else one of them does, drawn at random."""
    success, (reference, focal, weights) = success_by_profile(pilot), _populations(pilot, gap, focal_share)
    rows = list(dif_rows) if together else [int(rng.choice(dif_rows))]
    focal_success = success.copy()
    for row in rows:
        focal_success[:, row] = lowered(success[:, row], weights, size)
    in_focal = round(persons * focal_share)
    counts = persons - in_focal, in_focal
    chances = [
        table[rng.choice(len(table), count, p=population)]
        for table, population, count in zip((success, focal_success), (reference, focal), counts, strict=True)
    ]
    responses = with_missing((rng.random((persons, items)) < np.vstack(chances)).astype(np.int8), missing, rng)
    data = responses, np.repeat([0, 1], counts), pilot, rows
    return data, {"target": [pilot.items[row] for row in rows], "is_null": False}


def analyse(data: tuple[Any, ...]) -> dict[str, Any]:
    """What `dif` says by default of the items with DIF. The p-value is Holm's, and 1 for an item that is not tested."""
    responses, group, pilot, rows = data
    tests = cdm.dif(responses, pilot.design.q, group, **model_options(pilot)).columns()
    return {
        "target": [pilot.items[row] for row in rows],
        "p_value": np.nan_to_num(tests["p_adjusted"][rows], nan=1),
        "flagged": tests["flagged"][rows],
        "tested": ~np.isnan(tests["p_value"][rows]),
        "effect": tests["effect"][rows],
        "flags_a_fair_item": bool(np.delete(tests["flagged"], rows).any()),
    }


def lowered(success: np.ndarray, weights: np.ndarray, size: float) -> np.ndarray:
    """(profiles,): max(P − s, 0), with the s at which the weighted mean of P falls by `size`."""
    return np.maximum(success - brentq(lambda shift: weights @ np.minimum(success, shift) - size, 0, 1), 0)


def _populations(pilot: Calibration, gap: float, focal_share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The profiles' probabilities in the reference group, in the focal group, and among persons with counterparts.

    The focal group's are π(α) exp(−t Σₖ αₖ), rescaled, with the t that lowers the mean rate of mastery by `gap`. The
    last are the overlap weights, π_R π_F over the two groups' mixture.
    """
    logs, mastered = np.log(pilot.profile_probabilities + LEAST_PROBABILITY), pilot.design.profiles.sum(axis=1)

    def tilted(tilt: float) -> np.ndarray:
        return softmax(logs - tilt * mastered)

    def gap_at(tilt: float) -> float:
        return float((tilted(0) - tilted(tilt)) @ mastered / len(pilot.attributes))

    if not (least := gap_at(-STEEPEST_TILT)) <= gap <= (most := gap_at(STEEPEST_TILT)):
        raise UserError(
            f"--gap is {gap:g}, but this pilot's rates of mastery can differ only by {np.ceil(least * 100) / 100:g} to "
            f"{np.floor(most * 100) / 100:g}. It is a difference in the share of masters, not in standard deviations."
        )
    reference, focal = tilted(0), tilted(brentq(lambda tilt: gap_at(tilt) - gap, -STEEPEST_TILT, STEEPEST_TILT))
    overlap = reference * focal / ((1 - focal_share) * reference + focal_share * focal)
    return reference, focal, overlap / overlap.sum()


@dataclass(frozen=True)
class DifQuestion:
    """A checked question, with the settings and the factors of its study."""

    pilot: Calibration
    settings: dict[str, Any]
    search: Search

    name: ClassVar[str] = "dif"
    outcome: ClassVar[str] = "flagged"
    measure: ClassVar[str] = "power"
    measures: ClassVar[str] = 'mean_effect = { mean = "effect" }\nany_false_flag = { mean = "flags_a_fair_item" }'

    @classmethod
    def checked(
        cls,
        pilot: Calibration,
        size: float,
        power: float = 0.8,
        item: str | Sequence[str] = (),
        focal_share: float = 0.5,
        gap: float = 0.0,
        *,
        missing: float,
        max_persons: int,
        replications: int | None,
    ) -> "DifQuestion":
        size, power = number("dif", size, 0.001, 0.9), number("power", power, 0.1, 0.99)
        focal_share, gap = number("focal-share", focal_share, 0.001, 0.999), number("gap", gap, -1, 1)
        named = [item] if isinstance(item, str) else list(item)
        if unknown := [name for name in named if name not in pilot.items]:
            raise UserError(f"The pilot has no item {unknown[0]!r}. Choose from {listed(pilot.items)}.")
        pass_rates = _populations(pilot, gap, focal_share)[2] @ success_by_profile(pilot)
        rows = sorted(set(map(pilot.items.index, named))) or np.flatnonzero(pass_rates > size).tolist()
        if too_hard := [row for row in rows or [int(pass_rates.argmax())] if pass_rates[row] <= size]:
            raise UserError(
                f"The chance of success on {pilot.items[too_hard[0]]} is {pass_rates[too_hard[0]]:.3f}, so it cannot "
                f"fall by {size:g}. Give a smaller --dif."
            )
        if named and 2 * len(rows) >= len(pilot.items):
            raise UserError(
                f"With DIF in {len(rows)} of {len(pilot.items)} items, it cannot be told from a difference in mastery. "
                "Name fewer than half of them, or name none to give each item DIF in turn."
            )
        least = 1.25 * MIN_GROUP / min(focal_share, 1 - focal_share)  # with room for persons who answer nothing
        if len(sizes := sample_sizes(least, max_persons, 1)) < 3:
            raise UserError(
                f"--max-persons is {max_persons:,}, but each group needs {MIN_GROUP} persons even in the smallest "
                f"sample that is tried. Raise it to {2 * least:,.0f} or more."
            )
        settings = {"size": size, "dif_rows": rows, "together": bool(named), "focal_share": focal_share, "gap": gap}
        replications = replications or REPLICATIONS
        search = Search(power, sizes, 0.5, 3, min(40, replications), replications, 1)
        return cls(pilot, settings | {"missing": missing}, search)

    @property
    def lengths(self) -> list[int]:
        return [len(self.pilot.items)]

    @property
    def description(self) -> str:
        return f"The persons needed to find DIF of {self.settings['size']:g} with a power of {self.search.goal:g}."

    def answer(self, simulations: Simulations, notes: list[str]) -> Plan:
        length, rows = len(self.pilot.items), self.settings["dif_rows"]
        found = self.search.run(partial(simulations, length))
        sizes = sorted(persons for _, persons in simulations.results)
        distances = {persons: abs(np.log(persons / (found.persons if found else sizes[-1]))) for persons in sizes}
        near = pd.concat([simulations.results[length, n][1] for n in sorted(sizes, key=distances.__getitem__)[:3]])
        notes = [self._groups(), *notes]
        if not self.settings["together"] and len(rows) < length:
            left_out = listed(np.delete(self.pilot.items, rows))
            notes.append(f"These items are too hard to have DIF of this size, and were never given any: {left_out}.")
        if untested := sorted(set(near["target"]) - set(near["target"][near["tested"].astype(bool)])):
            notes.append(
                f"dif cannot test {listed(untested)} in any sample, as a rule because no other item asks for one of "
                "its attributes. Add items that do."
            )
        if found is None:
            return simulations.plan("power", self._out_of_reach(simulations, sizes, bool(untested)), notes, {})
        notes.append(
            f"Near the answer, dif reported a mean effect of {near['effect'].mean():.3f}, and also flagged a fair item "
            f"in {near.groupby(['persons', 'replication'])['flags_a_fair_item'].first().mean():.0%} of the samples."
        )
        summary = self._in_words(found) + (_by_item(near) if len(rows) > 1 else "")
        return simulations.plan("power", summary, notes, {length: found})

    def _where(self) -> str:
        names = [self.pilot.items[row] for row in self.settings["dif_rows"]]
        if not self.settings["together"]:
            return "one item, on average over which item it is"
        return names[0] if len(names) == 1 else f"{joined(names)}, on average over these items"

    def _groups(self) -> str:
        gap, size = self.settings["gap"], self.settings["size"]
        mastery = (
            f"The focal group's rates of mastery are {abs(gap):g} {'below' if gap > 0 else 'above'} the pilot's. Where "
            "mastery has degrees, such a gap costs more power than it does here."
            if gap
            else "The groups are taken to have equal mastery. If they differ, give --gap."
        )
        return f"DIF lowers the focal group's chance of success by {size:g} at equal proficiency. {mastery}"

    def _in_words(self, found: Answer) -> str:
        in_focal = round(found.persons * self.settings["focal_share"])
        fewest = " No smaller sample was tried." if found.persons == self.search.sizes[0] else ""
        return (
            f"Plan for {persons_in_words(found)}: {found.persons - in_focal:,} in the reference group and {in_focal:,} "
            f"in the focal group.{fewest} With them dif has a power of {found.value:.3f} (Monte Carlo error "
            f"{found.mcse:.3f}) to flag DIF of {self.settings['size']:g} in {self._where()}."
        )

    def _out_of_reach(self, simulations: Simulations, sizes: Sequence[int], has_untested: bool) -> str:
        last = simulations.point(len(self.pilot.items), sizes[-1])
        reached = (
            f"With {counted(last.persons, 'person')}, dif has a power of {last.value:.2f} (Monte Carlo error "
            f"{last.mcse:.2f}) to flag DIF of {self.settings['size']:g} in {self._where()}."
        )
        if has_untested:
            return f"{reached} More persons will not help an item that dif cannot test: add items for its attributes."
        cures = ["a larger --dif", "a lower --power"]
        cures += ["groups of equal size"] * (self.settings["focal_share"] != 0.5)
        cures += ["groups of more equal mastery"] * (self.settings["gap"] != 0)
        return (
            f"{reached} So that many will not do for a power of {self.search.goal:g}. If the curve is still rising, "
            f"raise --max-persons. What else helps is {', or '.join(cures)}."
        )


def _by_item(results: pd.DataFrame) -> str:
    by_item = results["flagged"].astype(float).groupby(results["target"]).agg(["mean", "sem"]).sort_values("mean")
    if not by_item["sem"].max() <= ROUGHEST_BY_ITEM:
        return " Power differs by item. To plan for one item, name it alone with --item."
    (hardest, low), (easiest, high) = by_item["mean"].iloc[[0, -1]].items()
    return (
        f" Power differs by item: over the samples of {results['persons'].min():,} to {results['persons'].max():,} "
        f"persons it was from {low:.2f} for {hardest} to {high:.2f} for {easiest}, with Monte Carlo errors of up to "
        f"{by_item['sem'].max():.2f}. To plan for one item, name it alone with --item."
    )
