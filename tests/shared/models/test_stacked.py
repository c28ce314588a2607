import numpy as np
import pytest
import torch

import fedsharc
from fedsharc.client.corrections import proximal_pull
from fedsharc.client.replies import answer
from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.descent import Examples, LocalBatches, descend, shuffled_batches
from fedsharc.models.neural.local_work import Descent
from fedsharc.models.neural.network import VARIANTS
from fedsharc.models.neural.runtime import load_module, read_weights
from fedsharc.models.neural.stacked import stacked_logits
from fedsharc.models.neural.stacked_descent import descend_stacked
from fedsharc.server.training.local_work import local_work
from fedsharc.server.training.network import new_network
from fedsharc.shared.messages import TrainNetwork
from tests.federations import QUICK, sites_of, surveyed
from tests.networks import DEVICES, random_network

TABLES = {"table_levels": 8, "table_width": 4, "direct": 16}


@pytest.mark.parametrize("changes", [*VARIANTS.values(), TABLES], ids=[*VARIANTS, "tables"])
def test_each_site_in_a_stack_has_its_own_networks_logits(changes):
    network, inputs = random_network(11, 3, gain=2, **changes), torch.rand(2, 5, 11, generator=torch.manual_seed(0))
    vectors = np.stack([network.vector() + 0.02, network.vector()[::-1]])
    expected = [
        load_module(network.with_vector(vector), Hardware())(rows) for vector, rows in zip(vectors, inputs, strict=True)
    ]
    torch.testing.assert_close(
        stacked_logits(network.architecture, torch.tensor(vectors), inputs), torch.stack(expected)
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("optimiser", "mu", "is_taught"), [("adam", 0, False), ("adam", 0, True), ("rmsprop", 0, False), ("sgd", 2, False)]
)
def test_a_stack_trains_as_its_sites_do_alone(device, optimiser, mu, is_taught):
    network, rng = random_network(9, 3, **TABLES), np.random.default_rng(0)
    descent = Descent(optimiser=optimiser, learning_rate=0.01, focal_alpha=(1, 2, 3), focal_gamma=2, clip_norm=0.5)
    sites = []
    for rows, steps in ((50, 5), (7, 2), (33, 4)):
        labels = rng.dirichlet(np.ones(3), rows).astype(np.float32) if is_taught else rng.integers(3, size=rows)
        sites.append((rng.random((rows, 9), np.float32), labels, shuffled_batches(rows, 16, steps, rng), rng.random(3)))

    def lessons(hardware):
        return [LocalBatches(Examples.on(hardware, inputs, labels), *rest) for inputs, labels, *rest in sites]

    # Twice, since the second round replays what the first one recorded.
    for _ in range(2):
        vectors, losses = descend_stacked(
            network, lessons(Hardware(device=device)), descent, Hardware(device=device), mu
        )
    for local_batches, vector, loss in zip(lessons(Hardware()), vectors, losses, strict=True):
        module = load_module(network, Hardware())
        assert descend(module, local_batches, descent, Hardware(), [proximal_pull(module, mu)]) == pytest.approx(
            loss, rel=1e-3
        )
        update = network.replace(weights=read_weights(module)).vector() - network.vector()
        assert np.linalg.norm(vector - network.vector() - update) < 0.01 * np.linalg.norm(update)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_stack_in_half_precision_takes_nearly_the_same_steps(device, precision):
    network, rng, updates = random_network(9, 3, **TABLES), np.random.default_rng(0), []
    descent = Descent(optimiser="sgd", learning_rate=0.1, focal_alpha=(1, 1, 1), focal_gamma=2, clip_norm=5)
    rows, batches = (rng.random((64, 9), np.float32), rng.integers(3, size=64)), shuffled_batches(64, 32, 2, rng)
    for hardware in (Hardware(), Hardware(device=device, precision=precision)):
        lessons = [LocalBatches(Examples.on(hardware, *rows), batches)] * 2
        updates.append(descend_stacked(network, lessons, descent, hardware)[0] - network.vector())
    assert 0 < np.linalg.norm(updates[1] - updates[0]) < 0.15 * np.linalg.norm(updates[0])


@pytest.mark.parametrize("device", DEVICES)
def test_sites_that_share_a_device_each_get_their_own_reply(traffic, device):
    sites = sites_of(traffic, sites=3, partition="dirichlet", device=device, stack_sites=True)
    _, survey, settings = surveyed(sites, optimiser="sgd", local_steps=2)
    network, work = new_network(survey, settings, survey.features), local_work(survey.class_rows, settings, 0)
    question = TrainNetwork(
        training="train", classes=8, network=network, work=work, mixtures=None, control=None, seed=0, round=0
    )
    alone = [answer(site, question)["update"] for site in sites]
    for site in sites:
        site.mates = sites
    for site, expected in zip(sites[::-1], alone[::-1], strict=True):
        assert np.linalg.norm(answer(site, question)["update"] - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
def test_a_stacked_run_scores_as_the_plain_one(run, traffic_files, tmp_path, device):
    train, test = traffic_files
    stacked = fedsharc.simulate(train, test=test, out=tmp_path, **QUICK | {"device": device, "stack_sites": True})
    assert stacked.summary.hardware[0].startswith(device)
    assert stacked.summary.hardware[0].endswith("stacked")
    assert stacked.scores.macro_f1 == pytest.approx(run.scores.macro_f1, abs=0.02)
