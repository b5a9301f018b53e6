"""A model fitted by the Gibbs sampler."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from studyrunner.cdm.data import Data
from studyrunner.cdm.estimation.draws import Draws
from studyrunner.cdm.estimation.em import estimate
from studyrunner.cdm.estimation.mcmc import LEAST_ESS, Priors, Sample, effective_size, sample
from studyrunner.cdm.estimation.standard_errors import StandardErrors, delta_method
from studyrunner.cdm.fitting.calibration import Calibration
from studyrunner.cdm.fitting.result import Fit
from studyrunner.cdm.models.design import Design
from studyrunner.cdm.models.profiles import labels
from studyrunner.cdm.parallel import Progress
from studyrunner.cdm.results import Columns, frame
from studyrunner.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class PosteriorFit(Fit):
    """Estimates are posterior means, errors are posterior standard deviations, and `loglik` is at the means."""

    sample: Sample = field(kw_only=True)
    has_own_priors: bool = field(default=False, kw_only=True)

    estimator: ClassVar[str] = "mcmc"
    TABLES: ClassVar[tuple[str, ...]] = (*Fit.TABLES, "posterior")

    @cached_property
    def chains(self) -> dict[str, np.ndarray]:
        """The draws (chains, draws) of each parameter, under names such as `guess[E1]` and `mastery[skill1]`."""
        design, draws = self.design, self.sample.draws
        names = [f"{kind}[{item}]" for item in self.data.items for kind in ("guess", "slip")]
        names += [f"mastery[{attribute}]" for attribute in self.data.attributes]
        names += [f"class[{label}]" for label in labels(design.class_profiles)]
        pairs = zip(names, draws.transpose(2, 0, 1), strict=False)
        return {name: 1 - values if name.startswith("slip") else values for name, values in pairs}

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
        return self._summary if name == "posterior" else super().table(name)

    @property
    def posterior(self) -> "pd.DataFrame":
        """Each parameter's mean, standard deviation, central 95% interval, split R-hat and effective sample size."""
        return frame(self._summary)

    @property
    def converged(self) -> bool:
        return not self._estimation_notes()

    @cached_property
    def errors(self) -> StandardErrors:
        size = self.design.n_item_parameters
        return delta_method(self.solution, np.cov(self.sample.draws[:, :, :size].reshape(-1, size), rowvar=False))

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
    """Run the sampler on a user's data and priors."""
    _require_simple_sample(data)
    return sample(
        design,
        data.responses,
        draws=draws,
        burn_in=burn_in,
        chains=chains,
        priors=Priors.of(priors),
        rng=rng,
        progress=progress,
    )


def _require_simple_sample(data: Data) -> None:
    if data.survey:
        raise UserError(
            f"The estimator mcmc cannot allow for {data.survey.describe()}: its posterior is that of a simple random "
            "sample. Use the estimator em, or leave the design out."
        )


def posterior_fit(data: Data, sample: Sample, seed: int, *, has_own_priors: bool) -> PosteriorFit:
    _require_simple_sample(data)
    success = sample.draws[:, :, : 2 * len(data.items)].mean(axis=(0, 1))
    means = np.append(success, np.sqrt(sample.class_means))
    solution = estimate(sample.design, data.responses, start=means, max_iterations=1)
    return PosteriorFit(data, solution, "posterior", seed=seed, sample=sample, has_own_priors=has_own_priors)
