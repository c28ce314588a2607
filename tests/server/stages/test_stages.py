import numpy as np
import pytest

from fedsharc.core.errors import InputError
from fedsharc.server.stages.evaluation import choose_delivered
from fedsharc.server.stages.explanation import explain, top_features
from fedsharc.server.stages.mixtures import fit_mixtures, with_mixtures
from fedsharc.server.stages.selection import select_features
from fedsharc.server.stages.state import RunState
from fedsharc.server.training.network import new_network, train_network
from tests.federations import planted, site_of, sites_of, surveyed

SKEWED = {"sites": 5, "partition": "dirichlet", "dirichlet_alpha": 0.1}


def test_the_survey_and_the_shap_sums_do_not_depend_on_who_holds_the_rows(traffic):
    found = []
    for changes in ({"sites": 1}, SKEWED):
        federation, survey, settings = surveyed(sites_of(traffic, **changes))
        network = new_network(survey, settings, survey.features[:5])
        found.append((survey, explain(RunState(federation, survey, settings), network, "explain")))
    (pooled, pooled_importance), (skewed, skewed_importance) = found
    assert skewed.distribution.fingerprint() == pooled.distribution.fingerprint()
    assert skewed.useless == pooled.useless
    assert skewed_importance.overall == pytest.approx(pooled_importance.overall, rel=1e-4)


def test_constant_and_duplicate_columns_are_dropped_with_their_reason(traffic):
    dropped = surveyed(sites_of(traffic))[1].useless
    assert dropped["Tot size"] == "equal to AVG in every training row"
    assert dropped["SMTP"].startswith("constant")


def test_standard_scaling_equals_the_pooled_moments_at_any_magnitude():
    values = np.random.default_rng(0).normal([0, 8.3e7, 1e27], [1, 1e3, 1e26], (1000, 3))
    values[::10, 0] = np.nan
    sites = [site_of(str(label), values[label::2], [label] * 500) for label in range(2)]
    encoding = surveyed(sites, encoding="standard")[1].encoding
    pooled = np.concatenate([site.rows.train.values for site in sites]).astype(np.float64)
    np.testing.assert_allclose(encoding.mean, np.nanmean(pooled, axis=0), rtol=1e-6)
    np.testing.assert_allclose(encoding.deviation, np.nanstd(pooled, axis=0), rtol=1e-6)


def test_one_class_alone_is_refused():
    with pytest.raises(InputError, match="two classes"):
        surveyed([site_of("a", planted([0] * 400, 3), [0] * 400)])


def test_a_feature_that_one_small_site_needs_is_not_outvoted():
    common, rare = np.arange(500) % 2, np.arange(100) % 2 * 2
    sites = [site_of(f"large {seed}", planted(common, 8, seed), common) for seed in range(4)]
    voted, vote = select_features(
        RunState(*surveyed([*sites, site_of("small", planted(rare, 8, 9), rare)], features=2))
    )
    assert voted == ("x1", "x2")
    assert vote.voters == {"Benign": 5, "B": 4, "C": 1}


def test_when_every_site_holds_one_class_the_planted_features_are_still_found():
    sites = [site_of(str(label), planted([label] * 300, 8, label), [label] * 300) for label in range(3)]
    voted, vote = select_features(RunState(*surveyed(sites, features=2)))
    assert set(voted) == {"x1", "x2"}
    assert vote.abstained == 3


def test_with_stand_ins_a_site_of_one_class_votes_and_sees_what_histograms_cannot():
    # Each column alone is distributed alike in both classes; only x5 and x6 together differ.
    rng, sites = np.random.default_rng(0), []
    for label, sign in enumerate((1, -1)):
        values = rng.normal(size=(900, 8))
        values[:, 5] = sign * values[:, 6] + 0.2 * values[:, 5]
        sites.append(site_of(str(label), values, [label] * 900, classes=2))
    federation, survey, settings = surveyed(sites, features=2)
    voted, vote = select_features(with_mixtures(RunState(federation, survey, settings)))
    assert set(voted) == {"x5", "x6"}
    assert (vote.abstained, vote.voters) == (0, {"Benign": 1, "B": 1})


def test_a_class_of_too_few_rows_is_in_no_histogram_and_has_no_mixture():
    labels = np.r_[np.arange(400) % 2, [2] * 12]
    federation, survey, settings = surveyed([site_of("a", planted(labels, 3), labels)])
    assert survey.class_rows[2] > 0 == survey.distribution.counts[2].sum()
    assert fit_mixtures(RunState(federation, survey, settings)).described.tolist() == [True, True, False]


def test_shap_puts_the_planted_signal_first_and_gives_a_constant_column_zero():
    labels = np.arange(900) % 2
    site = site_of("a", planted(labels, 4), labels)
    federation, survey, settings = surveyed([site])
    network = train_network(RunState(federation, survey, settings, survey.features), "train").model
    deaf = network.encoding.ranks.copy()
    deaf[3] = 0.5
    network = network.replace(encoding=network.encoding.replace(ranks=deaf))
    importance = explain(RunState(federation, survey, settings), network, "explain")
    assert top_features(network, importance, 1) == ("x1",)
    assert importance.overall[3] == pytest.approx(0, abs=1e-7)
    assert importance.signed["B"][1] > 0.2


def test_a_class_of_too_few_rows_is_not_explained():
    labels = np.r_[np.arange(400) % 2, [2] * 12]
    federation, survey, settings = surveyed([site_of("a", planted(labels, 3), labels)])
    importance = explain(
        RunState(federation, survey, settings), new_network(survey, settings, survey.features), "explain"
    )
    assert list(importance.absolute) == list(importance.signed) == ["Benign", "B"]


@pytest.mark.parametrize(
    ("scores", "delivered"), [([0.7], 0), ([0.7, 0.691], 1), ([0.7, 0.689], 0), ([0.7, 0.692, 0.684], 1)]
)
def test_the_smallest_model_within_a_point_of_the_first_is_delivered(scores, delivered):
    assert choose_delivered(scores) == delivered
