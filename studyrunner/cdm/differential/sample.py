"""The groups' responses, and the work that several DIF methods share. Each part is computed once, when first used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, wraps
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from studyrunner.cdm.data import MISSING, Data
from studyrunner.cdm.differential.forms import tabulate
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.patterns import Patterns, pack
from studyrunner.cdm.estimation.starts import best_of_starts
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import Hierarchy, bits
from studyrunner.cdm.qmatrix.groups import departures, groups_disagree
from studyrunner.cdm.qmatrix.search import smooth_structure
from studyrunner.cdm.qmatrix.suggestion import suggest
from studyrunner.cdm.scales import Steps
from studyrunner.cdm.survey import Survey

T = TypeVar("T")
PERSONS_PER_PROFILE = 5  # with fewer, free profile probabilities fit noise, and tests that rest on them flag too much


@dataclass(frozen=True, repr=False)
class Sample:
    """The checked arguments of `dif`. A method adds to `notes` what its user should know.

    With partial credit, arrays of items are arrays of `steps`, as in `Data`.
    """

    data: Data
    models: Sequence[str]  # one for each item
    hierarchy: Hierarchy
    anchors: np.ndarray | None  # (items,), bool: the items that the user takes to be free of DIF
    rng: Any = 0
    notes: list[str] = field(default_factory=list)
    computed: dict[Callable[..., Any], Any] = field(default_factory=dict)  # by the functions marked `once`

    @cached_property
    def tested(self) -> np.ndarray:
        """(items,), bool"""
        return np.ones(len(self.data.items), bool) if self.anchors is None else ~self.anchors

    @property
    def candidate_anchors(self) -> np.ndarray:
        """(items,), bool: those that persons may be matched on, which are all unless the user named anchors."""
        return self.tested if self.anchors is None else self.anchors

    @cached_property
    def steps(self) -> Steps:
        """One for each item, unless there is partial credit."""
        return steps_of(self.data)

    @cached_property
    def survey(self) -> Survey | None:
        """For the rows of `responses`."""
        if self.data.survey is None or self.data.group is None:
            return None
        return self.data.survey.take(np.argsort(self.data.group, kind="stable")[-len(self.group) :])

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
        """(groups,): their numbers of persons."""
        return np.array([len(responses) for responses in self.by_group])

    @cached_property
    def group(self) -> np.ndarray:
        """(persons,): the group of each row of `responses`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def answers(self) -> np.ndarray:
        """(groups, items): the number of persons who answered."""
        return tabulate(self.responses, self.group, len(self.sizes)).sum(axis=0)

    @property
    def affordable_structure(self) -> str:
        """Free profile probabilities if every group has the persons for them, and otherwise a smaller structure."""
        is_enough = self.sizes.min() >= PERSONS_PER_PROFILE * 2 ** len(self.data.attributes)
        return "free" if is_enough else smooth_structure(self.design)

    @cached_property
    def design(self) -> Design:
        """For one group, or for all taken as one."""
        return _given_design(self.data.q.tobytes(), tuple(self.models), self.hierarchy)

    def design_of(self, q: np.ndarray, structure: str, items: np.ndarray | None = None) -> Design:
        """For one group with the Q-matrix `q`, which has rows for all items or for the `items` (all items,), bool."""
        models = self.models if items is None else list(compress(self.models, items))
        return make_design(q, models, structure=structure, hierarchy=self.hierarchy)

    def joint_design(self, separate: np.ndarray, q: np.ndarray | None = None) -> Design:
        """A multiple-group model, in which the groups share the parameters of all items but the `separate` ones."""
        q = self.data.q if q is None else q
        return make_design(q, self.models, hierarchy=self.hierarchy, groups=len(self.sizes), separate=separate)

    @cached_property
    def patterns(self) -> Patterns:
        """For the fit of a `joint_design`."""
        return pack(
            self.responses, self.design.classes, self.sizes, weights=self.survey.weight if self.survey else None
        )

    @cached_property
    def pooled(self) -> Solution:
        """What `fit` gives for the persons of all groups as one. They stand in the data's order, not by group."""
        has_group, survey = self.data.group != MISSING, self.data.survey
        responses = self.data.responses[has_group]
        patterns = pack(responses, self.design.classes, weights=survey.weight[has_group] if survey else None)
        return best_of_starts(self.design, responses, None, 0, patterns=patterns)[0]

    @cached_property
    def common_q(self) -> np.ndarray:
        """(items, attributes), bool: the rows that the search of the Q-matrix finds for all groups alike.

        They are those that `qcheck` suggests for the pooled responses. Where it changes a row and some group has rows
        of its own, that group's answers to those items are left out, so that their misfit moves no other row.
        A saturated or additive item keeps an attribute that `qcheck` finds needless, as it includes the shorter row.
        The search by group assumes a simple random sample, so under a design no group has rows of its own.
        """
        survey = self.data.survey and self.data.survey.take(np.flatnonzero(self.data.group != MISSING))
        q = suggest(self.pooled, survey=survey, levels=self.data.levels)[0]
        may_differ = not survey and (q != self.data.q).any()
        if may_differ and groups_disagree(self.pooled, self.by_group, q) and self._departures.any():
            shared = np.where(self._departures[self.group] > 0, np.int8(MISSING), self.responses)
            q = suggest(best_of_starts(self.design, shared, None, 0)[0], levels=self.data.levels)[0]
        is_general = np.array([MODELS[model].is_saturated or MODELS[model].additive for model in self.models])
        return np.where(((q <= self.data.q).all(axis=1) & is_general)[:, None], self.data.q, q)

    def own_rows(self, items: np.ndarray) -> np.ndarray:
        """(groups, items, attributes), bool: `common_q`, but for a group's own rows among `items` (items,), bool."""
        rows = np.tile(self.common_q, (len(self.sizes), 1, 1))
        if items.any() and not self.survey:
            is_own = (self._departures > 0) & items
            rows[is_own] = bits(self._departures[is_own], rows.shape[2])
        return rows

    @cached_property
    def _departures(self) -> np.ndarray:
        """(groups, items): the number of a group's own row, or 0 where it has the common one.

        The search covers every tested item, so that one which was not asked about cannot distort the others.
        """
        return departures(self.pooled, self.by_group, self.tested, self.affordable_structure)


def steps_of(data: Data) -> Steps:
    return data.steps or Steps(data.items, np.ones(len(data.items), np.intp))


def once(function: Callable[[Sample], T]) -> Callable[[Sample], T]:
    """Keep what a function gives for a sample in `Sample.computed`, so that every method which asks gets the same."""

    @wraps(function)
    def kept(sample: Sample) -> T:
        if kept not in sample.computed:
            sample.computed[kept] = function(sample)
        return sample.computed[kept]

    return kept


@lru_cache(maxsize=1)  # a study asks for the same one in every replication
def _given_design(q: bytes, models: tuple[str, ...], hierarchy: Hierarchy) -> Design:
    return make_design(np.frombuffer(q, bool).reshape(len(models), -1), models, hierarchy=hierarchy)
