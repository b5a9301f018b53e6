"""Random and misspecified Q-matrices, NPC and GNPC, agreement, and simulating from a fit."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.inter_rater import cohens_kappa

from studyrunner import cdm
from studyrunner.errors import UserError


def sitting(seed, persons=60, items=14, attributes=3, missing=0.0):
    rng = np.random.default_rng(seed)
    q = cdm.draw_q(items, attributes, rng=rng)
    profiles = cdm.draw_profiles(persons, attributes, correlation=0.4, rng=rng)
    responses = cdm.simulate(profiles, q, 0.2, 0.2, model="gdina", rng=rng).astype(float)
    responses[rng.random(responses.shape) < missing] = np.nan
    return responses, q, profiles


@pytest.mark.parametrize(("attributes", "identities"), list(product([1, 2, 3, 5, 8], [1, 2, 3])))
def test_drawn_q_matrices_meet_the_conditions_of_gu_and_xu(attributes, identities):
    for seed in range(15):
        items = 3 * attributes + seed
        q = cdm.draw_q(items, attributes, identities=identities, rng=seed)
        assert q.shape == (items, attributes)
        assert (q[: identities * attributes] == np.tile(np.eye(attributes), (identities, 1))).all()
        assert q.sum(axis=1).min() >= 1
        assert q.sum(axis=0).min() >= 3
        assert np.ptp(q.sum(axis=0)) <= 1
        assert all((one != other).any() for one, other in combinations(q[attributes:].T, 2))


def test_a_tight_q_matrix_with_one_identity_has_distinct_columns():
    for seed in range(30):
        q = cdm.draw_q(8, 4, sizes=[4, 4], identities=1, rng=seed)
        assert len({tuple(column) for column in q[4:].T}) == 4


@pytest.mark.parametrize(("sizes", "counts"), [([8, 0, 9, 3], [8, 0, 9, 3]), ([0.5, 0.33, 0.17], [10, 7, 3])])
def test_sizes_are_counts_or_shares(sizes, counts):
    assert np.bincount(cdm.draw_q(20, 4, sizes=sizes, rng=1).sum(axis=1))[1:].tolist() == counts


def test_every_pair_of_attributes_is_drawn_equally_often():
    pairs = Counter(tuple(cdm.draw_q(14, 4, sizes=[8, 6], rng=seed)[-1]) for seed in range(600))
    assert len(pairs) == 6
    assert all(abs(count - 100) < 35 for count in pairs.values())


@pytest.mark.parametrize("kind", ["both", "over", "under"])
def test_exactly_the_share_is_flipped_in_the_chosen_items(kind):
    for seed in range(30):
        q = cdm.draw_q(30, 5, rng=seed)
        change = cdm.misspecify(q, 0.15, kind=kind, items=range(10, 30), rng=seed) - q
        assert (np.count_nonzero(change), np.count_nonzero(change[:10])) == (15, 0)
        assert set(change.ravel()) <= {"both": {-1, 0, 1}, "over": {0, 1}, "under": {-1, 0}}[kind]
        assert (q + change).any(axis=1).all()


def test_as_many_ones_can_go_as_a_full_search_allows():
    rng = np.random.default_rng(0)
    for _ in range(60):
        q, chosen = (rng.random((4, 3)) < 0.6).astype(int), rng.random(4) < 0.8
        if not (q.any(axis=0).all() and q.any(axis=1).all()):
            continue
        ones, most = np.argwhere(q * chosen[:, None]), 0
        for dropped in product([False, True], repeat=len(ones)):
            left = q.copy()
            left[tuple(ones[list(dropped)].T)] = 0
            if left.any(axis=0).all() and left.any(axis=1).all():
                most = max(most, sum(dropped))
        wrong = cdm.misspecify(q, entries=most, kind="under", items=chosen, rng=rng)
        assert (q - wrong).sum() == most
        assert wrong.any(axis=0).all()
        assert wrong.any(axis=1).all()
        with pytest.raises(UserError, match=f"At most {most} |to {most}"):
            cdm.misspecify(q, entries=most + 1, kind="under", items=chosen, rng=rng)


def test_a_misspecified_frame_keeps_its_names():
    q = pd.DataFrame({"item": ["x", "y", "z"], "add": [1, 0, 1], "carry": [0, 1, 1]})
    wrong = cdm.misspecify(q, entries=1, kind="over", items=["y"], rng=1)
    assert wrong.to_dict("index") == {"x": {"add": 1, "carry": 0}, **{name: {"add": 1, "carry": 1} for name in "yz"}}


def plain_classification(x, q, method, rule, distance):
    """NPC and GNPC as the papers write them, a person and an item at a time."""
    profiles = sorted(product([0, 1], repeat=q.shape[1]), key=sum)
    seen = [np.flatnonzero(~np.isnan(row)) for row in x]

    def own(profile, j):
        return [profile[k] for k in np.flatnonzero(q[j])]

    def nearest(distances, current=None):
        equal = [profile for profile in profiles if distances[profile] < min(distances.values()) + 1e-9]
        return current if current in equal else equal[0]

    p = np.nanmean(x, axis=0).clip(0.05, 0.95)
    v, gate = 1 / (p * (1 - p)) if distance == "weighted" else np.ones(len(q)), {"dina": all, "dino": any}[rule]
    found = [
        nearest({a: sum(v[j] * abs(row[j] - gate(own(a, j))) for j in js) for a in profiles})
        for row, js in zip(x, seen, strict=True)
    ]
    while method == "gnpc":
        eta = {}
        for a, j in product(profiles, range(len(q))):
            c, d = int(all(own(a, j))), int(any(own(a, j)))
            answers = [x[i, j] for i in range(len(x)) if own(found[i], j) == own(a, j) and j in seen[i]]
            w = sum(y - d for y in answers) / (len(answers) * (c - d)) if answers and c != d else rule == "dina"
            eta[a, j] = w * c + (1 - w) * d
        moved = [
            nearest({a: sum((row[j] - eta[a, j]) ** 2 for j in js) for a in profiles}, current)
            for row, js, current in zip(x, seen, found, strict=True)
        ]
        if moved == found:
            break
        found = moved
    return np.array(found, dtype=bool)


@pytest.mark.parametrize("choices", list(product(["npc", "gnpc"], ["dina", "dino"], ["hamming", "weighted"])))
@pytest.mark.parametrize(("persons", "attributes", "missing"), [(50, 3, 0), (12, 4, 0.25)])
def test_classify_agrees_with_the_papers_formulas(choices, persons, attributes, missing):
    x, q, _ = sitting(3, persons, attributes=attributes, missing=missing)
    found = cdm.classify(x, q, choices[0], rule=choices[1], distance=choices[2])
    assert (found.profile == plain_classification(x, q, *choices)).all()
    ideal = found.ideal[:, found.profile @ 2 ** np.arange(attributes)[::-1]].T
    if choices[0] == "gnpc" or choices[2] == "hamming":
        assert found.distance == pytest.approx(np.nansum((x - ideal) ** 2, axis=1))


def test_ties_go_to_fewest_attributes_or_by_lot():
    x, q = np.tile([1, 0, 1, 0], (40_000, 1)), [[1, 0], [1, 0], [0, 1], [0, 1]]
    found, drawn = cdm.classify(x, q), cdm.classify(x, q, rng=1)
    assert found.tied.all()
    assert not found.profile.any()
    assert np.bincount(drawn.profile @ [2, 1]) / len(x) == pytest.approx([0.25] * 4, abs=0.01)
    assert (drawn.profile == cdm.classify(x, q, rng=1).profile).all()


def test_a_person_with_no_answers_keeps_a_row_and_counts_for_nothing():
    x, q, profiles = sitting(4)
    x[0] = np.nan
    found, others = cdm.classify(x, q), cdm.classify(x[1:], q)
    assert (found.profile[1:] == others.profile).all()
    assert found.to_frame()["profile"].isna().tolist() == [True] + [False] * 59
    assert cdm.agreement(found, profiles)["kappa"] == pytest.approx(cdm.agreement(others, profiles[1:])["kappa"])


def test_agreement_and_kappa_match_statsmodels():
    x, q, true = sitting(5, 300)
    fit = cdm.fit(x, q)
    found, estimated = cdm.agreement(fit, true), fit.scores.profile
    pairs = [(estimated @ [4, 2, 1], true @ [4, 2, 1]), *zip(estimated.T * 1, true.T * 1, strict=True)]
    kappas = [cohens_kappa(np.histogram2d(*pair, bins=np.arange(9))[0], return_results=False) for pair in pairs]
    rates = [np.mean(one == other) for one, other in pairs]
    assert found["target"] == ["profile", "attribute", "A1", "A2", "A3"]
    assert found["kappa"] == pytest.approx([kappas[0], np.mean(kappas[1:]), *kappas[1:]])
    assert found["agreement"] == pytest.approx([rates[0], np.mean(rates[1:]), *rates[1:]])
    assert cdm.agreement(fit, true, ["A2", "profile"])["kappa"] == pytest.approx([kappas[2], kappas[0]])


@pytest.mark.filterwarnings("error")
def test_kappa_is_empty_where_nobody_differs():
    assert cdm.agreement([[1, 0], [1, 1]], [[1, 0], [1, 1]])["kappa"] == pytest.approx([1, 1, np.nan, 1], nan_ok=True)
    assert np.isnan(cdm.agreement([[1]], [[1]])["kappa"]).all()


def test_named_attributes_are_matched_by_name():
    true = pd.DataFrame({"add": [1, 0, 1], "carry": [0, 0, 1]})
    found = cdm.agreement(true, true[["carry", "add"]])
    assert (found["target"][2:], found["agreement"].tolist()) == (["add", "carry"], [1] * 4)


@pytest.mark.parametrize("options", [{"model": "gdina"}, {"hierarchy": [(0, 1)]}])
def test_data_from_a_saved_fit_follow_its_tables(options, tmp_path):
    x, q, _ = sitting(6, 1500)
    fit = cdm.fit(x, q, **options)
    fit.save(tmp_path / "fit.json")
    responses, profiles = cdm.simulate_from(cdm.load(tmp_path / "fit.json"), 200_000, rng=1)
    assert (responses == cdm.simulate_from(fit, 200_000, rng=1).responses).all()
    drawn = np.bincount(profiles @ [4, 2, 1], minlength=8)[[int(label, 2) for label in fit.profiles["profile"]]]
    assert drawn / 200_000 == pytest.approx(fit.profiles["probability"].to_numpy(), abs=0.005)
    assert responses.mean(axis=0) == pytest.approx(x.mean(axis=0), abs=0.01)
    masters = cdm.simulate_from(fit, np.ones((50_000, 3)), rng=2).responses
    assert masters.mean(axis=0) == pytest.approx(1 - fit.items["slip"].to_numpy(), abs=0.01)


Q = np.array([[1, 0], [0, 1], [1, 1]] * 2)


def small_fit(**options):
    return cdm.fit(cdm.simulate(cdm.draw_profiles(200, 2, rng=1), Q, 0.1, 0.1, rng=1), Q, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cdm.draw_q(9, 5), "take 10 items"),
        (lambda: cdm.draw_q(11, 5), "cannot give each attribute"),
        (lambda: cdm.draw_q(20.5, 5), "whole number"),
        (lambda: cdm.draw_q(100, 17), "from 1 to 16"),
        (lambda: cdm.draw_q(20, 5, sizes=[5, 15]), "needs 10"),
        (lambda: cdm.draw_q(20, 5, sizes=[1, 2, 3]), "sum to 20"),
        (lambda: cdm.draw_q(20, 5, sizes={1: 20}), "sum to 20"),
        (lambda: cdm.draw_q(20, 2, sizes=[10, 5, 5]), "more attributes than the 2"),
        (lambda: cdm.draw_q(6, 2, sizes=[2, 4], identities=1), "columns differ"),
        (lambda: cdm.misspecify(Q), "either"),
        (lambda: cdm.misspecify(Q, 10), "use `entries`"),
        (lambda: cdm.misspecify(Q, 0.5, kind="over"), "At most 4 "),
        (lambda: cdm.misspecify(Q, 0.1, kind="add"), "both, over, under"),
        (lambda: cdm.misspecify(Q, 0.1, items=[6]), "from 0 to 5"),
        (lambda: cdm.misspecify(Q, 0.1, items=[True]), "all 6 items"),
        (lambda: cdm.misspecify(2 * Q, 0.1), "not 0 or 1"),
        (lambda: cdm.classify(Q.T, Q, "knn"), "gnpc or npc"),
        (lambda: cdm.classify(2 * Q.T, Q), "not 0, 1 or missing"),
        (lambda: cdm.agreement(Q, Q[1:]), "shapes"),
        (lambda: cdm.agreement(Q, Q, "A3"), "profile, attribute, A1, A2"),
        (lambda: cdm.agreement(Q / 2, Q), "holds 0.5"),
        (lambda: cdm.agreement(["01", "11"], Q), "row for each person"),
        (lambda: cdm.agreement(Q, Q, attributes=["a", "profile"]), "different names"),
        (lambda: cdm.simulate_from("fit.json", 10), "cdm.load"),
        (lambda: cdm.simulate_from(small_fit(), 0), "whole number"),
        (lambda: cdm.simulate_from(small_fit(), [[1, 0, 1]]), "2 attributes"),
        (lambda: cdm.simulate_from(small_fit(hierarchy=[(0, 1)]), [[0, 1]]), "rules out the profile 01"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(UserError, match=message):
        call()
