import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from benchmarks.membership import mean_aucs
from fedsharc.features import mixtures
from fedsharc.features.mixtures import Mixture, expect, maximise
from fedsharc.models.neural.local_work import rehearsal_mix
from fedsharc.server.stages.mixtures import fit_mixtures
from fedsharc.server.stages.state import RunState
from fedsharc.simulations.synthetic import synthetic_traffic
from tests.federations import sites_of, surveyed

START = Mixture(
    weights=np.array([0.5, 0.5]),
    means=np.array([[0.3] * 3, [0.7] * 3]),
    covariances=np.tile(0.1 * np.eye(3), (2, 1, 1)),
)


def fitted(traffic, **changes):
    return fit_mixtures(RunState(*surveyed(sites_of(traffic, **changes))))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_em_step_from_two_sites_sums_equals_scikit_learns():
    ranks = np.random.default_rng(0).random((400, 3))
    first, second = expect(START, ranks[:50]), expect(START, ranks[50:])
    ours = maximise(**{name: first[name] + second[name] for name in first})
    theirs = GaussianMixture(
        2,
        max_iter=1,
        reg_covar=mixtures._MIN_VARIANCE,
        weights_init=START.weights,
        means_init=START.means,
        precisions_init=np.linalg.inv(START.covariances),
    ).fit(ranks)
    np.testing.assert_allclose(ours.covariances, theirs.covariances_)
    np.testing.assert_allclose(logsumexp(ours.log_joint(ranks), axis=1), theirs.score_samples(ranks))


def test_a_small_component_is_diagonal_and_a_tiny_one_is_dropped():
    def fitted_to(*rows):
        rows = np.array(rows, float)
        return maximise(rows, np.zeros((len(rows), 10)), rows[:, None, None] * np.ones((len(rows), 10, 10)))

    mixture = fitted_to(30, 30, 29, 19)
    assert mixture.weights.tolist() == [30 / 89, 30 / 89, 29 / 89]
    assert mixture.covariances[:, 0, 1].tolist() == [1, 1, 0]


def test_a_component_that_a_policy_closes_leaves_no_trace_in_the_sum_over_components():
    ranks = np.random.default_rng(0).normal([0.3] * 3, 0.05, (60, 3))
    ranks[0] = 0.95
    plain, closed = expect(START, ranks), expect(START, ranks, fewest_rows=20)
    assert (plain["rows"][1] > 0.9, closed["rows"].tolist()) == (True, [60, 0])
    for name in plain:
        np.testing.assert_allclose(closed[name].sum(axis=0), plain[name].sum(axis=0))


def test_the_mixtures_do_not_depend_on_who_holds_the_rows(traffic):
    pooled, skewed = fitted(traffic, sites=1), fitted(traffic, sites=8, partition="classes", classes_per_site=1)
    for first, second in zip(pooled.by_class, skewed.by_class, strict=True):
        np.testing.assert_allclose(first.covariances, second.covariances, atol=1e-6)


def test_stand_ins_have_their_classs_histograms_and_its_correlations(traffic):
    found = fitted(traffic).select(["Rate", "IAT"])
    rows = found.distribution.class_rows[0]
    values, labels = found.draw([rows] + [0] * 7, np.random.default_rng(0))
    codes = found.distribution.bins.codes(values)
    assert set(labels) == {0}
    np.testing.assert_allclose(np.bincount(codes[:, 0], minlength=256), found.distribution.counts[0, 0], atol=1)
    assert np.corrcoef(codes.T)[0, 1] < -0.8


def test_a_rare_class_is_described_without_giving_its_members_away():
    found = mean_aucs({"data": "frame"}, {"Web": 40}, seeds=3, frame=synthetic_traffic()).loc["Web"]
    assert found[["empty bins", "histograms", "mixture"]].max() <= 0.6
    assert found["control: empty bins of the exact counts"] > 0.9


@pytest.mark.parametrize(
    ("own", "described", "real", "made"),
    [
        ([0.5, 0.25, 0.25], [1, 1, 1], [0.5, 0.25, 0.25], [0, 0, 0]),
        ([1, 0, 0], [1, 1, 1], [0.5, 0, 0], [0, 0.25, 0.25]),
        ([0, 1, 0], [1, 1, 1], [0, 0.5, 0], [1 / 3, 0, 1 / 6]),
        ([0, 1, 0], [1, 1, 0], [0, 0.5, 0], [0.5, 0, 0]),
    ],
)
def test_rehearsal_by_hand(own, described, real, made):
    found = rehearsal_mix(np.array(own), np.array([0.5, 0.25, 0.25]), np.array(described, bool))
    np.testing.assert_allclose(found, [real, made])


def test_sums_that_rounding_left_with_a_negative_variance_still_give_a_mixture():
    second = 100 * np.array([[[1, 1.01], [1.01, 1]]])  # a correlation above 1
    mixture = maximise(np.array([100.0]), np.zeros((1, 2)), second)
    assert np.linalg.eigvalsh(mixture.covariances[0]) == pytest.approx([0.00015, 2.02015])
    assert np.isfinite(mixture.log_joint(mixture.draw(5, np.random.default_rng(0)))).all()
