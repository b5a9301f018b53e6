import base64
from xml.etree import ElementTree

import numpy as np

from studyrunner import cdm
from studyrunner.report.classes import Classes
from tests.cdm import twins


def test_a_panel_draws_each_class_at_its_observed_rate():
    q = np.tile(np.eye(2, dtype=bool), (20, 1))  # so long a test that every person's class is all but certain
    responses, _, _, profiles = twins.simulated(1, 800, q=q, noise=(0.05, 0.15))
    image = Classes(cdm.fit(responses, q)).section(["item1"])[1].images[0]
    svg = ElementTree.fromstring(base64.b64decode(image.address.partition(",")[2]))
    texts = {text.text: text for text in svg.iterfind("{*}text")}
    top, bottom = (float(texts[label].get("y")) for label in ("1.0", "0.0"))
    heights = {dot.get("cx"): (bottom - float(dot.get("cy"))) / (bottom - top) for dot in svg.iterfind("{*}circle")}
    for profile in twins.every_profile(2):
        drawn = heights[texts["".join(map(str, profile))].get("x")]
        assert abs(drawn - responses[(profiles == profile).all(axis=1), 0].mean()) < 0.001


def test_the_band_of_chance_holds_95_percent_of_the_classes_under_unequal_weights():
    """The band of a simple random sample would hold about 78% of them."""
    rng, q, inside = np.random.default_rng(1), np.tile(np.eye(4, dtype=bool), (10, 1)), []
    for _ in range(4):
        responses = cdm.simulate(cdm.draw_profiles(4000, 4, rng=rng), q, 0.15, 0.15, rng=rng)
        for own in Classes(cdm.fit(responses, q, weight=rng.lognormal(0, 1, 4000))).by_item:
            inside.append(np.abs(own.observed - own.expected) < 1.96 * own.error)
    assert 0.94 < np.mean(inside) < 0.98  # the fit takes up two of each item's 16 degrees of freedom
