"""Agreement with R on a small simulated set of our own, which needs nothing outside the checkout.

The tolerances are those of the comparison on public data, in test_reference.py.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg

from studyrunner import cdm
from studyrunner.files.read import read
from tests.cdm.twins import every_profile, fitted_table

FOLDER = Path(__file__).parent / "from_r"
R = json.loads((FOLDER / "values.json").read_text(encoding="utf-8"))


@cache
def data():
    return read(FOLDER / "responses.csv", FOLDER / "q.csv", group="group")


@pytest.mark.parametrize("model", R["models"])
def test_estimates_and_model_fit(model):
    fit, theirs = cdm.fit(data(), model=model), R["models"][model]
    order = np.argsort(theirs["profiles"])
    assert fit.loglik == pytest.approx(theirs["loglik"], abs=0.001)
    assert fit.n_parameters == theirs["n_parameters"]
    np.testing.assert_allclose(fitted_table(fit), np.array(theirs["success"])[:, order], atol=0.002)
    np.testing.assert_allclose(fit.profiles.probability, np.array(theirs["prior"])[order], atol=0.002)
    whole = cdm.model_fit(fit)
    assert whole.srmsr == pytest.approx(theirs["srmsr"], rel=0.01)
    if model != "ACDM":  # see the next test
        assert (whole.m2, whole.m2_df) == (pytest.approx(theirs["m2"], rel=0.01), theirs["m2_df"])


def test_m2_counts_only_the_parameters_that_the_margins_identify():
    """GDINA counts all 43 of the A-CDM, but the margins' Jacobian has rank 39. This sums over all 2¹⁵ patterns."""
    fit, (a, b) = cdm.fit(data(), model="acdm"), np.triu_indices(15)
    patterns, size = every_profile(15).astype(float), fit.design.n_item_parameters
    margins = patterns[:, a] * patterns[:, b]

    def probabilities(parameters):
        success = np.empty(fit.design.n_latent_groups)
        for function, latent_groups, own in fit.design.item_blocks:
            success[latent_groups] = function.probabilities(parameters[own])
        p = success[fit.design.latent_group[0]].T
        likelihoods = np.exp(patterns @ np.log(p) + (1 - patterns) @ np.log1p(-p))
        return likelihoods @ np.append(parameters[size:], 1 - parameters[size:].sum())

    estimates = np.append(fit.solution.parameters[:size], fit.solution.prior[0, :-1])
    p, steps = probabilities(estimates), np.eye(len(estimates)) * 1e-6
    jacobian = np.array([probabilities(estimates + step) - probabilities(estimates - step) for step in steps]) @ margins
    complement, x = linalg.null_space(jacobian, rcond=1e-7), data().responses
    residuals = ((x[:, a] * x[:, b]).mean(axis=0) - p @ margins) @ complement
    covariance = complement.T @ np.cov(margins.T, aweights=p, ddof=0) @ complement
    whole = cdm.model_fit(fit)
    assert whole.m2 == pytest.approx(len(x) * residuals @ np.linalg.solve(covariance, residuals), rel=1e-6)
    assert whole.m2_df == complement.shape[1] == R["models"]["ACDM"]["m2_df"] + 4


def test_standard_errors():
    ours = cdm.fit(data(), standard_errors="complete").items[["guess_se", "slip_se"]]
    np.testing.assert_allclose(ours, np.array(R["models"]["DINA"]["guess_slip"])[:, 2:], atol=0.0005)


@pytest.mark.parametrize("method", ["mh", "logistic"])
def test_dif_statistics(method):
    ours, theirs = cdm.dif(data(), methods=[method]).to_frame().statistic, np.array(R[method], dtype=float)
    assert np.isnan(theirs).sum() <= 1
    np.testing.assert_allclose(ours[~np.isnan(theirs)], theirs[~np.isnan(theirs)], atol=1e-5)
