"""The benchmarks' own bookkeeping. Nothing here is timed."""

import re
from math import inf, nan

import pytest

from benchmarks import cli, page, r, rows
from benchmarks.rows import Benchmark, Result, Settings
from benchmarks.tables import TABLES
from benchmarks.tables.python import MODELS, USUAL, drawn_shapes


def test_a_failing_row_loses_no_other_and_the_page_shows_both(tmp_path, monkeypatch):
    def table(settings):
        yield Benchmark("broken", "a", lambda: 1 / 0, 1)
        yield Benchmark("slow", "b", lambda: Result(0.5, "GDINA", 1.0, loglik=-0.25), 40)
        yield Benchmark("quick", "c", lambda: Result(0.002, "CDM", 0.1), 40)

    monkeypatch.setitem(TABLES, "features", table)
    monkeypatch.setattr(rows, "RESULTS", tmp_path)
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")
    kept = "<!-- usual -->\nearlier figures\n<!-- end -->\nProse.\n"
    page.PAGE.write_text(f"{kept}<!-- features -->\nstale\n<!-- end -->\n", encoding="utf-8")
    cli.measure("features", Settings(1, short=False), only="")
    cli.measure("features", Settings(1, short=False), only="slow")
    page.write()

    text = page.PAGE.read_text(encoding="utf-8")
    assert text.startswith(kept)
    assert "stale" not in text
    assert text.count("| slow | b | 500 ms | GDINA | 1 s | **2** | 40 | **-0.250** |") == 1
    assert "| quick | c | 2 ms | CDM | 100 ms | 50 | 40 |" in text
    assert "- broken, a: ZeroDivisionError" in text


@pytest.mark.parametrize(("cdm", "peer", "theirs"), [((1.0, -130.0), "CDM", 1.0), ((inf, nan), "GDINA", 3.0)])
def test_the_faster_package_is_the_peer_and_the_higher_gives_the_log_likelihood(cdm, peer, theirs, monkeypatch):
    monkeypatch.setattr(r, "counterparts", lambda call: dict.fromkeys(r.PACKAGES, call))
    timed = {"GDINA": (3.0, -101.0), "CDM": cdm}
    result = r.beside_faster(0.1, "fit", lambda package, name, limit: timed[package], loglik=-100.0)
    assert (result.peer, result.theirs, result.gdina, result.loglik) == (peer, theirs, 3.0, 1.0)


@pytest.mark.parametrize("seed", range(5))
def test_drawn_shapes_cover_every_model_and_number_of_attributes(seed):
    shapes = list(drawn_shapes(seed))
    assert [shape.attributes for shape in shapes] == list(range(2, 13))
    assert {shape.model for shape in shapes} == set(MODELS)
    assert not {*shapes} & {*drawn_shapes(seed + 1), *USUAL}


def test_the_page_has_a_place_for_every_table():
    places = re.findall(page.PART, page.PAGE.read_text(encoding="utf-8"))
    assert sorted(places) == sorted([*TABLES, "headline", "misses", "machine"])
