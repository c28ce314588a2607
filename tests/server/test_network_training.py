import time

import numpy as np
import pytest
from flwr.app import Array

from fedsharc.client.answers import answer
from fedsharc.server.network_training import local_work, new_network, train_network
from fedsharc.shared.errors import RunError
from fedsharc.shared.hardware import Hardware
from fedsharc.shared.messages import TrainNetwork
from fedsharc.shared.models.descent import Examples, descend, shuffled_batches
from fedsharc.shared.models.runtime import load_module, read_weights
from fedsharc.shared.settings import resolve_settings
from tests.federations import sites_of, surveyed

PLAIN = {"server_momentum": 0, "rounds": 2, "local_epochs": 1}


def trained(sites, tamper=None, **changes):
    federation, survey, settings = surveyed(sites, tamper, **PLAIN | changes)
    return train_network(federation, survey, settings, survey.features[:6], "train")[0].vector(), federation


def test_one_site_equals_pooled_training(traffic):
    (site,) = sites_of(traffic, sites=1)
    _, survey, settings = surveyed([site], **PLAIN, optimiser="sgd", learning_rate=0.1)
    network = new_network(survey, settings, survey.features[:6])
    inputs = network.encoding.apply(site.values("train", network.features))
    examples, module = (
        Examples.on(Hardware(), inputs, site.labels("train", network.classes)),
        load_module(network, Hardware()),
    )
    for index in range(2):
        batches = shuffled_batches(examples, 64, -(-len(examples) // 64), site.rng(0, index))
        descend(module, batches, local_work(survey.class_rows, settings, index).descent, Hardware())
    pooled = network.replace(weights=read_weights(module)).vector()
    np.testing.assert_allclose(trained([site], optimiser="sgd", learning_rate=0.1)[0], pooled, atol=1e-6)


def test_one_full_batch_step_is_the_same_however_the_rows_are_dealt(traffic):
    step = {"optimiser": "sgd", "learning_rate": 1, "batch_size": 10_000, "clip_norm": 0}
    skewed = sites_of(traffic, sites=4, partition="dirichlet", dirichlet_alpha=0.1)
    np.testing.assert_allclose(trained(skewed, **step)[0], trained(sites_of(traffic, sites=1), **step)[0], atol=1e-5)


def test_the_order_of_the_replies_does_not_change_the_weights(traffic):
    sites = sites_of(traffic, sites=3)
    late_first = trained(sites[::-1], lambda index, reply: time.sleep(0.05 * (index == 0)))[0]
    assert (trained(sites)[0] == late_first).all()


def test_a_repeated_question_gets_the_same_answer(traffic):
    sites = sites_of(traffic)
    _, survey, settings = surveyed(sites)
    network, work = new_network(survey, settings, survey.features), local_work(survey.class_rows, settings, 0)
    question = TrainNetwork(classes=8, network=network, work=work, seed=0, round=0)
    first = answer(sites[0], question)["update"]
    answer(sites[1], question)
    assert first.any()
    assert (answer(sites[0], question)["update"] == first).all()


def spoil_update(sites, spoil):
    def tamper(index, reply):
        arrays = reply.content["arrays"]
        if index in sites and "update" in arrays:
            arrays["update"] = Array(spoil(arrays["update"].numpy()))

    return tamper


@pytest.mark.parametrize(
    "spoil", [lambda update: update * np.nan, lambda update: update[1:], lambda update: update + 2**62]
)
def test_a_broken_reply_is_rejected_and_its_site_named(traffic, spoil):
    sites = sites_of(traffic, sites=3)
    weights, federation = trained(sites, spoil_update([1], spoil))
    assert np.abs(weights).max() < 5
    assert [notice.split(":")[0] for notice in federation.notices] == ["site-2 was left out of at least one round"]


def test_without_a_quorum_the_run_fails(traffic):
    with pytest.raises(RunError, match="2 of 3 sites could not answer"):
        trained(sites_of(traffic, sites=3), spoil_update([0, 1], lambda update: update[1:]))


def test_divergence_is_reported_with_its_remedy(traffic):
    with pytest.raises(RunError, match="lower learning_rate"):
        trained(sites_of(traffic), optimiser="sgd", learning_rate=1e9, clip_norm=0)


def test_a_site_without_rows_changes_nothing(traffic):
    sites = sites_of(traffic, sites=3)
    nothing = sites[2].rows.train.take(slice(0))
    sites[2].rows = type(sites[2].rows)(nothing, nothing, nothing)
    assert (trained(sites)[0] == trained(sites[:2])[0]).all()


def test_the_paper_recipe_ends_with_adam_and_raised_alphas():
    settings, class_rows = resolve_settings({"recipe": "paper", "rounds": 100}), np.array([1600, 100, 50, 25])
    main, last = (local_work(class_rows, settings, index) for index in (91, 92))
    assert (main.descent.optimiser, main.descent.focal_alpha, main.smote_factors) == ("rmsprop", (1,) * 4, (1, 1, 2, 4))
    assert last.descent.optimiser == "adam"
    assert np.divide(last.descent.focal_alpha, last.descent.focal_alpha[0]) == pytest.approx([1, 4, 4, 4])
