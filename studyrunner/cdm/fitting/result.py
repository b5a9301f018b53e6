"""A fitted model."""

import math
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from studyrunner.cdm.data import MISSING, Data
from studyrunner.cdm.estimation.em import Solution
from studyrunner.cdm.estimation.standard_errors import (
    StandardErrors,
    Variation,
    at_least_observed,
    has_few_persons,
    kind_of_errors,
    variation,
)
from studyrunner.cdm.estimation.starts import SAME_MAXIMUM
from studyrunner.cdm.fitting import tables
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.classifier import choose_classifier
from studyrunner.cdm.fitting.fixed import fixed_notes
from studyrunner.cdm.fitting.item_checks import is_reversed, item_notes
from studyrunner.cdm.fitting.mastery import Mastery
from studyrunner.cdm.fitting.saved import save
from studyrunner.cdm.fitting.scoring import Scores, score
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.results import Columns, as_html, frame, records
from studyrunner.cdm.survey import Survey
from studyrunner.phrases import counted, listed

if TYPE_CHECKING:
    import pandas as pd

FEW_DEGREES_OF_FREEDOM = 30  # with fewer, an interval of 1.96 standard errors covers under 94%


@dataclass(frozen=True, repr=False)
class Fit:
    """The result of `fit`. Standard errors, tables and persons' classifications are computed when first asked for.

    Attributes
    ----------
    loglik, n_parameters, aic, bic, converged
        The fit as a whole. Under a sampling design, `loglik` is a pseudo-likelihood, and `aic` and `bic` are NaN.
    items, probabilities, coefficients, profiles, attributes, correlations : pandas.DataFrame
        The estimates.
    notes : tuple of str
        What was handled or deserves care.
    """

    data: Data
    solution: Solution
    asked_errors: str | None = None
    start_logliks: tuple[float, ...] = ()
    seed: int = 0  # of what is drawn later: bootstrapped errors, and the parameters that posteriors are averaged over

    estimator: ClassVar[str] = "em"
    is_grouped: ClassVar[bool] = False
    TABLES: ClassVar[tuple[str, ...]] = (
        "items",
        "probabilities",
        "coefficients",
        "profiles",
        "attributes",
        "correlations",
    )

    def __repr__(self) -> str:
        persons, items = self.n_persons, len((self.data.steps or self.data).items)
        return (
            f"Fit({self.label}, {persons} persons, {items} items, loglik={self.loglik:.3f}, converged={self.converged})"
        )

    def _repr_html_(self) -> str:
        return as_html(repr(self), self.table("items"), self.notes)

    @property
    def design(self) -> Design:
        return self.solution.design

    @property
    def maximum(self) -> Solution:
        """The solution whose likelihood was maximised. It differs from `solution` only in a fit to groups."""
        return self.solution

    @property
    def survey(self) -> Survey | None:
        """The sampling design of the persons in `maximum`."""
        return self.data.survey

    @property
    def model(self) -> str:
        """The items' model, or `mixed`."""
        names = set(self.design.models)
        return names.pop() if len(names) == 1 else "mixed"

    @property
    def label(self) -> str:
        """Such as `gdina + monotone + higher_order`."""
        design = self.design
        extras = {"monotone": design.monotone, "hierarchy": design.hierarchy, design.structure: design.prior_model}
        return " + ".join([self.model, *(name for name, present in extras.items() if present)])

    @property
    def loglik(self) -> float:
        return self.maximum.loglik

    @property
    def n_parameters(self) -> int:
        return self.maximum.design.n_parameters

    @property
    def n_estimated(self) -> int:
        """`n_parameters`, but with one probability for each class of profiles that no item tells apart."""
        design = self.design
        return self.n_parameters - (len(design.profiles) - design.classes) * (design.structure == "free")

    @property
    def n_persons(self) -> int:
        return len(self.maximum.responses)

    @property
    def aic(self) -> float:
        return math.nan if self.survey else 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.nan if self.survey else math.log(self.n_persons) * self.n_parameters - 2 * self.loglik

    @property
    def converged(self) -> bool:
        return self.solution.converged

    @cached_property
    def standard_errors(self) -> str:
        """Their kind."""
        return kind_of_errors(self.maximum, self.asked_errors, self.survey)

    @cached_property
    def variation(self) -> Variation:
        """What all the standard errors come from."""
        return variation(self.maximum, self.standard_errors, self.seed, self.survey)

    @cached_property
    def errors(self) -> StandardErrors:
        errors = self.variation.of_items()
        return at_least_observed(self.variation, errors, self.survey) if self._needs_observed_floor else errors

    @property
    def _needs_observed_floor(self) -> bool:
        """Whether the errors are a design's, in a sample too small for them."""
        return self.standard_errors in ("sandwich", "replicates") and has_few_persons(self.maximum)

    @cached_property
    def mastery(self) -> Mastery:
        return Mastery(self.variation, self.calibration.identified)

    @cached_property
    def calibration(self) -> Calibration:
        """The estimates alone. `score` takes them as exact."""
        success, prior = self.solution.probabilities, self.solution.profile_probabilities[0]
        data, sample = self.data, (self.n_persons, self.n_estimated)
        missing = np.count_nonzero(data.responses == MISSING) / data.responses.size
        return Calibration(
            data.items,
            data.attributes,
            self.design,
            success,
            prior,
            sample,
            steps=data.steps,
            levels=data.levels,
            missing=missing,
        )

    @cached_property
    def classifier(self) -> Calibration:
        """What classifies persons and is saved: the estimates, with draws around them where their error matters."""
        return choose_classifier(
            self.calibration, self.solution, self.data, self.seed, lambda: self._scores_at_estimates
        )

    @cached_property
    def _scores_at_estimates(self) -> Scores:
        return score(self.calibration, self.data)

    @cached_property
    def scores(self) -> Scores:
        """The classification of the persons who were fitted, and its accuracy."""
        return self._scores_at_estimates if self.classifier is self.calibration else score(self, self.data)

    @property
    def headline_tables(self) -> tuple[str, ...]:
        """Those of `TABLES` that tell what the persons master, which the command prints before the items."""
        return ("attributes",)

    def table(self, name: str) -> Columns:
        """One of `TABLES` as plain columns, for callers that do without pandas."""
        if name == "profiles":
            return tables.profiles(self.calibration)
        if name == "attributes":
            # At the maximum of the likelihood, a rate is the mean of the persons' probabilities. Keep it so with draws.
            rates = self.scores.rates if self.classifier.draws else self.mastery.rates[-1]
            return tables.attributes(
                self.data, self.solution, self.classifier, self.scores, rates, self.mastery.errors[-1]
            )
        if name == "correlations":
            pairs, values = tables.correlations(self.data, self.mastery)
            return tables.crossed({}, pairs, values)
        with_errors = {
            "items": tables.items,
            "probabilities": tables.probabilities,
            "coefficients": tables.coefficients,
        }
        return with_errors[name](self.data, self.solution, self.errors)

    @property
    def items(self) -> "pd.DataFrame":
        """Guess (success with none of the item's attributes) and slip (failure with all), with standard errors.

        `falls` says whether a further attribute ever lowers success, and `at_bound` whether any success is 0 or 1.
        `guess_lower`, `guess_upper`, `slip_lower` and `slip_upper` are the ends of 95% intervals.
        """
        return frame(self.table("items"))

    @property
    def probabilities(self) -> "pd.DataFrame":
        """Success for each reduced profile of an item's own attributes; for DINA and DINO, for none and all of them.

        `lower` and `upper` are the ends of its 95% interval.
        """
        return frame(self.table("probabilities"))

    @property
    def coefficients(self) -> "pd.DataFrame":
        """Each item's intercept and effects, on the scale of its model's link."""
        return frame(self.table("coefficients"))

    @property
    def profiles(self) -> "pd.DataFrame":
        """The probability of each profile, written with the first attribute leftmost."""
        return frame(self.table("profiles"))

    @property
    def attributes(self) -> "pd.DataFrame":
        """The shares of persons who master each attribute, are classified rightly on it, and are left undecided.

        `mastery` is the maximum likelihood estimate, but where persons are classified over draws of the parameters, as
        in a small sample, it is the mean of their probabilities. `mastery_se` is its standard error. An attribute that
        is not `identified` has none.
        """
        return frame(self.table("attributes"))

    @property
    def correlations(self) -> "pd.DataFrame":
        """The tetrachoric correlation and Pearson's (`phi`) of each pair of attributes, with standard errors."""
        return frame(self.table("correlations"))

    def persons(self) -> "pd.DataFrame":
        """Each person's most likely profile, posterior mastery, and decision on each attribute."""
        return self.scores.to_frame()

    def by_em(self) -> "Fit":
        """The same model at the maximum of its likelihood."""
        return self

    def _estimation_notes(self) -> list[str]:
        notes = []
        if not self.converged:
            notes.append(f"EM had not converged after {self.solution.iterations:,} iterations. Try a simpler model.")
        reached = sum(abs(loglik - self.loglik) < SAME_MAXIMUM for loglik in self.start_logliks)
        if reached < len(self.start_logliks):
            notes.append(
                f"The likelihood has local maxima: {reached} of {len(self.start_logliks)} starts reached the one "
                "reported. More starts may find a higher one."
            )
        return notes

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was handled or deserves care, in sentences."""
        model = self.calibration
        notes = [*model.sample_notes, *self.model_notes, *model.identification_notes]
        return (*notes, *item_notes(self.solution, self.data, self.errors.intervals), *self._error_notes())

    def _error_notes(self) -> list[str]:
        notes = []
        if survey := self.survey:
            notes.append(
                f"The standard errors allow for {survey.describe()}. Under such a design the log-likelihood is a "
                "pseudo-likelihood, which gives no AIC, BIC or likelihood-ratio test."
            )
            if survey.df < FEW_DEGREES_OF_FREEDOM:
                notes.append(
                    f"The design has only {counted(survey.df, 'degree')} of freedom, so the standard errors are "
                    "themselves uncertain. Go by the intervals, which use Student's t in place of 1.96."
                )
        if self._needs_observed_floor:
            notes.append(
                "There are few persons for each parameter, so the items' errors and intervals are at least those of a "
                "simple random sample, which are adjusted for that."
            )
        if self.standard_errors == "bootstrap":
            if self.asked_errors != "bootstrap":
                notes.append("There are too few persons for complete standard errors, so these are from a bootstrap.")
        elif empty := int(np.isnan(self.errors.of_probabilities).sum()):
            which = "One success probability has" if empty == 1 else f"{empty:,} success probabilities have"
            notes.append(f"{which} no standard error, as the data say next to nothing there.")
        return notes

    @property
    def model_notes(self) -> tuple[str, ...]:
        """Those that bear on any use of the model. They need no standard errors."""
        notes = [*self.data.notes, *self._estimation_notes(), *fixed_notes(self.design, self.data)]
        if self.design.classes < len(self.design.profiles):
            classes, profiles = self.design.classes, len(self.design.profiles)
            split = (
                " A class's probability is split equally among its profiles." if self.design.structure == "free" else ""
            )
            notes.append(f"The items tell apart only {classes:,} classes among the {profiles:,} profiles.{split}")
        if items := np.array(self.data.items)[is_reversed(self.solution)].tolist():
            advice = (
                "In so small a sample that may be chance; if not, check" if self.calibration.sample_notes else "Check"
            )
            notes.append(f"Non-masters do better than masters on {listed(items)}. {advice} the key and the Q-matrix.")
        return tuple(notes)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the persons, in JSON's types."""
        names = ("model", "estimator", "loglik", "n_parameters", "n_persons", "aic", "bic", "converged")
        return {
            **records({name: [getattr(self, name)] for name in names})[0],
            "structure": self.design.structure,
            "standard_errors": self.standard_errors,
            **({"design": self.survey.describe(), "design_df": self.survey.df} if self.survey else {}),
            "profile_accuracy": self.scores.profile_accuracy,
            **{name: records(self.table(name)) for name in self.TABLES},
            "notes": list(self.notes),
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write what `score` needs as JSON, which `load` reads. It holds no responses.

        Parameters
        ----------
        path : str or path
            The file to write.
        """
        save(self.classifier, path)
