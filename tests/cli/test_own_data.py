import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from scipy.stats import chi2

from studyrunner import cdm
from studyrunner.cli import output
from studyrunner.errors import UserError
from tests.files.commands import command, printed
from tests.shared import reference, shared


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("own data")
    command("simulate", "-o", made)
    return made


@pytest.fixture
def files(folder):
    return folder / "responses.csv", "--q", folder / "q.csv"


@pytest.fixture
def truth(folder):
    return pd.read_csv(folder / "true_items.csv", index_col="item")


def real(name):
    return shared("data", name, "responses.csv"), "--q", shared("data", name, "q.csv")


def fitted(*words):
    return json.loads(command("fit", *words, "--format", "json").stdout)


def test_fit_prints_the_reference_estimates():
    found, expected = fitted(*real("ecpe")), reference("ecpe", "models.csv", index_col="model").loc["dina"]
    assert found["loglik"] == pytest.approx(expected["loglik"], abs=0.001)
    assert found["converged"] is True
    guesses = reference("ecpe", "dina_items.csv")["guess"].tolist()
    assert [item["guess"] for item in found["items"]] == pytest.approx(guesses, abs=0.002)


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ([], 40 + 7),
        (["--item-model", "ITEM10=gdina"], 40 + 6 + 7),
        (["--model", "acdm", "--item-model", "item10=dina", "--monotone", "--starts", 2], 40 + 6 + 2 + 7),
        (["--structure", "independent"], 40 + 3),
        (["--hierarchy", "a1,a2,a3"], 40 + 3),
        (["--ignore", "item20"], 38 + 7),
    ],
)
def test_options_reach_the_model(files, options, parameters):
    assert fitted(*files, *options)["n_parameters"] == parameters


def test_a_small_sample_gets_the_standard_errors_that_python_gives(tmp_path):
    command("simulate", "-o", tmp_path, "--persons", 100)
    responses, q = tmp_path / "responses.csv", tmp_path / "q.csv"
    expected = cdm.fit(pd.read_csv(responses), pd.read_csv(q)).items["guess_se"]
    assert printed("fit", responses, "--q", q)["guess_se"].tolist() == pytest.approx(expected.tolist())


def test_a_strong_prior_moves_the_posterior(files):
    sampling = ["--estimator", "mcmc", "--draws", 50, "--burn-in", 20, "--chains", 2, "--prior", "guess=1e5,9e5"]
    posterior = printed("fit", *files, *sampling, "--table", "posterior", index_col="parameter")
    assert posterior.loc["guess[item03]", "mean"] == pytest.approx(0.1, abs=0.002)


def test_a_saved_fit_scores_persons_as_the_fit_did(files, folder, tmp_path):
    command("fit", *files, "--save", tmp_path / "fit.json", "--persons", tmp_path / "persons.csv")
    persons = pd.read_csv(tmp_path / "persons.csv", dtype={"id": str})
    profiles = pd.read_csv(folder / "true_profiles.csv")
    assert ((persons["mastery_A1"] > 0.5) == profiles["A1"]).mean() > 0.9
    pd.read_csv(files[0], dtype=str).iloc[[6], ::-1].to_csv(tmp_path / "new.csv", sep=";", index=False)
    (scored,) = printed("score", tmp_path / "new.csv", "--fit", tmp_path / "fit.json", dtype={"id": str}).to_dict(
        "records"
    )
    assert scored["id"] == "0007"
    assert scored == pytest.approx(persons.iloc[6].to_dict())


def test_dif_finds_the_planted_items(files, truth):
    table = printed("dif", *files, "--group", "group")
    assert list(table.columns[:7]) == ["item", "method", "statistic", "df", "p_value", "p_adjusted", "flagged"]
    found = table[table["verdict"] == "different parameters"]
    assert set(found["item"]) == set(truth.index[truth["focal_slip"] > truth["slip"]])
    assert (found["delta_slip"] > 0).all()


def test_dif_takes_a_reference_anchors_and_three_groups(tmp_path):
    command("simulate", "-o", tmp_path, "--groups", 3, "--missing", 0.1)
    words = [tmp_path / "responses.csv", "--q", tmp_path / "q.csv", "--group", "GROUP", "--reference", "focal2"]
    anchors = [word for number in range(1, 7) for word in ("--anchor", f"Item0{number}")]
    table = printed("dif", *words, *anchors, "--method", "wald_complete")
    assert table["item"].tolist() == [f"item{number:02}" for number in range(7, 21)]
    assert set(table["df"]) == {4}
    assert "Groups: focal2 (666), " in command("dif", *words, "--method", "mh").stderr


def test_itemfit_gives_what_python_gives_with_that_seed(files, truth):
    table = printed("itemfit", *files, "--resamples", 50, "--seed", 3)
    fit = cdm.fit(pd.read_csv(files[0]), pd.read_csv(files[2]), rng=3)
    assert table["p_value"].tolist() == pytest.approx(
        cdm.item_fit(fit, resamples=50, rng=3).to_frame()["p_value"].tolist()
    )
    assert table.set_index("item")["statistic"].idxmax() == truth["omitted_attribute"].first_valid_index()


def test_qcheck_saves_the_true_q_matrix(files, truth, tmp_path):
    command("qcheck", *files, "--save-q", tmp_path / "better.csv")
    expected = pd.read_csv(files[2], index_col="item")
    for item, attribute in truth["omitted_attribute"].dropna().items():
        expected.loc[item, attribute] = 1
    assert pd.read_csv(tmp_path / "better.csv", index_col="item").equals(expected)


def test_modelfit_compares_models(files):
    table = printed("modelfit", *files, "--model", "dina,independent", "--model", "dina", "--resamples", 19)
    assert table["lr_df"][0] == 4
    assert table["lr_statistic"][0] == pytest.approx(2 * table["loglik"].diff()[1], abs=0.01)
    assert table["m2"][0] > table["m2"][1]


def test_modelfit_without_resamples_gives_the_chi_square_test(files):
    table = printed("modelfit", *files, "--model", "dina", "--model", "gdina", "--resamples", 0)
    assert table["lr_p_value"].isna().all()
    assert table["lr_p_chi_square"][0] == pytest.approx(chi2.sf(table["lr_statistic"][0], table["lr_df"][0]))


def test_reduce_rejects_dino_for_dina_items(files):
    table = printed("reduce", *files, "--to", "dino", "--resamples", 5)
    assert len(table) == 8
    assert table["flagged"].all()


@pytest.mark.parametrize(
    "words", [["fit"], ["dif", "--group", "group"], ["qcheck"], ["itemfit", "--method", "em_q1"], ["modelfit"]], ids=str
)
def test_tables_fit_eighty_columns(words):
    lines = command(words[0], *real("timss2011"), *words[1:]).stdout.splitlines()
    assert len(lines) > 10
    assert max(map(len, lines)) <= 80


def test_the_default_dif_test_is_one_table_at_eighty_columns(files):
    assert command("dif", *files, "--group", "group").stdout.count("item01") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--item-model", "item99=dino"], "no item 'item99'"),
        (["--item-model", "dino"], "takes ITEM=MODEL"),
        (["--hierarchy", "A1"], "parted by a comma"),
        (["--prior", "guess=low"], "takes numbers"),
        (["--table", "posterior"], "no table 'posterior'"),
        (["--missing", "0"], "0 and 1 are responses"),
        (["--report", "report.pdf"], r"End its name in \.html"),
        (["--persons", "absent/persons.csv"], "no folder absent"),
    ],
)
def test_a_wrong_option_is_explained(files, options, message):
    with pytest.raises(UserError, match=message):
        command("fit", *files, *options)


def test_no_command_overwrites_what_it_reads(files, folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for words in (
        ["fit", *files, "--persons", files[0]],
        ["itemfit", *files, "--report", files[2]],
        ["qcheck", *files, "--save-q", files[2]],
        ["score", files[0], "--fit", "fit.json", "-o", files[0]],
        ["simulate", "-o", folder, "--seed", 9],
    ):
        with pytest.raises(UserError, match=r"would overwrite|holds other data"):
            command(*words)
    command("simulate", "-o", folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_closed_pipe_is_quiet_and_fit_needs_no_pandas(files):
    words = [sys.executable, "-X", "importtime", "-m", "studyrunner", "fit", *files, "--table", "persons"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        lines = process.stderr.read().splitlines()
    assert process.returncode == 0
    assert [line for line in lines if not line.startswith(("import time", "Compiling"))] == [
        "2,000 persons, 20 items, 3 attributes."
    ]
    assert not {line.split()[-1] for line in lines} & {"pandas", "matplotlib", "sqlalchemy"}


def test_only_a_terminal_is_spared_a_long_table(capsys, monkeypatch):
    output.show({"n": range(4284)})
    assert len(capsys.readouterr().out.splitlines()) == 4286
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.show({"n": range(4284)})
    shown = capsys.readouterr()
    assert len(shown.out.splitlines()) == 42
    assert "4,244 more rows" in shown.err


def test_output_is_utf8_whatever_the_code_page(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline=""))
    output.show({"name": ["漢é"]}, output.Format.csv)
    assert sys.stdout.buffer.getvalue() == "name\n漢é\n".encode()


def test_itemfit_says_when_the_sample_is_too_small(tmp_path):
    command("simulate", "-o", tmp_path, "--persons", 100, "--dif", 0)
    done = command("itemfit", tmp_path / "responses.csv", "--q", tmp_path / "q.csv", "--resamples", 20)
    assert done.stderr.strip().endswith("misfit can easily be missed.")


def test_reduce_refuses_a_constraint_that_it_would_ignore(files):
    with pytest.raises(UserError, match="--monotone would do nothing"):
        command("reduce", *files, "--monotone")
