import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from fedsharc.selection import small_forest
from fedsharc.selection.ballot import cast_ballot
from fedsharc.selection.boruta import boruta
from fedsharc.selection.election import elect, elect_by_frequency
from fedsharc.selection.selector import SELECTORS, Rules
from fedsharc.server.stages.selection import select_features
from fedsharc.server.stages.state import RunState
from tests.federations import planted, site_of, surveyed


def codes_of(values):
    return np.clip(values * 20 + 100, 0, 254).astype(np.uint8)


def ballot_of(values, labels, classes=8, selector="boruta-shap"):
    return cast_ballot(
        codes_of(values), labels, classes, Rules(selector=selector, most=3, benign=0), np.random.default_rng(0)
    )


def test_boruta_confirms_planted_columns_and_rejects_most_noise():
    labels = np.arange(600) % 4
    verdicts = [
        boruta(codes_of(planted(labels, 12, seed)), labels, 0.05, np.random.default_rng(0)) for seed in range(10)
    ]
    assert all(np.flatnonzero(verdict.confirmed).tolist() == [1, 2, 3] for verdict in verdicts)
    assert np.mean([verdict.rejected.sum() for verdict in verdicts]) > 5.5


def test_three_perfect_columns_are_all_confirmed():
    labels = np.arange(200) % 2
    ballot = ballot_of(np.tile(labels[:, None], 3), labels)
    assert ballot.confirmed.all()
    assert ballot.shares.sum(axis=1) == pytest.approx([1, 1, 0, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("held", [2, 3, 8])
def test_a_ballot_has_one_share_per_class_and_column_even_when_they_are_equally_many(held):
    labels = np.arange(60 * held) % held
    ballot = ballot_of(planted(labels, 8), labels)
    assert ballot.voted.tolist() == [label < held for label in range(8)]
    assert ballot.shares[1:held].argmax(axis=1).tolist() == list(range(1, held))


@pytest.mark.parametrize(
    "labels",
    [np.zeros(300, int), np.arange(300) % 3, np.r_[np.zeros(281, int), np.ones(19, int)], np.zeros(0, int)],
    ids=["benign only", "shuffled labels", "second class too small", "no rows"],
)
def test_a_site_without_evidence_abstains(labels):
    ballot = ballot_of(np.random.default_rng(1).normal(size=(len(labels), 10)), labels)
    assert not ballot.shares.any()
    assert not ballot.confirmed.any()


def test_one_classs_only_feature_beats_the_others_second_choice():
    # Column 1 has the larger total, 1.2 against 1.0, and column 3 has no vote.
    shares = np.array([[0.6, 0.4, 0, 0]] * 3 + [[0, 0, 1.0, 0]])
    assert elect(shares, 2) == [0, 2]
    assert elect(shares, 30) == [0, 2, 1]


def test_the_frequency_vote_by_hand():
    # Five attacks. Column 0 has four of them, 3 has three, 1 has two, and 2 has much support but no majority.
    support = np.array(
        [[0, 0, 0, 0], [1, 1, 0.4, 0], [1, 1, 0.4, 0.5], [1, 0, 0.4, 1], [0.6, 0, 0.4, 1], [0, 0, 0.4, 0]]
    )
    assert (elect_by_frequency(support, 30), elect_by_frequency(support, 1)) == ([0, 3], [0])
    assert elect_by_frequency(support[:2], 30) == [0, 1]


@pytest.mark.parametrize("selector", SELECTORS.names)
class TestEverySelector:
    def test_it_finds_planted_features_among_noise_and_repeats_itself(self, selector):
        labels = np.arange(1200) % 4
        # Every attack needs all three, since ShapRFECV's vote drops what only one attack needs.
        values = np.random.default_rng(0).normal(size=(1200, 9)) * (np.arange(9) < 8)
        values[:, 1:4] += 1.5 * np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1]])[labels]
        ballot = ballot_of(values, labels, selector=selector)
        assert sorted(elect(ballot.shares, 3)) == [1, 2, 3]
        assert ballot.confirmed[1:4].all()
        assert not ballot.shares[:, 8].any()
        assert not ballot.shares[4:].any()
        assert 0 <= ballot.shares.min() < ballot.shares.max() <= 1
        assert (ballot.shares == ballot_of(values, labels, selector=selector).shares).all()

    @pytest.mark.filterwarnings("error::RuntimeWarning")
    def test_it_copes_with_one_perfect_column_and_two_classes(self, selector):
        labels = 2 * (np.arange(80) % 2)
        assert ballot_of(labels[:, None], labels, selector=selector).shares[2].tolist() == [1]

    def test_sites_with_different_attacks_elect_all_their_features(self, selector):
        # Three sites each, since ShapRFECV keeps some noise in a third of its ballots.
        labels = [np.arange(300) % 2 * attack for attack in (1, 2) * 3]
        sites = [site_of(str(seed), planted(own, 6, seed), own) for seed, own in enumerate(labels)]
        voted, _ = select_features(RunState(*surveyed(sites, selector=selector, features=2)))
        assert sorted(voted) == ["x1", "x2"]


def test_borutas_tree_is_scikit_learns_and_its_falls_are_those_of_shuffling():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=2000)
    codes, bag, unseen = (
        codes_of(planted(labels, 5) / 4 + rng.normal(size=(2000, 5))),
        np.arange(1500),
        np.arange(1500, 2000),
    )
    columns, theirs = np.ascontiguousarray(codes.T), DecisionTreeClassifier(max_depth=3).fit(codes[bag], labels[bag])
    tree = small_forest.grow_tree(columns, labels, bag, 5, 3, rng)
    assert (small_forest.predict(tree, columns, unseen) == theirs.predict(codes[unseen])).all()
    donors = rng.permutation(unseen)
    shuffled = [np.where(np.arange(5) == column, codes[donors], codes[unseen]) for column in range(5)]
    falls = [theirs.score(codes[unseen], labels[unseen]) - theirs.score(rows, labels[unseen]) for rows in shuffled]
    np.testing.assert_allclose(small_forest.accuracy_falls(tree, columns, labels, unseen, donors), falls, atol=1e-12)
