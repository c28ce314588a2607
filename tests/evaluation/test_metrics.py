import numpy as np
import pytest
from sklearn import metrics as reference

from fedsharc.evaluation import metrics

CLASSES = ("Benign", "DoS", "Web", "Absent")


def scores_of(labels, probabilities):
    return metrics.finalise_scores(metrics.tally(np.array(labels), np.array(probabilities)), CLASSES, "Benign")


def test_every_score_agrees_with_scikit_learn_on_tallies_added_from_three_sites():
    rng = np.random.default_rng(0)
    labels = np.sort(rng.choice(3, 3000, p=[0.7, 0.25, 0.05]))
    known = rng.dirichlet([1, 1, 1], 3000) + 0.4 * np.eye(3)[labels]
    known /= known.sum(axis=1, keepdims=True)
    tallies = [
        metrics.tally(labels[site], np.pad(known, [(0, 0), (0, 1)])[site]) for site in np.split(np.arange(3000), 3)
    ]
    found = metrics.finalise_scores({name: sum(t[name] for t in tallies) for name in tallies[0]}, CLASSES, "Benign")
    predicted, one_hot = known.argmax(axis=1), np.eye(3)[labels]

    for average in ("macro", "weighted"):
        expected = reference.precision_recall_fscore_support(labels, predicted, average=average)[:3]
        assert tuple(getattr(found, average).model_dump().values()) == pytest.approx(expected)
    assert found.accuracy == pytest.approx(reference.accuracy_score(labels, predicted))
    assert found.kappa == pytest.approx(reference.cohen_kappa_score(labels, predicted))
    assert found.mcc == pytest.approx(reference.matthews_corrcoef(labels, predicted))
    assert found.brier == pytest.approx(sum(map(reference.brier_score_loss, one_hot.T, known.T)))
    assert found.roc_auc == pytest.approx(reference.roc_auc_score(one_hot, known), abs=0.001)
    assert found.pr_auc == pytest.approx(reference.average_precision_score(one_hot, known), abs=0.01)
    assert found.confusion == reference.confusion_matrix(labels, predicted).tolist()


def test_false_alarms_calibration_and_interval_by_hand():
    # 100 benign rows, all scored with confidence 0.9; 75 are right.
    found = scores_of([0] * 100, [[0.9, 0.1, 0, 0]] * 75 + [[0.1, 0.9, 0, 0]] * 25)
    assert found.false_alarm_rate == pytest.approx(0.25)
    assert found.calibration_error == pytest.approx(0.15)
    assert found.intervals["accuracy"] == pytest.approx((0.75 - 0.085, 0.75 + 0.085), abs=0.015)


def test_a_lost_class_shows_in_macro_f1_though_accuracy_hides_it():
    found = scores_of([0] * 99 + [2], [[1.0, 0, 0, 0]] * 100)
    assert (found.accuracy, found.macro_f1) == pytest.approx((0.99, (198 / 199 + 0) / 2))


def test_statistics_of_too_few_rows_are_withheld():
    totals = metrics.tally(np.array([0] * 10 + [1] * 9), np.eye(4)[[0] * 10 + [1] * 9])
    found, curves = metrics.finalise_scores(totals, CLASSES, "Benign"), metrics.finalise_curves(totals, CLASSES)
    assert (found.brier, found.calibration_error, found.roc_auc) == (None, None, None)
    assert (curves.per_class, curves.calibration.rows) == ({}, [])


def test_a_site_is_scored_on_the_classes_it_holds():
    assert metrics.held_class_f1(np.array([[3, 1], [0, 0]])) == pytest.approx(6 / 7)
