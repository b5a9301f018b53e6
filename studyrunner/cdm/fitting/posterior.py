"""A model fitted by the Gibbs sampler."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.draws import Draws
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.mcmc import LEAST_ESS, Sample, check_design, effective_size, sample
from studyrunner.cdm.estimation.priors import check_priors
from studyrunner.cdm.estimation.standard_errors import Resampled, StandardErrors
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.design import Design, make_design
from studyrunner.cdm.models.items import MODELS
from studyrunner.cdm.models.profiles import labels
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import Columns, frame
from studyrunner.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class PosteriorFit(Fit):
    """Estimates are posterior means, errors are posterior standard deviations, and `loglik` is at the means.

    For an item without a rule the means are those of its coefficients, and its probabilities follow from them.
    """

    sample: Sample = field(kw_only=True)
    has_own_priors: bool = field(default=False, kw_only=True)

    estimator: ClassVar[str] = "mcmc"
    TABLES: ClassVar[tuple[str, ...]] = (*Fit.TABLES, "posterior")

    @cached_property
    def chains(self) -> dict[str, np.ndarray]:
        """The draws (chains, draws) of each parameter, by name.

        The names are such as `guess[E1]`, `intercept[E2]`, `effect[E2,skill1:skill2]` and `mastery[skill1]`.
        """
        design, draws = self.design, self.sample.draws
        names = [name for item in range(len(self.data.items)) for name in self._parameter_names(item)]
        names += [f"mastery[{attribute}]" for attribute in self.data.attributes]
        names += [f"class[{label}]" for label in labels(design.class_profiles)]
        pairs = zip(names, draws.transpose(2, 0, 1), strict=False)
        return {name: 1 - values if name.startswith("slip") else values for name, values in pairs}

    def _parameter_names(self, item: int) -> list[str]:
        function, name = self.design.item_functions[item], self.data.items[item]
        if MODELS[function.model].rule:
            return [f"guess[{name}]", f"slip[{name}]"]
        terms = function.coefficient_names([*compress(self.data.attributes, self.data.q[item])])
        return [f"intercept[{name}]", *(f"effect[{name},{term}]" for term in terms[1:])]

    @cached_property
    def _summary(self) -> Columns:
        draws = np.stack([values.ravel() for values in self.chains.values()])
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
        return {
            "parameter": list(self.chains),
            "mean": draws.mean(axis=1),
            "sd": draws.std(axis=1, ddof=1),
            "lower": lower,
            "upper": upper,
            "r_hat": self.sample.r_hat,
            "ess": effective_size(self.sample.draws),
        }

    def table(self, name: str) -> Columns:
        if name == "posterior":
            return self._summary
        columns = super().table(name)
        items, rates = self.design.n_item_parameters, len(self.data.attributes)
        if name == "coefficients":  # where they were drawn themselves, their SDs need no delta method
            has_rule = np.array([bool(MODELS[model].rule) for model in self.design.models])
            columns["se"] = np.where(has_rule[self.design.item_of_parameter], columns["se"], self._sd(0, items))
        elif name == "attributes":
            columns["mastery_se"] = np.where(columns["identified"], self._sd(items, items + rates), np.nan)
        return columns

    def _sd(self, first: int, last: int) -> np.ndarray:
        return np.asarray(self.sample.draws[:, :, first:last].std(axis=(0, 1), ddof=1))

    @property
    def posterior(self) -> "pd.DataFrame":
        """Each parameter's mean, standard deviation, central 95% interval, split R-hat and effective sample size."""
        return frame(self._summary)

    @property
    def converged(self) -> bool:
        return not self._estimation_notes()

    @cached_property
    def variation(self) -> Resampled:
        """From the few draws that keep every class. They serve the correlations; other errors come from all draws."""
        few = self.sample.thinned
        success, classes = np.hsplit((few - few.mean(axis=0)) / np.sqrt(len(few) - 1), [self.design.n_latent_groups])
        profiles = classes[:, self.design.class_of] * self.solution.within_class
        return Resampled(self.solution, success, profiles[:, None])

    @cached_property
    def errors(self) -> StandardErrors:
        blocks, ends = [], np.empty((2, self.design.n_latent_groups))
        for _, items in self.design.kinds:
            blocks.append(np.array([np.cov(self.sample.success(item).T) for item in items]))
            for item in items:
                ends[:, self.design.latent_groups(item)] = np.quantile(
                    self.sample.success(item), [0.025, 0.975], axis=0
                )
        return StandardErrors.of(self.solution, blocks, ends)

    @cached_property
    def classifier(self) -> Calibration:
        """The sampler's draws if the user chose priors, and otherwise what a fit by EM would use.

        The default uniform priors expect poor items and unrelated attributes. In a small sample their draws classify
        fewer persons rightly than those of the hierarchical prior, and understate how many.
        """
        if not self.has_own_priors:
            return super().classifier
        success, classes = np.hsplit(self.sample.thinned, [self.design.n_latent_groups])
        return replace(self.calibration, draws=Draws.rounded(success, classes, self.calibration.within_class))

    def by_em(self) -> Fit:
        return Fit(
            self.data, estimate(self.design, self.data.responses, start=self.solution.parameters), seed=self.seed
        )

    def _estimation_notes(self) -> list[str]:
        if self.sample.notes or (least := self._summary["ess"].min()) >= LEAST_ESS:
            return self.sample.notes
        return [f"The sampler has not converged: the least effective sample size is {least:.0f}. Ask for more draws."]


def sample_posterior(
    data: Data,
    design: Design,
    *,
    draws: int,
    burn_in: int,
    chains: int,
    priors: Mapping[str, Any] | None,
    rng: Any,
    progress: Progress | None,
) -> Sample:
    """Run the sampler on a user's data and priors. The sample's design says so if its items are kept monotone."""
    if data.survey:
        raise UserError(
            f"The estimator mcmc cannot allow for {data.survey.describe()}: its posterior is that of a simple random "
            "sample. Use the estimator em, or leave the design out."
        )
    check_design(design)
    if not (design.has_only_rules or design.monotone):
        design = make_design(design.q, design.models, hierarchy=design.hierarchy, monotone=True)
    return sample(
        design,
        data.responses,
        draws=draws,
        burn_in=burn_in,
        chains=chains,
        priors=check_priors(priors, data, design),
        rng=rng,
        progress=progress,
    )


def posterior_fit(data: Data, sample: Sample, seed: int, *, has_own_priors: bool) -> PosteriorFit:
    functions = enumerate(sample.design.item_functions)
    items = [function.parameters(sample.success(item, at_means=True)) for item, function in functions]
    means = np.concatenate([*items, np.sqrt(sample.class_means)])
    solution = estimate(sample.design, data.responses, start=means, max_iterations=1)
    return PosteriorFit(data, solution, "posterior", seed=seed, sample=sample, has_own_priors=has_own_priors)
