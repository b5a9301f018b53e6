"""Differential item functioning: items that work differently for persons of the same proficiency in different groups.

`analysis` has `dif`, which checks its input into a `Sample` and runs each of the `methods` on it. Every method gives an
`Outcome`. The methods are in `propensity` (the default), `matched` and `model_based`, or are functions of plain arrays,
which `array_tests` calls. `findings` has the result, with its tables and sentences.
"""

from studyrunner.cdm.differential.analysis import dif
from studyrunner.cdm.differential.findings.result import Dif
from studyrunner.cdm.differential.methods import METHODS

__all__ = ["METHODS", "Dif", "dif"]
