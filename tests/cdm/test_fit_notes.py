"""A fit warns of what its data show, and of nothing else."""

import numpy as np
import pytest

from studyrunner import cdm
from tests.cdm.twins import simulated
from tests.shared import dataset


@pytest.mark.parametrize(
    ("items", "booklets", "needed"),
    [(30, 1, 3 * (60 + 15)), (60, 1, 3 * (120 + 15)), (300, 1, 3 * (120 + 15)), (300, 10, 3 * (600 + 15))],
)
def test_the_sample_needed_stops_growing_with_the_items_that_a_person_answers(items, booklets, needed, tmp_path):
    responses, q, *_ = simulated(1, needed, q=cdm.draw_q(items, 4, rng=1))
    responses[np.arange(needed)[:, None] % booklets != np.arange(items) % booklets] = -1
    assert not cdm.fit(responses, q, starts=1).calibration.sample_notes
    short = cdm.fit(responses[1:], q, starts=1)
    assert f"needs about {needed:,}." in short.notes[0]
    short.save(tmp_path / "fit.json")
    assert cdm.load(tmp_path / "fit.json").sample_notes == [short.notes[0]]


def test_a_fall_between_overlapping_intervals_is_not_stated_as_fact():
    """G-DINA has 445 parameters for these 536 persons, and some of its estimates fall from 1 to 0."""
    responses, q, _ = dataset("fraction")
    (note,) = (note for note in cdm.fit(responses, q, model="gdina").notes if "falls with" in note)
    assert note.endswith("may well be chance.")
