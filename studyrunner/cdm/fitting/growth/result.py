"""The fit of a transition model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.em import Solution, estimate
from studyrunner.cdm.estimation.patterns import pack
from studyrunner.cdm.estimation.standard_errors import Linearised, with_population
from studyrunner.cdm.estimation.starts import best_of_starts
from studyrunner.cdm.fitting.calibration import Calibration, persons_needed
from studyrunner.cdm.fitting.growth.pupils import Pupils, make_pupils
from studyrunner.cdm.fitting.growth.rates import Rates
from studyrunner.cdm.fitting.growth.stability import stability
from studyrunner.cdm.fitting.item_checks import item_notes
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.fitting.scoring import Scores, score
from studyrunner.cdm.fitting.wald import df_within
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.occasions import Transitions, make_transitions
from studyrunner.cdm.results import Columns, as_html, frame, records
from studyrunner.cdm.survey import Survey
from studyrunner.errors import UserError
from studyrunner.phrases import counted, listed

if TYPE_CHECKING:
    import pandas as pd

GROWTH_TABLES = ("growth", "transitions", "stability", "differences")


@dataclass(frozen=True, repr=False)
class GrowthFit(Fit):
    """The result of `fit` with `occasion`.

    Attributes
    ----------
    attributes, growth, transitions, stability : pandas.DataFrame
        Mastery on each occasion, its change, the chances to gain and to lose it, and each item's test of drift.
    differences : pandas.DataFrame
        With groups: each one's growth less that of the reference group.
    loglik, n_parameters, n_persons, aic, bic
        Those of the transition model, in which a pupil is one person.

    Notes
    -----
    `solution` and `calibration` describe one occasion: the shared items, with the profiles' probabilities averaged
    over the occasions. That is what `save` writes, and what `score` and `simulate_from` use. `joint` is the
    transition model's own solution.

    References
    ----------
    Madison, M. J., and Bradshaw, L. P. (2018). Assessing growth in a diagnostic classification model framework.
    Psychometrika, 83, 963–990.
    """

    pupils: Pupils = field(kw_only=True)
    over_time: Transitions = field(kw_only=True)
    joint: Solution = field(kw_only=True)

    TABLES: ClassVar[tuple[str, ...]] = (
        "items",
        "probabilities",
        "coefficients",
        "profiles",
        "attributes",
        *GROWTH_TABLES,
    )

    @property
    def headline_tables(self) -> tuple[str, ...]:
        return ("attributes", "growth", *["differences"] * bool(self.data.groups), "transitions")

    def __repr__(self) -> str:
        items = (self.data.steps or self.data).items
        sizes = f"{self.n_persons} pupils, {len(self.data.occasions)} occasions, {len(items)} items"
        return f"GrowthFit({self.label}, {sizes}, loglik={self.loglik:.3f}, converged={self.converged})"

    def _repr_html_(self) -> str:
        return as_html(repr(self), self.table("growth"), self.notes)

    @property
    def maximum(self) -> Solution:
        return self.joint

    @property
    def survey(self) -> Survey | None:
        return self.pupils.data.survey

    @property
    def n_estimated(self) -> int:
        design = self.joint.design
        return self.n_parameters - (len(design.profiles) - design.classes) * design.n_groups

    @cached_property
    def standard_errors(self) -> str:
        return "sandwich"

    @cached_property
    def rates(self) -> Rates:
        group = np.arange(len(self.pupils.sizes)).repeat(self.pupils.sizes)
        assert isinstance(self.variation, Linearised)
        return Rates(self.data, self.variation, df_within(self.survey, group))

    @cached_property
    def classifier(self) -> Calibration:
        return self.calibration

    @cached_property
    def scores(self) -> Scores:
        """Each pupil's classification on every occasion, even a missed one, from the answers on all of them.

        The groups' profile probabilities are pooled, so that the same answers get the same decision in every group.
        """
        data, joint, rows = self.pupils.data, self.joint, np.argsort(self.pupils.order)
        assert data.ids is not None
        prior = with_population(joint)[-1]
        model = Calibration(data.items, data.attributes, joint.design, joint.probabilities, prior, levels=data.levels)
        survey = data.survey and data.survey.take(rows)
        return score(model, replace(data, responses=data.responses[rows], ids=data.ids[rows], survey=survey, notes=()))

    @cached_property
    def _tables(self) -> dict[str, Columns]:
        return {}

    def table(self, name: str) -> Columns:
        """One of `TABLES` as plain columns, for callers that do without pandas."""
        if name == "differences" and not self.data.groups:
            raise UserError("Differences in growth need groups. Name their column with the option group.")
        if name == "correlations":
            raise UserError("A fit with occasions gives no correlations of attributes. Fit one occasion's rows.")
        own = {
            "attributes": lambda: self.rates.mastery,
            "profiles": self._profiles,
            "growth": self.rates.growth,
            "differences": lambda: self.rates.growth(less_reference=True),
            "transitions": lambda: self.rates.transitions,
            "stability": lambda: stability(self.over_time, self.joint, self.survey, self.data.items),
        }
        if name in own and name not in self._tables:
            self._tables[name] = own[name]()
        return self._tables[name] if name in own else super().table(name)

    def _profiles(self) -> Columns:
        data = self.data
        rows = product(data.groups or [""], data.occasions, self.calibration.profile_labels(self.design.profiles))
        groups, occasions, profiles = map(list, zip(*rows, strict=True))
        shares = _by_occasion(self.joint, len(data.occasions))[: len(self.rates.groups)].ravel()
        return ({"group": groups} if data.groups else {}) | {
            "occasion": occasions,
            "profile": profiles,
            "probability": shares,
        }

    @property
    def growth(self) -> "pd.DataFrame":
        """The change in the share who master each attribute, between every two occasions, and its test."""
        return frame(self.table("growth"))

    @property
    def differences(self) -> "pd.DataFrame":
        """Each focal group's growth less that of the reference group, its test, and Holm's adjustment."""
        return frame(self.table("differences"))

    @property
    def transitions(self) -> "pd.DataFrame":
        """The probability of each state `after`, among those in a state `before`, from each occasion to the next."""
        return frame(self.table("transitions"))

    @property
    def stability(self) -> "pd.DataFrame":
        """For each item that is given more than once, the test that its probabilities are the same each time."""
        return frame(self.table("stability"))

    def by_em(self) -> Fit:
        raise UserError("This check is not available for a fit with occasions. Fit and check one occasion at a time.")

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was handled or deserves care, in sentences."""
        notes, tests = [], self.table("stability")
        if self.n_persons < (needed := persons_needed(self.n_estimated, self.design, self.calibration.missing)):
            notes.append(
                f"The sample is too small for this model: the fit has {counted(self.n_persons, 'pupil')} for "
                f"{self.n_estimated:,} distinct parameters, and needs about {needed:,}. Its errors are only a rough "
                "guide. Fit fewer occasions or attributes, or fix the items from a larger sample."
            )
        if drifting := tests["item"][tests["flagged"]].tolist():
            if steps := self.data.steps:  # a step has no column of its own, so the cure applies to its item
                drifting = list(dict.fromkeys(steps.items[steps.item[steps.names.index(name)]] for name in drifting))
            notes.append(
                f"The items do not all hold still over time: success changes on {listed(drifting)} among pupils of the "
                "same profile, which biases growth. Give such an item a column of its own for each occasion, with a "
                "row in the Q-matrix for each, or leave it out."
            )
        notes += [*self.pupils.data.notes, *self.model_notes]
        if lone := [name for name, df in zip(self.data.groups, self.rates.df, strict=False) if not df]:
            notes.append(
                f"Group {listed(lone)} lies in one cluster, or a replicate leaves it out, and so has no errors."
            )
        elif unknown := np.array(self.pupils.data.attributes)[~self.rates.identified.ravel()].tolist():
            notes.append(
                f"The items of that occasion cannot identify {listed(unknown)}. Its mastery, growth and transitions "
                "rest partly on assumption, and get no error."
            )
        elif any(np.isnan(error).any() for error in (self.rates.transitions["se"], self.rates.mastery["mastery_se"])):
            notes.append("A share that is estimated at 0 or 1 has no error. Read it as rare or usual, not as certain.")
        notes += item_notes(self.solution, self.data, self.errors.intervals)
        return tuple(dict.fromkeys(notes + self._error_notes()))

    def to_dict(self) -> dict[str, Any]:
        """Everything but the pupils, in JSON's types."""
        names = ("model", "estimator", "loglik", "n_parameters", "n_persons", "aic", "bic", "converged")
        tables = [name for name in self.TABLES if name != "differences" or self.data.groups]
        return {
            **records({name: [getattr(self, name)] for name in (*names, "standard_errors")})[0],
            **({"design": self.survey.describe(), "design_df": self.survey.df} if self.survey else {}),
            "structure": self.design.structure,
            "occasions": list(self.data.occasions),
            "profile_accuracy": self.scores.profile_accuracy,
            **{name: records(self.table(name)) for name in tables},
            "notes": list(self.notes),
        }


def fit_growth(data: Data, design: Design, starts: int | None, rng: Any, standard_errors: str | None) -> GrowthFit:
    """Fit the transition model. The `design` is that of one group on one occasion, with every item."""
    if data.covariates:
        raise UserError("Covariates cannot go with occasions. Leave them out, or give a category as the group.")
    if design.prior_model:
        raise UserError(f"Occasions cannot go with the structure {design.structure!r}. Use the free structure.")
    if standard_errors not in (None, "sandwich"):
        raise UserError(f"A fit with occasions has only sandwich errors, not {standard_errors}. Leave that choice out.")
    pupils = make_pupils(data, design.fixed)
    model, wide = make_transitions(design, pupils.given, len(pupils.sizes)), pupils.data
    patterns = pack(wide.responses, model.tied.classes, pupils.sizes, weights=_weights(wide))
    joint, logliks = best_of_starts(model.tied, wide.responses, starts, 0 if rng is None else rng, patterns=patterns)

    pooled = joint.expected.persons.sum(axis=1) @ _by_occasion(joint, len(pupils.given)).mean(axis=1)
    start = np.append(
        joint.parameters[: design.n_item_parameters], np.sqrt(design.class_totals(pooled[None] / pooled.sum()))
    )
    rows = pack(data.responses, design.classes, weights=_weights(data))
    single = estimate(design, data.responses, patterns=rows, start=start, max_iterations=1)
    single = replace(single, iterations=joint.iterations, converged=joint.converged)
    return GrowthFit(data, single, standard_errors, tuple(logliks), pupils=pupils, over_time=model, joint=joint)


def _weights(data: Data) -> np.ndarray | None:
    return data.survey.weight if data.survey else None


def _by_occasion(joint: Solution, occasions: int) -> np.ndarray:
    """(groups, occasions, profiles): the probabilities of one occasion's profiles."""
    groups, size = joint.profile_probabilities.shape
    table = joint.profile_probabilities.reshape(groups, *[round(size ** (1 / occasions))] * occasions)
    return np.stack([np.einsum(table, list(range(1 + occasions)), [0, 1 + t]) for t in range(occasions)], axis=1)
