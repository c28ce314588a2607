import numpy as np
import pytest

from fedsharc.server.training.muon import Muon, evened_out
from tests.networks import random_network


def test_evening_out_by_hand():
    # The weak direction is as long as the strong one; the one that is only a rounding error stays small.
    evened = evened_out(np.array([[0, 8.0, 0, 0], [-1, 0, 0, 0], [0, 0, 1e-6, 0]]))
    np.testing.assert_allclose(evened, [[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 0]], atol=1e-3)


def test_each_array_moves_downhill_by_the_learning_rate_whatever_the_gradients_size():
    network = random_network(4, 2)
    gradient = np.random.default_rng(0).normal(size=network.parameters)
    small, large = (Muon().step(network, scale * gradient, 0.01) for scale in (1e-6, 1e3))
    np.testing.assert_allclose(small.vector(), large.vector(), atol=1e-6)
    for name, slope in network.with_vector(gradient).weights.items():
        change = small.weights[name] - network.weights[name]
        assert np.sqrt(np.square(change).mean()) == pytest.approx(0.02 if name == "tables.steps" else 0.01, rel=1e-3)
        assert (change * slope).sum() < 0


def test_with_no_gradient_only_the_decay_acts():
    network = random_network(4, 2)
    stepped = Muon(weight_decay=0.5).step(network, np.zeros(network.parameters), 0.1)
    np.testing.assert_allclose(stepped.vector(), 0.95 * network.vector(), rtol=1e-6)


def test_an_empty_parameter_stays_empty():
    network = random_network(4, 2)
    network = network.replace(weights=network.weights | {"marker": np.zeros(0, np.float32)})
    assert Muon().step(network, np.ones(network.parameters), 0.1).weights["marker"].shape == (0,)
