"""A Wald test with each group under its own Q-matrix, which tells DIF from a difference in the attributes asked for."""

from dataclasses import replace

import numpy as np

from studyrunner.cdm.differential import calibrated
from studyrunner.cdm.differential.outcome import Outcome
from studyrunner.cdm.differential.sample import Sample
from studyrunner.cdm.differential.verdicts import changed_rows, verdict_columns
from studyrunner.cdm.estimation import tolerances
from studyrunner.cdm.results import ALPHA, holm


def compare(sample: Sample) -> Outcome:
    """The p-value is for the parameters. The verdict names different attributes first, whatever the parameters do."""
    data = sample.data
    plans = [sample.design_of(q, sample.affordable_structure) for q in sample.own_rows(sample.tested)]
    fits = sample.alone(plans, tolerances.STATISTIC)
    outcome, q = calibrated.compare(sample, fits), fits.q
    is_flagged = holm(np.where(sample.tested, outcome.p_value, np.nan)) < ALPHA
    if changes := changed_rows(data, q):
        sample.notes.append(f"wald_q_aware changed these rows of the Q-matrix; see qcheck. {changes}")
    return replace(outcome, effects=outcome.effects | verdict_columns(data, q, is_flagged, outcome.df > 0))
