import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.errors import UserError
from tests.cdm.twins import simulated


@pytest.mark.parametrize("design", [{"weight": np.arange(1.0, 61)}, {"cluster": np.arange(60) // 3}])
def test_the_sampler_refuses_a_survey_design(design):
    with pytest.raises(UserError, match=r"mcmc cannot allow for .* Use the estimator em"):
        cdm.fit(*simulated(1, 60)[:2], estimator="mcmc", draws=10, burn_in=0, **design)
