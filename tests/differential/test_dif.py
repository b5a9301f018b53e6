"""What `cdm.dif` finds in data whose truth is known, what it runs by default, and what it refuses."""

import numpy as np
import pytest

from studyrunner import cdm
from studyrunner.cdm.differential import METHODS
from studyrunner.cdm.differential.findings import mastery
from studyrunner.cdm.estimation.em import estimate
from studyrunner.errors import UserError
from tests.differential.simulated import blueprint, booklets, groups, half_at_random, one_group_omits
from tests.shared import dataset

Q = blueprint(3, 21)
HARDER = np.where(np.arange(21) == 10, -0.09, 0)


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    "design",
    [{}, {"sizes": (3000,) * 3}, {"missing": booklets}, {"missing": half_at_random}, {"missing": one_group_omits}],
    ids=["plain", "three groups", "booklets", "half missing", "one group omits"],
)
def test_every_method_singles_out_the_item_with_dif(design):
    table = cdm.dif(*groups(rng(), **{"sizes": (6000, 6000), **design}, shift=HARDER), methods=METHODS).to_frame()
    clearest = table.loc[table.groupby("method").statistic.idxmax()]
    assert set(clearest.method) == set(METHODS)
    assert set(clearest.item) == {"item11"}
    assert clearest.flagged.all()


def test_effect_sizes_recover_the_difference():
    found = cdm.dif(*groups(rng(), (30_000, 30_000), shift=HARDER), methods=METHODS).methods
    assert found["sibtest"]["beta"][10] == pytest.approx(0.09, abs=0.01)
    assert found["mh"]["odds_ratio"][10] > 1 > 0 > found["mh"]["ets_delta"][10]
    for name in ("propensity", "wald_complete", "wald_q_aware", "lr"):
        np.testing.assert_allclose(found[name]["delta_guess"], HARDER, atol=0.02)
        np.testing.assert_allclose(found[name]["delta_slip"], -HARDER, atol=0.02)


def test_sibtests_correction_removes_the_bias_of_a_difference_in_ability():
    """Matched on a short score with no correction, these fair items would favour the abler group by about 0.06."""
    group = np.repeat([0, 1], 20_000)
    rasch = rng().normal(group * -0.8)[:, None] > rng(1).logistic(np.linspace(-1, 1, 8), size=(40_000, 8))
    beta = cdm.dif(rasch, np.ones((8, 1)), group, methods=["sibtest"]).methods["sibtest"]["beta"]
    assert abs(beta.mean()) < 0.01


@pytest.mark.parametrize("model", ["dina", "dino"])
@pytest.mark.parametrize(
    ("method", "flagged"), [("propensity", ["item1", "item4", "item11"]), ("wald_q_aware", ["item11"])]
)
def test_the_verdict_tells_different_attributes_from_different_parameters(model, method, flagged):
    focal_q = Q.copy()
    focal_q[0], focal_q[3] = [0, 1, 0], [1, 0, 0]
    data = groups(rng(), (2000,) * 3, focal_q=focal_q, shift=HARDER, model=model)
    result = cdm.dif(*data, model=model, methods=[method])
    verdicts = result.verdicts.set_index("item")
    assert verdicts.verdict[verdicts.verdict != "no difference"].to_dict() == {
        "item1": "different attributes",
        "item4": "different attributes",
        "item11": "different parameters",
    }
    assert "0, 1: A1 + A2; 2: A1" in verdicts.explanation["item4"]
    assert "succeed in the group 2" in verdicts.explanation["item11"]
    assert list(result.to_frame().query("flagged").item) == flagged
    assert result.summary.startswith(f"{len(flagged)} of 21 items work")


def test_a_general_model_finds_an_attribute_that_only_one_group_needs():
    q = np.vstack([blueprint(3, 15, 1), blueprint(3, 6)])
    focal_q = q.copy()
    focal_q[18] = [0, 1, 1]
    result = cdm.dif(*groups(rng(), (4000, 4000), q, focal_q=focal_q, model="acdm"), model="acdm")
    assert list(result.verdicts.query("verdict != 'no difference'").item) == ["item19"]


def test_a_row_that_is_wrong_for_all_groups_is_a_note_and_no_difference():
    responses, _, group = groups(rng())
    wrong = Q.copy()
    wrong[3] = [0, 0, 1]
    result = cdm.dif(responses, wrong, group)
    assert set(result.verdicts.verdict) == {"no difference"}
    assert any("item4" in note and "qcheck" in note for note in result.notes)


@pytest.mark.parametrize("method", ["propensity", "wald_q_aware"])
def test_intervals_cover_the_true_differences(method):
    generator, covered = rng(), []
    for _ in range(20):
        table = cdm.dif(*groups(generator, shift=HARDER), methods=[method]).differences
        truth = np.column_stack([HARDER, -HARDER]).ravel()
        covered.append((table.lower < truth) & (truth < table.upper))
    assert 0.925 < np.mean(covered) < 0.975


def test_mastery_is_given_for_each_group():
    table = cdm.dif(*groups(rng(), (4000, 4000), mastery=(0.6, [0.3, 0.4, 0.5]))).mastery
    assert list(table.group) == ["0"] * 3 + ["1"] * 3
    np.testing.assert_allclose(table.mastery, [0.6, 0.6, 0.6, 0.3, 0.4, 0.5], atol=0.03)


def test_the_intervals_of_mastery_cover_the_truth():
    generator, truth, covered = rng(), [0.6, 0.6, 0.6, 0.3, 0.4, 0.5], []
    for _ in range(40):
        table = cdm.dif(*groups(generator, (300, 150), mastery=(0.6, truth[3:]))).mastery
        covered.append((table.lower < truth) & (truth < table.upper))
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize("sizes", [(1500, 1500), (700,) * 6])
def test_mastery_has_the_errors_of_refits_where_groups_have_their_own_items(sizes):
    sample, separate = cdm.dif(*groups(rng(), sizes))._sample, np.arange(21) % 3 == 0
    rows, generator = sample.own_rows(np.zeros(21, bool)), rng()
    table, design, rates = mastery.mastery_by_group(sample, rows, separate), sample.joint_design(separate, rows), []
    for _ in range(400):
        weighted = sample.patterns._replace(weight=generator.gamma(sample.patterns.weight))
        rates.append(estimate(design, sample.responses, patterns=weighted).profile_probabilities @ design.profiles)
    np.testing.assert_allclose(table["upper"] - table["lower"], 2 * 1.96 * np.std(rates, axis=0).ravel(), rtol=0.12)


def test_anchors_keep_pervasive_dif_out_of_the_matching_score():
    data = groups(rng(), (3000, 3000), shift=np.where(np.arange(21) >= 10, -0.09, 0))
    plain = cdm.dif(*data, methods=["mh"]).to_frame()
    anchored = cdm.dif(*data, methods=METHODS, anchors=[f"item{j}" for j in range(1, 8)]).to_frame()
    assert plain.flagged[7:10].all()
    assert set(anchored.item[anchored.flagged]) == {f"item{j}" for j in range(11, 22)}
    assert "item1" not in set(anchored.item)


@pytest.mark.parametrize("missing", [None, booklets, half_at_random])
def test_the_order_of_persons_and_the_choice_of_reference_change_no_statistic(missing):
    responses, q, group = groups(rng(), (400, 500, 600), missing=missing)
    order = rng().permutation(len(group))
    first = cdm.dif(responses, q, group, methods=METHODS).to_frame()
    second = cdm.dif(responses[order], q, group[order], methods=METHODS, reference=2).to_frame()
    np.testing.assert_allclose(first.statistic, second.statistic, rtol=0.02, atol=0.02)


def test_persons_with_no_group_are_left_out():
    responses, q, group = groups(rng(), (300, 300))
    with_gaps = cdm.dif(responses, q, np.where(np.arange(600) % 7, group, np.nan)).to_frame()
    kept = np.arange(600) % 7 > 0
    assert with_gaps.equals(cdm.dif(responses[kept], q, group[kept]).to_frame())


def test_an_item_is_compared_among_the_groups_that_took_it():
    responses, q, group = groups(rng(), (400,) * 3)
    responses[group == 0, 0] = responses[group > 0, 1] = -1
    result = cdm.dif(responses, q, group, methods=METHODS)
    for name, columns in result.methods.items():
        assert columns["df"][2] == 2 * columns["df"][0] > 0
        assert np.isnan(columns["p_value"][1])
        assert any(note.startswith(f"{name} cannot test item2:") for note in result.notes)
    assert "could not be tested" in result.verdicts.explanation[1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(25))
def test_odd_small_data_give_p_values_or_a_note(seed):
    generator = rng(seed)
    attributes = generator.integers(1, 5)
    sizes, items = generator.integers(25, 80, generator.integers(2, 5)), generator.integers(attributes + 1, 14)
    responses, q, group = groups(generator, sizes, blueprint(attributes, items))
    responses[:, 1:][generator.random((len(group), items - 1)) < generator.choice([0, 0.6]) * group[:, None] / 3] = -1
    responses[:, -1] = generator.choice([0, 1])
    result = cdm.dif(responses, q, group, methods=METHODS, model=generator.choice(["dina", "dino", "gdina", "rrum"]))
    table = result.to_frame()
    assert not table.flagged[table.item == f"item{items}"].any()
    assert (table.p_value.between(0, 1) == (table.df > 0)).all()
    assert not np.isinf(table.select_dtypes(float)).any(axis=None)
    assert len(result.verdicts) == items
    for name in set(table.method[table.df == 0]):
        assert any(note.startswith(f"{name} cannot test") for note in result.notes)


@pytest.mark.parametrize("name", ["timss2011", "verbal"])
@pytest.mark.parametrize("model", ["dina", "acdm"])
def test_real_data_give_finite_results_on_which_kindred_methods_agree(name, model):
    table = cdm.dif(*dataset(name), methods=METHODS, model=model).to_frame()
    assert np.isfinite(table.p_value).all()
    assert table.groupby("method").flagged.mean().max() < 0.2
    p_values = table.pivot(index="item", columns="method", values="p_value")
    agreement = p_values.corr("spearman")
    assert (
        min(agreement.loc["mh", "logistic"], agreement.loc["mh", "sibtest"], agreement.loc["lr", "wald_itemwise"]) > 0.5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": None}, "Pass group"),
        ({"group": np.arange(2200) // 20}, "110 groups"),
        ({"methods": ["wald"]}, "no DIF method 'wald'.*wald_complete"),
        ({"methods": []}, "No DIF method was named"),
        ({"anchors": ["item99"]}, "'item99' is not an item"),
        ({"anchors": [True] * 21}, "True is not an item"),
        ({"anchors": range(21)}, "none is left to test"),
        ({"model": "rasch", "methods": ["mh"]}, "no model 'rasch'"),
        ({"group": np.arange(2200) // 22, "anchors": [0], "methods": ["lr"]}, "too many for one fit"),
    ],
)
def test_a_mistake_is_named(options, message):
    responses, q, group = groups(rng(), (1100, 1100))
    with pytest.raises(UserError, match=message):
        cdm.dif(responses, q, **{"group": group, **options})
