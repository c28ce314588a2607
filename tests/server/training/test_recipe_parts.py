from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.descent import ServerAdam
from fedsharc.models.neural.runtime import hidden, load_module
from fedsharc.models.newton import hessian, loss_and_gradient
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.federation.checkpoint import Exchange
from fedsharc.server.stages.state import RunState, Trained
from fedsharc.server.training.fedsgd import take_fedsgd_rounds
from fedsharc.server.training.last_layer import _RIDGE, refit_last_layer
from fedsharc.server.training.network import new_network, train_network
from fedsharc.server.training.trainer import RoundHistory, adjust_logits, class_weights, round_scores
from tests.federations import federate, planted, site_of, sites_of, surveyed
from tests.networks import random_network


def test_the_last_layers_derivatives_equal_autograds():
    rng = np.random.default_rng(0)
    layer, features, labels, weights = rng.normal(size=(3, 5)), rng.normal(size=(9, 4)), np.arange(9) % 3, rng.random(9)

    def loss(flat):
        logits = torch.tensor(features) @ flat.view(3, 5)[:, :4].T + flat.view(3, 5)[:, 4]
        return torch.tensor(weights) @ torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="none")

    at = torch.tensor(layer.ravel())
    value, gradient = loss_and_gradient(layer, features, labels, weights)
    assert value == pytest.approx(loss(at).item())
    np.testing.assert_allclose(gradient.ravel(), torch.autograd.functional.jacobian(loss, at))
    exact = torch.autograd.functional.hessian(loss, at).numpy()
    np.testing.assert_allclose(hessian(layer, features, weights), exact[np.triu_indices(15)], atol=1e-12)


def test_with_one_class_at_each_site_the_refit_finds_the_pooled_optimum(traffic):
    sites = sites_of(traffic, sites=8, partition="classes", classes_per_site=1)
    federation, survey, settings = surveyed(sites, refit_steps=10)
    network = new_network(survey, settings, survey.features)
    inputs = np.concatenate([network.encoding.apply(site.values("train", network.features)) for site in sites])
    features = hidden(load_module(network, Hardware()), torch.from_numpy(inputs)).numpy()
    labels, start = np.concatenate([site.rows.train.labels for site in sites]), network.last_layer

    def objective(flat):
        layer, weights = flat.reshape(start.shape), class_weights(survey.class_rows, settings.balance)[labels]
        loss, gradient = loss_and_gradient(layer, features, labels, weights)
        ridge = _RIDGE
        return loss + ridge / 2 * np.square(layer - start).sum(), (gradient + ridge * (layer - start)).ravel()

    pooled = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", tol=1e-12).x
    refitted = refit_last_layer(RunState(federation, survey, settings), network).last_layer
    np.testing.assert_allclose(refitted.ravel(), pooled, atol=1e-3)


def test_pooled_rounds_lower_the_loss_and_do_not_depend_on_who_holds_the_rows(traffic):
    def stepped(**partition):
        federation, survey, settings = surveyed(sites_of(traffic, **partition))
        start = Trained(new_network(survey, settings, survey.features[:6]), [], 0)
        return [
            scores.validation_loss
            for scores in take_fedsgd_rounds(RunState(federation, survey, settings), start, 8, "").rounds
        ]

    pooled, skewed = stepped(sites=1), stepped(sites=8, partition="classes", classes_per_site=1)
    assert skewed == pytest.approx(pooled, rel=0.01)
    assert pooled[-1] < 0.8 * pooled[0]


def test_a_step_that_diverges_is_taken_again_at_half_the_rate(traffic):
    federation, survey, settings = surveyed(sites_of(traffic), learning_rate=0.2, patience=0)
    start = Trained(new_network(survey, settings, survey.features[:6]), [], 0)
    first, *later = (
        scores.validation_loss
        for scores in take_fedsgd_rounds(RunState(federation, survey, settings), start, 12, "").rounds
    )
    assert later[0] > 10 * first
    assert later[-1] < first


def test_the_shift_rescues_a_rare_class_that_loses_narrowly():
    labels = np.repeat([0, 1], [3000, 300])
    federation, survey, settings = surveyed([site_of("a", planted(labels, 3), labels)], refit_steps=8)
    network = refit_last_layer(RunState(federation, survey, settings), new_network(survey, settings, survey.features))
    handicapped = network.shifted(np.array([1.5, 0]))
    change = adjust_logits(RunState(federation, survey, settings), handicapped).last_layer - handicapped.last_layer
    assert change[1, -1] > change[0, -1]
    assert not change[:, :-1].any()


def test_a_restricted_network_keeps_each_features_own_weights(traffic):
    _, survey, settings = surveyed(sites_of(traffic))
    network = new_network(survey, settings, survey.features[:4])
    smaller = network.restricted([survey.features[1], survey.features[3]])
    assert (smaller.weights["tables.steps"][1] == network.weights["tables.steps"][3]).all()
    assert (smaller.weights["direct.weight"][:, :8] == network.weights["direct.weight"][:, 8:16]).all()
    assert smaller.probabilities(np.zeros((1, 2), np.float32), Hardware()).shape == (1, 8)


@pytest.mark.parametrize(
    ("losses", "stalled", "kept"), [([3, 2, 1], False, 3), ([3, 1, 2], False, 1), ([3, 1, 2, 2], True, 1)]
)
def test_early_stopping_by_hand(losses, stalled, kept):
    history = history_of(losses)
    assert (history.has_stalled(patience=2), history.rounds_to_keep(len(losses))) == (stalled, kept)
    assert not history.has_stalled(patience=0)


def history_of(losses, partial_rounds=()):
    history = RoundHistory(federation := federate([site_of("a", np.eye(3), [0, 1, 2])]))
    for index, loss in enumerate(losses):
        answered = ("a",) if index in partial_rounds else ("a", "b")
        federation.history.last = Exchange(cohort=("a", "b"), answered=answered)
        history.add(round_scores(index, 0, loss, np.eye(2, dtype=int)))
    return history


def test_a_round_that_a_site_missed_cannot_be_the_best():
    history = history_of([5, 0.1, 4, 3], partial_rounds=[1])
    assert (history.has_stalled(patience=2), history.rounds_to_keep(4)) == (False, 4)


@pytest.mark.parametrize(
    ("changes", "first", "later"),
    [
        ({}, (2, 23), (1, 12)),
        ({"participation": 0.5}, (23, 23), (12, 12)),
        ({"warm_start_steps": 1000}, (2, 23), (1, 12)),
        ({"warm_start_steps": 100}, (23, 23), (12, 12)),
        ({"few_local_rounds": False}, (23, 23), (12, 12)),
        ({"size": "paper"}, (23, 23), (12, 12)),
        ({"model": "/own/model.py"}, (23, 23), (12, 12)),
        ({"strategy": "fedprox", "with_recipe": True}, (23, 23), (12, 12)),
        ({"strategy": "fedavg"}, (46, 0), (23, 0)),
    ],
)
def test_local_rounds_are_cut_only_where_nothing_depends_on_them(changes, first, later, tmp_path):
    (file := tmp_path / "settings.toml").write_text((settings := resolve_settings(changes)).to_toml())
    assert (settings.split_rounds(False, 1000), settings.split_rounds(True, 1000)) == (first, later)
    assert resolve_settings({}, file) == settings
    assert settings.split_rounds(False, 50_000)[0] >= 23


def test_the_coordinators_adam_is_pytorchs_adamw():
    network, gradients = random_network(4, 2), np.random.default_rng(0)
    own, weights = ServerAdam(network, 0.5), torch.tensor(network.vector())
    theirs = torch.optim.AdamW([weights], 0.01, (0.9, 0.99), weight_decay=0.5)
    for _ in range(3):
        weights.grad = torch.tensor(gradients.normal(size=network.parameters), dtype=torch.float32)
        network = own.step(network, weights.grad.numpy(), 0.01)
        theirs.step()
    np.testing.assert_allclose(network.vector(), weights, atol=1e-6)


def test_compression_halves_the_bytes_and_barely_moves_the_predictions(traffic):
    found = {}
    for compress in (True, False):
        federation, survey, settings = surveyed(sites_of(traffic), compress=compress)
        before = federation.history.cost()["bytes_per_site"]
        model = train_network(RunState(federation, survey, settings, survey.features), "train").model
        rows = traffic[list(model.features)].to_numpy(np.float32)
        found[compress] = model.probabilities(rows, Hardware()), federation.history.cost()["bytes_per_site"] - before
    assert 0 < np.abs(found[True][0] - found[False][0]).mean() < 0.005
    assert found[True][1] < 0.6 * found[False][1]


def test_a_sampled_gradient_has_the_policys_fewest_rows_and_still_stands_for_all():
    labels = np.repeat([0, 1, 2], [4000, 60, 10])
    site = replace(site_of("a", planted(labels, 4), labels), fewest_rows=20)
    held = site.rows.train.labels
    draws = [site.weighed_sample(site.classes, [0.1] * 3, salt) for salt in range(50)]
    sampled = np.array([np.bincount(held[sample]) for sample, _ in draws])
    assert (sampled >= np.minimum(np.bincount(held), 20)).all()
    assert sampled.mean(axis=0) * draws[0][1] == pytest.approx(np.bincount(held), rel=0.1)
