import numpy as np
import pytest
import shap

from fedsharc.core.hardware import Hardware
from fedsharc.evaluation.shap_values import permutation_shap
from fedsharc.server.stages.explanation import draw_background
from fedsharc.server.stages.state import RunState
from fedsharc.server.training.network import train_network
from tests.federations import sites_of, surveyed
from tests.networks import random_network


def test_an_interaction_is_split_evenly_by_hand():
    def predict(rows):
        return (3 * rows[:, 0] + rows[:, 1] * rows[:, 2])[:, None]

    values = permutation_shap(predict, np.array([[1.0, 2, 5]]), np.zeros((1, 3)), seeds=[0])
    assert values[0, :, 0].tolist() == [3, 5, 5]


@pytest.mark.parametrize(("features", "classes"), [(1, 2), (3, 3), (8, 8), (30, 8)])
def test_there_is_one_value_per_feature_and_class_and_they_add_up_to_the_output(features, classes):
    network, rng = random_network(features, classes), np.random.default_rng(0)
    rows, background = rng.normal(size=(11, features)), rng.normal(size=(16, features))
    values = network.shap_values(rows, background, range(11), Hardware())
    expected = network.probabilities(rows, Hardware()) - network.probabilities(background, Hardware()).mean(axis=0)
    assert values.shape == (11, features, classes)
    np.testing.assert_allclose(values.sum(axis=1), expected, atol=1e-5)


def test_a_trained_network_agrees_with_kernel_explainer(traffic):
    (site,) = sites_of(traffic, sites=1)
    federation, survey, settings = surveyed([site])
    features = ["Rate", "AVG", "Header_Length", "HTTP", "SSH", "DNS", "syn_flag_number", "Time_To_Live"]
    network = train_network(RunState(federation, survey, settings, features), "train").model
    rows = site.values("train", features)[::50][:24]
    background = draw_background(survey.distribution.select(survey.places(features)), seed=0)
    # With 8 features it visits all 254 coalitions, so its values are exact.
    explainer = shap.KernelExplainer(lambda values: network.probabilities(values, Hardware()), background)
    exact = explainer.shap_values(rows, nsamples=254, l1_reg=False, silent=True)

    def relative_error(estimate, truth):
        return np.abs(estimate - truth).sum() / np.abs(truth).sum()

    # As the pipeline runs it, single values are noisy but the importances that rank the features are not.
    quick = network.shap_values(rows, background, range(len(rows)), Hardware())
    assert relative_error(np.abs(quick).mean(axis=(0, 2)), np.abs(exact).mean(axis=(0, 2))) < 0.08
    thorough = network.shap_values(rows, np.tile(background, (64, 1)), range(len(rows)), Hardware())
    assert relative_error(thorough, exact) < 0.05
