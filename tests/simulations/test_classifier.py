import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fedsharc import FederatedClassifier
from tests.federations import QUICK

TREE = {"sites": 2, "model": "tree", "selector": "none", "top_k": 0}


@parametrize_with_checks([FederatedClassifier(**TREE)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_is_searched_in_a_pipeline_and_calibrated():
    values, labels = make_blobs(900, centers=[[0, 0], [6, 0], [0, 6], [6, 6]], random_state=0)
    labels = np.array(["a", "A", "nan", ""])[labels]
    pipeline = make_pipeline(StandardScaler(), FederatedClassifier(**TREE))
    search = GridSearchCV(pipeline, {"federatedclassifier__leaves": [2, 8]}, cv=2).fit(values, labels)
    assert (search.best_params_, search.best_score_ > 0.95) == ({"federatedclassifier__leaves": 8}, True)
    assert CalibratedClassifierCV(search.best_estimator_, cv=2).fit(values, labels).score(values, labels) > 0.95


def test_a_network_on_given_sites_never_sees_a_known_artefact(traffic):
    rows, labels = traffic.drop(columns="Label"), traffic.Label.str.contains("mirai", case=False)
    settings = {name: value for name, value in QUICK.items() if name != "sites"}
    classifier = FederatedClassifier(**settings | {"selector": "none", "top_k": 0})
    classifier.fit(rows, labels, sites=np.arange(len(rows)) % 3)
    assert classifier.score(rows, labels) > 0.97
    assert dict(zip(rows, classifier.feature_importances_, strict=True))["Number"] == 0
    assert "Number" not in classifier.selected_features_
    with pytest.raises(ValueError, match="the site '1' has"):
        classifier.fit(rows, labels, sites=(np.arange(len(rows)) < 5).astype(int))


def test_repeated_rows_all_count():
    values = np.random.default_rng(0).integers(2, size=(3000, 3))
    labels = values.sum(axis=1) > 1
    assert FederatedClassifier(**TREE).fit(values, labels).score(values, labels) == 1
