"""Mastery on each occasion, growth and transitions: functions of the joint class probabilities, with their errors."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise, product

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.standard_errors import Linearised
from studyrunner.cdm.fitting.mastery import Mastery, effect_interval, rate_interval
from studyrunner.cdm.fitting.wald import wald_columns
from studyrunner.cdm.models.identifiability import obstacles
from studyrunner.cdm.results import Columns, holm

LEAST_PUPILS = 0.5  # with fewer expected on one side, a share is at its bound, where the delta method gives no error


@dataclass(frozen=True, repr=False)
class Rates:
    """The estimates of a transition model. An *event* is a truth value for each joint profile."""

    data: Data  # as read, for its names
    variation: Linearised  # of the tied design
    df: np.ndarray  # (groups,): the design's, within each

    @cached_property
    def profiles(self) -> np.ndarray:
        """(occasions, attributes, joint profiles), bool"""
        return (
            self.variation.solution.design.profiles.T.reshape(len(self.data.occasions), len(self.data.attributes), -1)
            > 0
        )

    @cached_property
    def identified(self) -> np.ndarray:
        """(occasions, attributes), bool"""
        reasons = obstacles(self.variation.solution.design, self.data.attributes * len(self.data.occasions))
        return np.array([not reason for reason in reasons]).reshape(self.profiles.shape[:2])

    @cached_property
    def _shortfall(self) -> np.ndarray:
        """(groups,): see `Mastery.shortfall`."""
        return Mastery(self.variation, self.identified.ravel()).shortfall

    @property
    def groups(self) -> range:
        return range(len(self.data.groups) or 1)

    def share(self, group: int, event: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """P(event | among), followed by its gradient. A free class probability is the square of its parameter."""
        solution, among = self.variation.solution, np.ones_like(event) if among is None else among
        design, prior = solution.design, solution.prior[group]
        part, whole = design.class_totals(np.array([event & among, among])) / design.class_sizes
        result = np.zeros(1 + len(solution.parameters))
        if (whole @ prior) * solution.expected.persons[group].sum() < LEAST_PUPILS:
            return np.append(np.nan, result[1:])
        result[0] = part @ prior / (whole @ prior)
        own = result[1 + design.n_item_parameters :].reshape(design.n_groups, -1)[group]
        own[:] = 2 * np.sqrt(prior) * (part - result[0] * whole) / (whole @ prior)
        return result

    def table(
        self, names: list[tuple], heads: list[str], shares: list[np.ndarray], known: list[bool], df: np.ndarray
    ) -> Columns:
        """A row has its `names`, led by its group; its estimate, under the last of the `heads`; and its error."""
        estimate, gradient = np.array(shares)[:, 0], np.array(shares)[:, 1:]
        se = np.sqrt(np.abs(self.variation.linear.sandwich(gradient, self.variation.survey).diagonal()))
        groups, *columns = map(list, zip(*names, strict=True))
        return {
            **({"group": [self.data.groups[group] for group in groups]} if self.data.groups else {}),
            **dict(zip(heads, [*columns, estimate], strict=True)),
            **wald_columns(estimate, np.where(known, se, np.nan), df[groups]),
        }

    def _probabilities(self, names: list[tuple], heads: list[str], events: list[tuple], known: list[bool]) -> Columns:
        """A `table` of shares, each from the arguments of `share`."""
        solution, has_error = self.variation.solution, []
        for (group, event, among), is_known in zip(events, known, strict=True):
            pupils = solution.profile_probabilities[group] * solution.expected.persons[group].sum()
            has_error.append(is_known and min(pupils @ (event & among), pupils @ (~event & among)) >= LEAST_PUPILS)
        table = self.table(names, heads, [self.share(*own) for own in events], has_error, self.df)
        del table["p_value"]
        groups = [group for group, _, _ in events]
        return table | rate_interval(table[heads[-1]], table["se"] ** 2 + self._shortfall[groups], self.df[groups])

    @cached_property
    def mastery(self) -> Columns:
        data, everyone = self.data, np.ones(self.profiles.shape[2], bool)
        rows = list(product(self.groups, range(len(data.attributes)), range(len(data.occasions))))
        table = self._probabilities(
            [(g, data.attributes[k], data.occasions[t]) for g, k, t in rows],
            ["attribute", "occasion", "mastery"],
            [(g, self.profiles[t, k], everyone) for g, k, t in rows],
            [self.identified[t, k] for _, k, t in rows],
        )
        return {"mastery_se" if name == "se" else name: column for name, column in table.items()}

    @cached_property
    def transitions(self) -> Columns:
        data, states = self.data, ("not mastered", "mastered")
        steps = pairwise(range(len(data.occasions)))
        rows = list(product(self.groups, range(len(data.attributes)), steps, (0, 1), (0, 1)))
        return self._probabilities(
            [
                (g, data.attributes[k], data.occasions[s], data.occasions[t], states[before], states[after])
                for g, k, (s, t), before, after in rows
            ],
            ["attribute", "from", "to", "before", "after", "probability"],
            [(g, self.profiles[t, k] == after, self.profiles[s, k] == before) for g, k, (s, t), before, after in rows],
            [all(self.identified[[s, t], k]) for _, k, (s, t), _, _ in rows],
        )

    def growth(self, less_reference: bool = False) -> Columns:
        """Between every two occasions: in each group, or in each focal group less that in the reference group."""
        data = self.data
        pairs = combinations(range(len(data.occasions)), 2)
        rows = list(product(self.groups[less_reference:], range(len(data.attributes)), pairs))

        def change(group: int, k: int, s: int, t: int) -> np.ndarray:
            return self.share(group, self.profiles[t, k]) - self.share(group, self.profiles[s, k])

        name = "difference" if less_reference else "growth"
        table = self.table(
            [(g, data.attributes[k], data.occasions[s], data.occasions[t]) for g, k, (s, t) in rows],
            ["attribute", "from", "to", name],
            [change(g, k, *pair) - (change(0, k, *pair) if less_reference else 0) for g, k, pair in rows],
            [all(self.identified[list(pair), k]) for _, k, pair in rows],
            np.minimum(self.df, self.df[0]) if less_reference else self.df,
        )
        ends = effect_interval(table[name], table["upper"] - table[name], self._shortfall[[g for g, _, _ in rows]])
        most = 2 if less_reference else 1
        table |= {end: values.clip(-most, most) for end, values in ends.items()}
        return table | {"p_adjusted": holm(table["p_value"])} if less_reference else table
