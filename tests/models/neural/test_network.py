import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedsharc.core.hardware import Hardware, choose_hardware
from fedsharc.models.neural.cnn_attention_gru import FeatureEmbeddings, convolve, convolve_by_products
from fedsharc.models.neural.descent import Examples, LocalBatches, descend, focal_loss, shuffled_batches
from fedsharc.models.neural.local_work import Descent
from fedsharc.models.neural.runtime import load_module, predict, read_state
from fedsharc.models.smote import oversample, smote_factors, too_few_for_smote
from tests.federations import planted
from tests.networks import DEVICES, random_network


def test_the_paper_size_is_within_a_percent_of_the_published_count():
    assert random_network(30, 8, "paper").parameters == pytest.approx(531_272, rel=0.01)


def test_the_fast_layout_equals_plain_one_dimensional_layers():
    module, inputs = load_module(random_network(21, 3, gain=2), Hardware()), torch.linspace(-2, 2, 105).view(5, 21)
    sequence = inputs[:, None]
    for layer in module.convolutions:
        convolved = functional.conv1d(sequence, layer.weight[:, :, 0], layer.bias, padding=1)
        sequence = functional.max_pool1d(convolved.relu(), 2, ceil_mode=True)
    sequence = sequence.transpose(1, 2)
    states, _ = module.gru(sequence * torch.sigmoid(module.gate(sequence)))
    torch.testing.assert_close(module(inputs), module.output(module.dense(states[:, -1]).relu()))


@pytest.mark.parametrize("features", [1, 16, 21])
def test_convolving_by_products_gives_the_same_values_and_gradients(features):
    layers = load_module(random_network(features, 3, gain=2), Hardware()).convolutions
    sequence = torch.randn(5, features, layers[0].in_channels, generator=torch.Generator().manual_seed(0))
    found = [
        (value := each(layers, sequence), torch.autograd.grad(value.square().sum(), list(layers.parameters())))
        for each in (convolve, convolve_by_products)
    ]
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-3)


def test_a_table_is_the_centred_running_sum_of_its_steps():
    tables = FeatureEmbeddings(features=2, levels=2, width=1)
    tables.steps.data = torch.tensor([[[1.0], [2]], [[5], [-6]]])
    assert tables(torch.tensor([[0.1, 0.4], [0.6, 1.0]]))[:, :, 0].tolist() == [[-1, 3], [1, -3]]


def test_focal_loss_by_hand_and_as_cross_entropy():
    logits, labels = torch.tensor([[0.0, math.log(3)]] * 2), torch.tensor([0, 1])
    expected = [2 * 0.75**2 * math.log(4), 0.25**2 * math.log(4 / 3)]
    assert focal_loss(logits, labels, torch.tensor([2.0, 1]), 2).tolist() == pytest.approx(expected)
    assert focal_loss(logits, labels, torch.ones(2), 0).mean() == functional.cross_entropy(logits, labels)


def test_the_module_is_built_once():
    network = random_network(5, 2)
    assert load_module(network, Hardware()) is load_module(network.with_vector(network.vector() * 2), Hardware())


def test_each_pass_visits_every_row_once_in_even_batches():
    local_batches = LocalBatches(
        Examples(torch.zeros(9, 1), torch.arange(9)), shuffled_batches(9, 4, 6, np.random.default_rng(0))
    )
    batches = [batch.labels.tolist() for batch in local_batches]
    assert np.sort(np.reshape(batches, (2, 9))).tolist() == [list(range(9))] * 2
    assert batches[:3] != batches[3:]


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("device", DEVICES)
def test_training_learns_in_every_precision(device, precision, monkeypatch):
    monkeypatch.setattr("fedsharc.models.neural.descent._FEWEST_HALF_PRODUCTS", 0)
    hardware, labels = Hardware(device=device, precision=precision), np.arange(128) % 3
    inputs = planted(labels, 4).astype(np.float32)
    module = load_module(random_network(4, 3), hardware)
    descent = Descent(optimiser="adam", learning_rate=0.01, focal_alpha=(1, 1, 1), focal_gamma=2, clip_norm=5)
    local_batches = LocalBatches(
        Examples.on(hardware, inputs, labels), shuffled_batches(128, 32, 25, np.random.default_rng(0))
    )
    descend(module, local_batches, descent, hardware)
    assert (predict(module, inputs).argmax(axis=1) == labels).mean() > 0.9


@pytest.mark.parametrize(("rows", "dtype"), [(32, torch.float32), (1024, torch.bfloat16)])
def test_only_large_steps_on_a_cpu_use_bfloat16(rows, dtype):
    hardware, labels, seen = Hardware(precision="bfloat16"), np.arange(rows) % 3, []
    module, examples = (
        load_module(random_network(4, 3), hardware),
        Examples.on(hardware, planted(labels, 4).astype(np.float32), labels),
    )
    descent = Descent(optimiser="adam", learning_rate=0.01, focal_alpha=(1, 1, 1), focal_gamma=2, clip_norm=5)
    with module.register_forward_hook(lambda *call: seen.append(call[-1].dtype)):
        descend(module, LocalBatches(examples, [np.arange(rows)]), descent, hardware)
    assert seen == [dtype]


def test_float16_lowers_its_scale_until_the_gradients_fit():
    hardware, labels = Hardware(precision="float16"), np.arange(128) % 3
    module, inputs = load_module(random_network(4, 3), hardware), planted(labels, 4).astype(np.float32)
    # At the first scale, these weights on the loss overflow in every step.
    descent = Descent(optimiser="adam", learning_rate=0.01, focal_alpha=(3e4,) * 3, focal_gamma=0, clip_norm=5)
    batches = shuffled_batches(128, 32, 40, np.random.default_rng(0))
    descend(module, LocalBatches(Examples.on(hardware, inputs, labels), batches), descent, hardware)
    assert (predict(module, inputs).argmax(axis=1) == labels).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("adam", torch.optim.Adam),
        ("rmsprop", partial(torch.optim.RMSprop, alpha=0.9, eps=1e-7)),
        ("sgd", torch.optim.SGD),
    ],
)
def test_descent_equals_a_plain_loop_with_pytorchs_optimiser(name, peer):
    network, labels = random_network(12, 3), np.arange(64) % 3
    examples = Examples.on(Hardware(), planted(labels, 12).astype(np.float32), labels)
    local_batches = LocalBatches(examples, shuffled_batches(64, 16, 6, np.random.default_rng(0)))
    module = load_module(network, Hardware())
    optimiser = peer(module.parameters(), lr=0.01)
    for batch in local_batches:
        optimiser.zero_grad()
        focal_loss(module(batch.inputs), batch.labels, torch.ones(3), 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.3)
        optimiser.step()
    expected = network.replace(**read_state(module)).vector()
    descent = Descent(optimiser=name, learning_rate=0.01, focal_alpha=(1, 1, 1), focal_gamma=2, clip_norm=0.3)
    descend(load_module(network, Hardware()), local_batches, descent, Hardware())
    np.testing.assert_allclose(network.replace(**read_state(module)).vector(), expected, atol=1e-4)


def test_auto_takes_cuda_only_where_there_is_one():
    assert choose_hardware("auto", "auto", 1).device == ("cuda" if torch.cuda.is_available() else "cpu")


def test_smote_lifts_the_two_smallest_classes_to_the_third():
    assert smote_factors(np.array([1000, 10, 50, 25])) == (1, 5, 1, 2)
    assert smote_factors(np.array([30, 10])) == (1, 3)


def test_smote_goes_on_with_0_1_and_5_rows_and_says_what_it_skipped():
    inputs, labels = np.array([[9], [1], [2], [3], [4], [5]], np.float32), np.array([1, 2, 2, 2, 2, 2])
    made, made_labels = oversample(inputs, labels, (4, 4, 4), seed=0)
    assert np.bincount(made_labels).tolist() == [0, 1, 20]
    assert 1 <= made[6:].min() <= made[6:].max() <= 5
    assert too_few_for_smote(labels, (4, 4, 4)).tolist() == [False, True, False]
