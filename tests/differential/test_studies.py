"""The bundled DIF studies: their designs, and their rates against a separate program's and against the targets."""

import tomllib
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from studies import dif
from tests.shared import reference, shared

STUDIES = Path(dif.__file__).parent
PAPER = tomllib.loads((STUDIES / "dif_misspecified_q.toml").read_text(encoding="utf-8"))
SIX = PAPER["analyses"]["tests"]["methods"]
LARGE = [level for level in PAPER["factors"]["dif"] if level["dif_size"] == "large"]


def generate(rng, group="none", items="none", level=LARGE[0], **changes):
    deltas = {name: level[name] for name in ("delta_guess", "delta_slip")}
    settings = PAPER["settings"] | deltas | {"correlation": 0.5} | changes
    return dif.generate(rng, misspecified_group=group, misspecified_items=items, **settings)


def test_the_design_has_the_papers_357_conditions_and_its_published_values():
    assert len(list(product(*PAPER["factors"].values()))) == 357
    assert len({(level["delta_guess"], level["delta_slip"]) for level in PAPER["factors"]["dif"]}) == 17
    published = pd.read_csv(STUDIES / PAPER["published"]["file"])
    assert published.equals(pd.read_csv(shared("papers", "svetina-2018-tables.csv")))


@pytest.mark.parametrize("items", ["few", "many"])
def test_sixteen_entries_are_flipped_among_the_eligible_items(items):
    q = dif.blueprint("every_set", 5)
    for seed in range(20):
        sitting, targets = generate(np.random.default_rng(seed), "both", items, persons=20, altered_q="analyses")
        assert (sitting.q != q).sum() == 16
        assert sitting.q.any(axis=1).all()
        assert set(np.array(targets["item_attributes"])[targets["q_altered"]]) == {items}
        assert targets["is_null"].count(False) == 6


def test_a_fixed_draw_holds_the_items_still_but_not_the_persons():
    (first, tags), (second, again) = (
        generate(np.random.default_rng(n), "focal", "random", fixed_draw=7) for n in (1, 2)
    )
    assert tags == again
    assert (first.responses != second.responses).any()


def results(replications, methods, *design, levels=LARGE, keep=()):
    rng, tables = np.random.default_rng(11), []
    for replication in range(replications):
        sitting, targets = generate(rng, *design, level=levels[replication % len(levels)])
        found = dif.detect(sitting, methods=methods, keep=keep)
        tables.append(pd.DataFrame(found | {name: column * len(methods) for name, column in targets.items()}))
    table = pd.concat(tables, keys=range(replications), names=["replication"]).reset_index()
    return table.assign(rejected=table.p_value < 0.05, measure=np.where(table.is_null, "type_i_error", "power"))


@pytest.mark.slow
@pytest.mark.parametrize(("group", "items"), [("none", "none"), ("both", "random"), ("focal", "few")])
def test_rates_agree_with_the_pilot(group, items):
    keys = ["item_attributes", "method", "measure"]
    table = results(200, SIX, group, items, levels=[level for level in LARGE if level["dif_type"] == "uniform"])
    ours = table.groupby([*keys, "replication"]).rejected.mean().groupby(keys).agg(["mean", "sem"])
    pilot = reference("dif-study-pilot.csv").set_index(["dif_type", "misspecified_group", "misspecified_items", *keys])
    both = ours.join(pilot.sort_index().loc["uniform", group, items], how="inner")
    assert len(both) == 24
    assert (abs(both["mean"] - both.value) <= 4 * np.hypot(both["sem"], both.mcse)).all()


@pytest.mark.slow
def test_wald_q_aware_meets_its_targets_when_only_the_focal_q_differs():
    right = results(80, ["wald_complete", "wald_q_aware"]).groupby(["method", "measure"]).rejected.mean()
    assert right["wald_q_aware", "type_i_error"] <= 0.06
    for items in ("random", "few", "many"):
        table = results(80, ["wald_q_aware"], "focal", items, keep=["verdict"])
        rates = table.groupby("measure").rejected.mean()
        named = (table.verdict == "different attributes").groupby(table.q_altered).mean()
        assert rates["type_i_error"] <= 0.07
        assert rates["power"] >= right["wald_complete", "power"] - 0.05
        assert named[True] >= 0.9
        assert named[False] <= 0.01
