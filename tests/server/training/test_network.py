import time

import numpy as np
import pytest

from fedsharc.client.replies import answer
from fedsharc.core.errors import RunError
from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.descent import Examples, LocalBatches, descend, shuffled_batches
from fedsharc.models.neural.runtime import load_module, read_state
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.stages.mixtures import fit_mixtures
from fedsharc.server.stages.state import RunState
from fedsharc.server.training.local_rounds import local_work
from fedsharc.server.training.network import new_network, train_network
from fedsharc.shared.messages.network import TrainNetwork
from tests.federations import PLAIN, sites_of, surveyed

TWO_PASSES = PLAIN | {"rounds": 2, "local_epochs": 1}


def trained(sites, tamper=None, **changes):
    federation, survey, settings = surveyed(sites, tamper, TWO_PASSES, **changes)
    return train_network(
        RunState(federation, survey, settings, survey.features[:6]), "train"
    ).model.vector(), federation


def test_one_site_equals_pooled_training(traffic):
    (site,) = sites_of(traffic, sites=1)
    _, survey, settings = surveyed([site], base=TWO_PASSES, optimiser="sgd", learning_rate=0.1)
    network = new_network(survey, settings, survey.features[:6])
    inputs = network.encoding.apply(site.values("train", network.features))
    examples, module = (
        Examples.on(Hardware(), inputs, site.labels("train", network.classes)),
        load_module(network, Hardware()),
    )
    for index in range(2):
        batches = shuffled_batches(len(examples), 64, -(-len(examples) // 64), site.rng(0, index))
        descend(
            module, LocalBatches(examples, batches), local_work(survey.class_rows, settings, index).descent, Hardware()
        )
    pooled = network.replace(**read_state(module)).vector()
    np.testing.assert_allclose(trained([site], optimiser="sgd", learning_rate=0.1)[0], pooled, atol=1e-6)


def test_one_full_batch_step_is_the_same_however_the_rows_are_dealt(traffic):
    step = {"optimiser": "sgd", "learning_rate": 1, "batch_size": 10_000, "clip_norm": 0}
    skewed = sites_of(traffic, sites=4, partition="dirichlet", dirichlet_alpha=0.1)
    np.testing.assert_allclose(trained(skewed, **step)[0], trained(sites_of(traffic, sites=1), **step)[0], atol=1e-5)


def test_the_order_of_the_replies_does_not_change_the_weights(traffic):
    sites = sites_of(traffic, sites=3)
    late_first = trained(sites[::-1], lambda index, reply: time.sleep(0.05 * (index == 0)))[0]
    assert (trained(sites)[0] == late_first).all()


def test_a_repeated_question_gets_the_same_answer_even_from_a_site_with_state(traffic):
    sites = sites_of(traffic)
    federation, survey, settings = surveyed(sites)
    network = new_network(survey, settings, survey.features)
    question = TrainNetwork(
        training="train",
        classes=8,
        network=network,
        work=local_work(survey.class_rows, settings, 0),
        mixtures=fit_mixtures(RunState(federation, survey, settings)),
        control=np.zeros(network.parameters, np.float32),
        seed=0,
        round=0,
    )
    for asked in (question, question.replace(round=1)):
        first = answer(sites[0], asked)
        answer(sites[1], asked)
        np.testing.assert_equal(answer(sites[0], asked), first)
        assert first["update"].any() and first["control_change"].any()


def spoil_update(sites, spoil):
    def tamper(index, arrays):
        if index in sites and "update" in arrays:
            arrays["update"] = spoil(arrays["update"])

    return tamper


@pytest.mark.parametrize(
    "spoil", [lambda update: update * np.nan, lambda update: update[1:], lambda update: update + 2**62]
)
def test_a_broken_reply_is_rejected_and_its_site_named(traffic, spoil):
    sites = sites_of(traffic, sites=3)
    weights, federation = trained(sites, spoil_update([1], spoil))
    assert np.abs(weights).max() < 5
    assert [notice.split(":")[0] for notice in federation.history.notices] == [
        "site-2 was left out of at least one round"
    ]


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


def test_fedprox_at_zero_is_fedavg_and_at_ten_moves_less(traffic):
    sites = sites_of(traffic)
    _, survey, settings = surveyed(sites)
    start = new_network(survey, settings, survey.features[:6]).vector()
    fedavg, zero, ten = (
        trained(sites, **changes)[0] - start
        for changes in ({}, *({"strategy": "fedprox", "proximal_mu": mu} for mu in (0, 10)))
    )
    assert (zero == fedavg).all()
    assert np.linalg.norm(ten) < np.linalg.norm(fedavg) / 2


def test_scaffold_follows_pooled_descent_more_closely_than_fedavg(traffic):
    work = {"optimiser": "sgd", "learning_rate": 0.02, "batch_size": 10_000, "clip_norm": 0, "schedule": "constant"}
    work |= {"rounds": 8, "local_epochs": 4}
    pooled = trained(sites_of(traffic, sites=1), **work)[0]
    skewed = sites_of(traffic, sites=4, partition="classes")
    fedavg, scaffold = (
        np.linalg.norm(trained(skewed, strategy=name, **work)[0] - pooled) for name in ("fedavg", "scaffold")
    )
    assert scaffold < 0.7 * fedavg


def test_logit_adjustment_keeps_a_site_from_pushing_down_the_classes_it_lacks(traffic):
    sites = sites_of(traffic, sites=4, partition="classes")
    _, survey, settings = surveyed(sites)
    network, lacking = (
        new_network(survey, settings, survey.features),
        np.setdiff1d(range(8), sites[0].rows.train.labels),
    )

    def push(strategy):
        work = local_work(survey.class_rows, resolve_settings(PLAIN | {"strategy": strategy, "optimiser": "sgd"}), 0)
        question = TrainNetwork(
            training="", classes=8, network=network, work=work, mixtures=None, control=None, seed=0, round=0
        )
        return -network.with_vector(answer(sites[0], question)["update"]).weights["output.bias"][lacking].sum()

    assert push("fedavg") > 100 * push("logit-adjustment") > 0


def test_partial_participation_asks_only_some_sites_and_other_ones_each_round(traffic):
    asked = []

    def note(index, reply):
        asked.extend([index] * ("update" in reply))

    trained(sites_of(traffic, sites=5), note, participation=0.4, rounds=4)
    assert len(asked) == 8
    assert len(set(asked)) > 2


@pytest.mark.parametrize("strategy", ["fedavgm", "fedadam", "fedyogi", "median", "trimmed-mean", "krum"])
def test_each_strategy_gives_finite_weights_of_its_own_on_sites_of_very_different_size(traffic, strategy):
    sites = sites_of(traffic, sites=3, partition="quantity", dirichlet_alpha=0.05)
    weights = trained(sites, strategy=strategy)[0]
    assert np.isfinite(weights).all()
    assert (weights != trained(sites)[0]).any()
