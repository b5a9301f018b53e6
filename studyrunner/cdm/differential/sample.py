"""The groups' responses, and the work that several DIF methods share. Each part is computed once, when first used."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np

from studyrunner.cdm.data import MISSING, Data
from studyrunner.cdm.differential.constant import VARIES, hold_constant, with_constant
from studyrunner.cdm.differential.fits import GroupFits, is_manageable
from studyrunner.cdm.differential.matching import Matching, linked_sets
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import Patterns, pack
from studyrunner.cdm.estimation.starts import (
    BUDGET,
    SAME_MAXIMUM,
    best_of_starts,
    needs_several_starts,
    restarted,
    start_like,
)
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import Hierarchy, bits
from studyrunner.cdm.qmatrix.groups import departures, groups_disagree
from studyrunner.cdm.qmatrix.search import smooth_structure
from studyrunner.cdm.qmatrix.suggestion import suggest
from studyrunner.errors import UserError
from studyrunner.phrases import listed

MOST_CLIMBS = 3  # times that a fit is climbed again from a nested one, before its tests are given up
PERSONS_A_PROFILE = 5  # with fewer, free profile probabilities fit noise, and tests that rest on them flag too much
NOT_TESTED = "so the items whose tests rest on it are not tested. Try a simpler model."


@lru_cache(maxsize=1)  # a study asks for the same one in every replication
def _given_design(q: bytes, models: tuple[str, ...], hierarchy: Hierarchy) -> Design:
    return make_design(np.frombuffer(q, bool).reshape(len(models), -1), models, hierarchy=hierarchy)


@dataclass(frozen=True)
class Sample:
    data: Data
    models: Sequence[str]  # one for each item
    hierarchy: Hierarchy
    anchors: np.ndarray | None  # (items,), bool: items taken to be free of DIF
    rng: Any = 0
    notes: list[str] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # of the methods run so far

    @cached_property
    def tested(self) -> np.ndarray:
        """(items,), bool"""
        return np.ones(len(self.data.items), bool) if self.anchors is None else ~self.anchors

    @cached_property
    def by_group(self) -> list[np.ndarray]:
        """Each group's responses. Persons with no group are in none."""
        return [self.data.responses.compress(self.data.group == g, axis=0) for g in range(len(self.data.groups))]

    @cached_property
    def responses(self) -> np.ndarray:
        """(persons, items), in runs by group."""
        return np.concatenate(self.by_group)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(responses) for responses in self.by_group])

    @cached_property
    def group(self) -> np.ndarray:
        """Of each row of `responses`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def matchings(self) -> list[tuple[np.ndarray, Matching]]:
        """Each set of items (items,), bool, with the matching of the groups that took them. The first is of all."""
        found = []
        for items, groups in linked_sets(self.responses, self.group, self.anchors):
            responses, group = self.responses, self.group
            if not groups.all():
                responses, group = responses[groups[group]], groups.cumsum()[group[groups[group]]] - 1
                names = list(compress(self.data.groups, groups))
                self.notes.append(
                    f"The matched tests compare {listed(compress(self.data.items, items))} among the groups "
                    f"{listed(names)}, on the items that those share, with {names[0]} as the reference."
                )
            found.append((items, Matching(responses, group, int(groups.sum()), self.anchors, self.rng)))
        if any(matching.is_thinned for _, matching in found):
            self.notes.append(
                "The groups omit so differently that their scores cannot be compared. For the matched tests, "
                "answers were dropped at random until the groups omitted alike."
            )
        return found

    @property
    def affordable_structure(self) -> str:
        """Free profile probabilities if every group has the persons for them."""
        is_enough = self.sizes.min() >= PERSONS_A_PROFILE * 2 ** len(self.data.attributes)
        return "free" if is_enough else smooth_structure(self.design)

    @cached_property
    def design(self) -> Design:
        """For one group, or for all taken as one."""
        return _given_design(self.data.q.tobytes(), tuple(self.models), self.hierarchy)

    @cached_property
    def patterns(self) -> Patterns:
        """For a fit to all groups together."""
        return pack(self.responses, self.design.classes, self.sizes)

    @cached_property
    def fits(self) -> GroupFits:
        """Each group with its own parameters for all items but the anchors."""
        if self.anchors is None:
            return self.alone([self.design] * len(self.sizes))
        plan = self.joint_design(self.tested)
        if not is_manageable(plan):
            raise UserError(
                f"With anchors, the groups' {plan.n_item_parameters:,} item parameters are too many for one fit. "
                "Leave the anchors out, which model-based methods do not need, or compare fewer groups at a time."
            )
        return self._checked([self.best(plan, tolerance=tolerances.WALD)], tolerances.WALD)

    def fits_from(self, nested: Solution) -> GroupFits:
        """Climb `fits` again from a `nested` model's fit that beats them. Tests that follow get the better fits."""
        vars(self)["fits"] = self.fits.climbed_from(nested, tolerances.WALD)
        return self.fits

    @cached_property
    def blind(self) -> Solution:
        """What `fit` gives for the persons of all groups as one. They stand in the data's order, not by group."""
        return best_of_starts(self.design, self.data.responses[self.data.group != MISSING], None, 0)[0]

    @cached_property
    def common_q(self) -> np.ndarray:
        """(items, attributes), bool: the rows that the search finds for all groups alike.

        They are those that `qcheck` suggests for the pooled responses. Where it changes a row and some group has rows
        of its own, that group's answers to those items are left out, so that their misfit moves no other row.
        A general item keeps an attribute that `qcheck` finds needless, as its model includes the shorter row.
        """
        q = suggest(self.blind)[0]
        if (q != self.data.q).any() and groups_disagree(self.blind, self.by_group, q) and self._departures.any():
            shared = np.where(self._departures[self.group] > 0, np.int8(MISSING), self.responses)
            q = suggest(best_of_starts(self.design, shared, None, 0)[0])[0]
        is_nested = (q <= self.data.q).all(axis=1) & np.array([not MODELS[model].rule for model in self.models])
        return np.where(is_nested[:, None], self.data.q, q)

    def own_rows(self, items: np.ndarray) -> np.ndarray:
        """(groups, items, attributes), bool: `common_q`, but for a group's own rows among `items` (items,), bool."""
        rows = np.tile(self.common_q, (len(self.sizes), 1, 1))
        if items.any():
            is_own = (self._departures > 0) & items
            rows[is_own] = bits(self._departures[is_own], rows.shape[2])
        return rows

    @cached_property
    def _departures(self) -> np.ndarray:
        """The search covers every tested item, so that one which was not asked about cannot distort the others."""
        return departures(self.blind, self.by_group, self.tested, self.affordable_structure)

    def design_of(self, q: np.ndarray, structure: str) -> Design:
        return make_design(q, self.models, structure=structure, hierarchy=self.hierarchy)

    def joint_design(self, separate: np.ndarray, q: np.ndarray | None = None) -> Design:
        """For all groups, which share the parameters of all items but the `separate` ones."""
        q = self.data.q if q is None else q
        return make_design(q, self.models, hierarchy=self.hierarchy, groups=len(self.sizes), separate=separate)

    def pooled(self, responses: np.ndarray, items: np.ndarray) -> Solution:
        """A rough fit to some items that is blind to the groups, for classifying persons."""
        models = [model for model, kept in zip(self.models, items, strict=True) if kept]
        plan = make_design(self.data.q[items], models, structure=self.affordable_structure, hierarchy=self.hierarchy)
        return best_of_starts(plan, responses.compress(items, axis=1), None, 0, tolerance=tolerances.ROUGH)[0]

    def best(
        self,
        plan: Design,
        like: GroupFits | None = None,
        *,
        starts: int | None = None,
        tolerance: float = tolerances.STATISTIC,
    ) -> Solution:
        """The best fit of a `joint_design` to all groups together, by `fit`'s rule for the number of starts.

        Parameters
        ----------
        plan
            From `joint_design`.
        like
            Fits of the same groups, which give the first start. An attribute that is constant in them stays so.
        starts
            Their number, in place of the rule's.
        tolerance
            On the log-likelihood.

        Returns
        -------
        Solution
            No test should be reported from it unless it has `converged`.
        """
        plan = with_constant(plan, like.constant if like else None)
        first = start_like(plan, like.solutions) if like else None
        return best_of_starts(
            plan, self.responses, starts, 0, patterns=self.patterns, first=first, tolerance=tolerance
        )[0]

    def alone(self, plans: Sequence[Design], tolerance: float = tolerances.WALD) -> GroupFits:
        """Each group's best fit under its own plan. Where there are several starts, `blind` gives one more."""
        solutions = []
        for plan, responses in zip(plans, self.by_group, strict=True):
            solution = best_of_starts(plan, responses, None, 0, tolerance=tolerance, budget=BUDGET / len(plans))[0]
            if needs_several_starts(plan, len(responses)):
                solution = restarted(solution, start_like(plan, [self.blind]), tolerance)
            solutions.append(solution)
        return self._checked(solutions, tolerance)

    def is_maximum(self, fits: GroupFits, nested: Solution | None = None) -> bool:
        """Whether `fits` have converged and no `nested` fit beats them. If not, a note says that tests are missing."""
        if not fits.converged:
            self.notes.append(f"A fit did not converge, {NOT_TESTED}")
        elif nested and nested.loglik > fits.loglik + SAME_MAXIMUM:
            self.notes.append(f"A fit stays short of its maximum, {NOT_TESTED}")
        else:
            return True
        return False

    def _checked(self, solutions: Sequence[Solution], tolerance: float) -> GroupFits:
        """The fits with their constant attributes held so, and the notes that they call for."""
        solutions, constant = hold_constant(solutions, self.by_group, lambda: self.blind, tolerance)
        for g, k in np.argwhere(constant != VARIES):
            self.notes.append(
                f"Next to nobody in the group {self.data.groups[g]} {'lacks' if constant[g, k] else 'has'} "
                f"{self.data.attributes[k]}. The tests of item parameters leave out those that only such persons "
                "would inform."
            )
        fits = GroupFits(solutions, constant if (constant != VARIES).any() else None)
        self.is_maximum(fits)
        return fits
