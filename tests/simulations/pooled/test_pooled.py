import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.tree import DecisionTreeClassifier

from fedsharc.features.histograms import MISSING
from fedsharc.models.trees.loops import mean_leaf_values
from fedsharc.models.trees.nodes import Trees
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations.pooled import conversion

RNG = np.random.default_rng(0)
CODES, UNSEEN = RNG.integers(12, size=(2, 1500, 4)).astype(np.uint8)
CODES[RNG.random(1500) < 0.2, 1] = UNSEEN[RNG.random(UNSEEN.shape) < 0.2] = MISSING
LABELS = ((CODES[:, 0] > 5) ^ (CODES[:, 1] == MISSING) ^ (CODES[:, 2] == 0) ^ (RNG.random(1500) < 0.1)).astype(int)


def values(codes):
    return np.where(codes == MISSING, np.nan, codes)


def scikit_learn():
    fitted = DecisionTreeClassifier(max_depth=6, random_state=0).fit(values(CODES), LABELS)
    return [conversion.from_scikit_learn(fitted, CODES)], fitted.predict_proba(values(UNSEEN))[:, 0]


def light():
    booster = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(values(CODES), LABELS), 5)
    return list(conversion.from_lightgbm(booster, CODES)), booster.predict(values(UNSEEN))


def extreme():
    booster = xgboost.train({"base_score": 0, "nthread": 1}, xgboost.DMatrix(values(CODES), LABELS), 5)
    return list(conversion.from_xgboost(booster, CODES)), booster.inplace_predict(values(UNSEEN))


@pytest.mark.parametrize("fit", [scikit_learn, light, extreme])
def test_converted_trees_predict_as_the_librarys_do(fit):
    converted, expected = fit()
    trees = Trees.join(converted)
    found = mean_leaf_values(UNSEEN, trees.roots, trees.splits, trees.value)[:, 0] * len(converted)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert (trees.rows[trees.roots] == len(CODES)).all()


def test_one_setting_turns_a_federated_run_into_its_pooled_form():
    settings = resolve_settings(
        {"sites": 10, "partition": "dirichlet", "dirichlet_alpha": 0.1, "model": "hbb", "pooled": True}
    )
    assert (settings.sites, settings.skew, settings.needs_mixtures) == (1, "pooled", False)
