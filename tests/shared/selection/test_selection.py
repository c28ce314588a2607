import numpy as np
import pytest

from fedsharc.shared.selection.ballot import cast_ballot
from fedsharc.shared.selection.boruta import boruta
from fedsharc.shared.selection.election import elect
from tests.federations import planted


def codes_of(values):
    return np.clip(values * 20 + 100, 0, 254).astype(np.uint8)


def ballot_of(values, labels, classes=8):
    return cast_ballot(codes_of(values), labels, classes, 0.05, np.random.default_rng(0))


def test_boruta_confirms_planted_columns_and_rejects_most_noise():
    labels = np.arange(600) % 4
    verdict = boruta(codes_of(planted(labels, 12)), labels, 0.05, np.random.default_rng(0))
    assert np.flatnonzero(verdict.confirmed).tolist() == [1, 2, 3]
    assert verdict.rejected.sum() >= 7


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
