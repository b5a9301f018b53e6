"""Each report in a real browser, at the width of a laptop and of a phone."""

import pandas as pd
import pytest

from tests.files.commands import command
from tests.files.samples import HOSTILE

pytestmark = pytest.mark.slow


def opened(browser, path, has_images=True):
    """The page's visible text, after checking that it is whole, silent, self-contained and no wider than the screen."""
    page, events = browser.new_page(), []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("document.images.length > 0") == has_images
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("script, b, iframe, img:not([src^='data:'])").count() == 0
    assert events == [path.as_uri()]
    text = page.inner_text("body")
    page.close()
    return text


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """An example whose last item lacks an attribute, whose item before has DIF, and whose names are hostile."""
    folder = tmp_path_factory.mktemp("hostile")
    command("simulate", "-o", folder, "--items", 12, "--dif", 0, "--persons", 4000)
    names = {
        "item12": HOSTILE[0],
        "item11": HOSTILE[1],
        "item01": "x" * 150,
        "item02": "漢字",
        "A1": "$x^$",
        "A2": "a_b%",
    }
    responses = pd.read_csv(folder / "responses.csv").replace({"focal": "<b>$x$"})
    responses.loc[3400:, "item11"] = 0
    responses.rename(columns=names).to_csv(folder / "responses.csv", index=False)
    pd.read_csv(folder / "q.csv", index_col=0).rename(index=names, columns=names).to_csv(folder / "q.csv")
    return folder / "responses.csv", "--q", folder / "q.csv"


@pytest.mark.parametrize(
    ("words", "first", "later"),
    [
        ("fit --estimator mcmc --draws 100 --burn-in 50", "masters from non-masters", "R-hat"),
        ("fit --model gdina", "masters from non-masters", "Success in each latent group"),
        ("itemfit --resamples 300", HOSTILE[0], "The clearest gap is among"),
        ("dif --group group", HOSTILE[1], "succeed in the group <b>$x$"),
        ("dif --group group --method mh", HOSTILE[1], "On the ETS scale"),
        ("qcheck", HOSTILE[0], "but it seems to need"),
    ],
)
def test_a_report_on_own_data_leads_with_its_finding(browser, files, tmp_path, words, first, later):
    command(*words.split(), *files, "--report", tmp_path / "report.html")
    text = opened(browser, tmp_path / "report.html")
    assert first in next(line for line in text.splitlines()[2:] if line.endswith("."))
    assert later in text
    assert HOSTILE[0] in text
    assert str(files[0].parent) not in text


@pytest.mark.parametrize(
    ("words", "first", "later"),
    [
        ("modelfit --model dino --model dina", "Of 2 models, both AIC and BIC prefer dina.", "a_b%"),
        ("reduce --resamples 0", "A simpler model will do for", "$x^$ and a_b%"),
    ],
)
def test_a_report_on_models_leads_with_its_choice(browser, files, tmp_path, words, first, later):
    command(*words.split(), *files, "--report", tmp_path / "report.html")
    text = opened(browser, tmp_path / "report.html", has_images=False)
    assert first in next(line for line in text.splitlines()[2:] if line.endswith("."))
    assert later in text


def test_a_study_report_has_results_failures_and_what_reproduces_it(browser, db, tmp_path):
    command("report", "odd", "-o", tmp_path / "report.html", "--db", db)
    text = opened(browser, tmp_path / "report.html")
    assert "Finished: 12 conditions with 20 replications. 80 of 480 units failed." in text
    for expected in (
        *HOSTILE,
        "</td><script>alert(1)</script>",
        "Figure 1. Power </h3> $x$",
        "0.250\n0.112 to 0.469\npublished 0.321",
        "20 failed",
        "studyrunner run odd.toml",
        "def data(rng, *, n, label):",
        "numpy",
    ):
        assert expected in text
