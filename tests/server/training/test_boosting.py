import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from fedsharc.core.hardware import Hardware
from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.nodes import LEAF, Trees
from fedsharc.server.stages.state import RunState
from fedsharc.server.training.boosting import train_boosting
from fedsharc.server.training.forest import tree_inputs
from fedsharc.shared.messages.trees import GrowLevel
from tests.federations import BOOSTING, planted, site_of, sites_of, surveyed


def boosted(sites, tamper=None, **changes):
    federation, survey, settings = surveyed(sites, tamper, BOOSTING, **changes)
    before = federation.history.exchanges
    return train_boosting(
        RunState(federation, survey, settings, survey.features), "train"
    ), federation.history.exchanges - before


def test_the_trees_are_the_same_whoever_holds_the_rows(traffic):
    partitions = (
        {"sites": 1},
        {"sites": 10},
        {"sites": 10, "partition": "dirichlet", "dirichlet_alpha": 0.1},
        {"sites": 10, "partition": "classes", "classes_per_site": 1},
    )
    results = [boosted(sites_of(traffic, **partition)) for partition in partitions]
    assert len({trained.model.fingerprint() for trained, _ in results}) == 1
    assert results[0][1] <= 6 * 6 + 1


def test_a_site_that_loses_its_cache_catches_up_from_its_memory(traffic):
    sites = sites_of(traffic)
    forgetful = boosted(sites, lambda index, reply: sites[index]._kept.clear())[0]
    assert forgetful.model.fingerprint() == boosted(sites_of(traffic))[0].model.fingerprint()


def test_classes_of_10000_100_and_25_rows_are_all_predicted_though_a_site_lacks_one():
    # 36 rows leave about 25 for training.
    first, second = np.repeat([0, 1], [7000, 70]), np.repeat([0, 1, 2], [7000, 70, 36])
    sites = [
        site_of(name, planted(labels, 4, seed), labels)
        for seed, (name, labels) in enumerate({"a": first, "b": second}.items())
    ]
    model, labels = boosted(sites, rounds=15)[0].model, np.repeat([0, 1, 2], 30)
    predicted = model.probabilities(planted(labels, 4, 9).astype(np.float32), Hardware()).argmax(axis=1)
    assert (predicted == labels).reshape(3, 30).mean(axis=1).min() > 0.7


def test_being_missing_can_be_the_signal():
    labels = np.arange(600) % 2
    values = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    values[labels == 1, 0] = np.nan
    model = boosted([site_of("a", values, labels)], feature_share=1)[0].model
    assert (model.probabilities(values, Hardware()).argmax(axis=1) == labels).all()


def test_on_noise_it_stops_early_and_keeps_few_rounds():
    rng = np.random.default_rng(0)
    trained, _ = boosted([site_of("a", rng.normal(size=(2000, 4)), rng.integers(2, size=2000))], rounds=60, patience=3)
    assert trained.rounds_kept < len(trained.rounds) < 15
    assert len(trained.model.trees.roots) == 2 * trained.rounds_kept


def expected_value(trees, node, codes, known):
    """The tree's mean output when only the `known` features of the row are followed."""
    if trees.feature[node] == LEAF:
        return float(trees.value[node, 0])
    children = trees.left[node], trees.left[node] + 1
    if trees.feature[node] in known:
        code = codes[trees.feature[node]]
        goes_left = trees.missing_left[node] if code == MISSING else code <= trees.threshold[node]
        return expected_value(trees, children[not goes_left], codes, known)
    return sum(trees.rows[child] * expected_value(trees, child, codes, known) for child in children) / trees.rows[node]


@pytest.mark.parametrize("row", [[0.3, 4.0, -1.0], [np.nan, 0.2, 5.5]])
def test_tree_shap_equals_shapleys_formula(row):
    labels = np.arange(900) % 3
    model = boosted([site_of("a", planted(labels, 3), labels)], rounds=3, feature_share=1)[0].model
    values = np.array([row], np.float32)
    exact = np.zeros((3, 3))
    for order, (tree, root) in itertools.product(itertools.permutations(range(3)), enumerate(model.trees.roots)):
        along = [expected_value(model.trees, root, model.bins.codes(values)[0], order[:known]) for known in range(4)]
        exact[list(order), tree % 3] += np.diff(along) / math.factorial(3)
    np.testing.assert_allclose(model.shap_values(values, values, [0], Hardware())[0], exact, atol=1e-6)


def test_the_trees_are_the_same_on_any_number_of_threads():
    labels = np.arange(24_000) % 3
    values = planted(labels, 4) + np.random.default_rng(1).normal(0, 3, (len(labels), 4))
    sites = [replace(site_of("a", values, labels), hardware=Hardware(threads=threads)) for threads in (1, 3)]
    alone, shared = (boosted([site], smote=True, rounds=3)[0] for site in sites)
    assert "scored train 2" in sites[1]._kept
    assert alone.model.fingerprint() == shared.model.fingerprint()
    assert [each.training_loss for each in alone.rounds] == [each.training_loss for each in shared.rounds]


def test_a_restricted_model_stops_at_each_split_on_a_lost_feature(traffic):
    model = boosted(sites_of(traffic))[0].model
    kept, trees = list(range(len(model.features)))[::-2], model.trees
    codes = np.random.default_rng(0).integers(0, model.bins.sizes, (20, len(model.features))).astype(np.uint8)
    expected = np.tile(model.start.intercepts, (len(codes), 1))
    for (row, own), (tree, node) in itertools.product(enumerate(codes), enumerate(trees.roots)):
        while trees.feature[node] in kept:
            node = trees.left[node] + (own[trees.feature[node]] > trees.threshold[node])
        expected[row, tree % len(model.classes)] += trees.value[node, 0]
    restricted = model.restricted([model.features[column] for column in kept])
    assert len(trees.roots) < len(restricted.trees.feature) < len(trees.feature)
    np.testing.assert_allclose(restricted.scores(np.ascontiguousarray(codes[:, kept])), expected)


@pytest.mark.parametrize(("changes", "rounds"), [({}, 2), ({"warm_retrain": False}, 8), ({"model": "residual"}, 8)])
def test_a_warm_retraining_starts_from_the_first_trees_and_takes_a_quarter_of_the_rounds(traffic, changes, rounds):
    federation, survey, settings = surveyed(sites_of(traffic), None, BOOSTING, rounds=8, **changes)
    first = train_boosting(state := RunState(federation, survey, settings, survey.features), "train")
    second = train_boosting(replace(state, features=survey.features[:-1], previous=first), "retrain")
    assert len(second.rounds) == rounds
    assert (second.rounds[0].training_loss < first.rounds[3].training_loss) == (rounds == 2)


@pytest.mark.parametrize(
    "damage",
    [
        {"columns": np.array([0, -1])},
        {"asked": np.array([2], np.int32)},
        {"finished": (Trees.stumps(2).replace(feature=np.zeros(2, np.int32)),)},
        {"growing": Trees.stumps(2).replace(roots=np.array([0, 2], np.int32))},
    ],
)
def test_a_site_does_not_open_a_question_that_points_past_its_arrays(traffic, damage):
    _, survey, settings = surveyed(sites_of(traffic), None, BOOSTING)
    binning, weights, _ = tree_inputs(survey, settings, survey.features)
    sound = GrowLevel(
        **{"training": "", "classes": 2, "step": 1, "round": 0, "start": None, "finished": ()},
        **{"growing": Trees.stumps(2), "asked": np.arange(2, dtype=np.int32), "columns": np.arange(2)},
        binning=binning,
        class_weights=weights,
    )
    with pytest.raises(ValidationError, match=r"no trees|does not exist"):
        GrowLevel.unpack(*sound.replace(**damage).pack())
