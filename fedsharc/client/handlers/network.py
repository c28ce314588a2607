"""A site's part in training a network: local steps, a gradient for FedSGD, or the last layer's derivatives."""

import math
from functools import partial

import numpy as np
import torch

from fedsharc.client.handlers import handles
from fedsharc.client.handlers.local_batches import examples_of, local_batches_for
from fedsharc.client.local_round import take_own_round
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import RunError
from fedsharc.core.records import Arrays, derived
from fedsharc.evaluation.metrics import count_confusion
from fedsharc.models.neural.descent import Correction, descend, row_losses, summed_gradient
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import Module, hidden, load_module, logits, read_state
from fedsharc.models.newton import hessian, loss_and_gradient
from fedsharc.models.smote import too_few_for_smote
from fedsharc.shared.messages.network import MAX_MEAN, Gradient, LastLayer, SingleUpdate, TrainNetwork, Validate
from fedsharc.strategies.fedprox import proximal_pull
from fedsharc.strategies.scaffold import ControlVariates

_HESSIAN_SALT, _GRADIENT_SALT = 4, 6


@handles(TrainNetwork, SingleUpdate)
def local_round(site: Site, question: TrainNetwork) -> Arrays:
    network, work = question.network, question.work
    module = load_module(network, site.hardware)
    reply = sums.zeros(question.reply) | _validate(site, module, question)
    reply["validation_confusion"] *= question.with_counts
    if not len(labels := site.labels("train", network.classes)):
        return reply
    slot, weight = f"control {question.training}", np.array(work.class_weights)[labels].sum()
    corrections: list[Correction] = [partial(proximal_pull, work.proximal_mu)] if work.proximal_mu else []
    if question.control is not None:
        corrections.insert(0, variates := ControlVariates(question.control, site.secrets.get(slot), question.round))
    batches = local_batches_for(site, question)
    if question.local:
        loss, own_sums = take_own_round(site, question, module, batches, corrections)
        reply |= own_sums
    else:
        loss = descend(module, batches, work.descent, site.hardware, corrections)
    if not math.isfinite(loss):
        raise RunError("training diverged; lower learning_rate")
    if question.control is not None:
        site.secrets[slot], change = variates.finish()
        reply["control_change"] = weight * change
    if question.with_counts:
        reply |= {"weight": np.array([weight]), "smote_skipped": too_few_for_smote(labels, work.smote_factors)}
    trained = network.replace(**read_state(module))
    for name, arrays in {"update": "weights", "buffer_change": "buffers"}.items():
        if name in reply:
            reply[name] = weight * (trained.vector(arrays).astype(np.float64) - network.vector(arrays))
    if question.reach:
        reply["update"] = reply["update"].clip(-weight * question.reach, weight * question.reach)
    return reply | {"training_loss": np.array([weight * loss])}


@handles(Validate)
def round_scores(site: Site, question: Validate) -> Arrays:
    return sums.zeros(question.reply) | _validate(site, load_module(question.network, site.hardware), question)


@handles(Gradient)
def gradient_sums(site: Site, question: Gradient) -> Arrays:
    network, work = question.network, question.work
    module, examples = load_module(network, site.hardware), examples_of(site, question, "train")
    sample, stands_for = site.weighed_sample(
        network.classes, question.sample_rates, _GRADIENT_SALT, question.seed, question.round
    )
    # The first rows are the real ones, whatever SMOTE added.
    chosen = examples[torch.as_tensor(np.flatnonzero(sample), device=examples.labels.device)]
    weights = stands_for * work.class_weights
    loss, gradient = summed_gradient(module, chosen, weights, work.descent.focal_gamma)
    limit = MAX_MEAN * weights[site.labels("train", network.classes)[sample]].sum()
    return {"gradient": gradient.clip(-limit, limit), "training_loss": np.array([loss])} | _validate(
        site, module, question
    )


def _validate(site: Site, module: Module, question: TrainNetwork | Gradient | Validate) -> Arrays:
    examples, work = examples_of(site, question, "monitored"), question.work
    scores, known = logits(module, examples.inputs), examples.labels >= 0
    weights = torch.tensor(np.multiply(work.descent.focal_alpha, work.class_weights), dtype=scores.dtype)
    loss = row_losses(
        module, scores[known], examples.labels[known], weights.to(scores.device), work.descent.focal_gamma
    ).sum()
    predicted = site.class_indices(question.network.classes)[scores.argmax(dim=1).cpu().numpy()]
    return {
        "validation_loss": np.array([loss.item()]),
        "validation_confusion": count_confusion(site.rows.monitored.labels, predicted, question.classes),
    }


@derived
def _frozen_part(network: Network) -> str:
    return network.with_last_layer(np.zeros_like(network.last_layer)).fingerprint()


@handles(LastLayer)
def last_layer_sums(site: Site, question: LastLayer) -> Arrays:
    network, layer = question.network, question.network.last_layer

    def frozen_features() -> np.ndarray:
        inputs = network.encoding.apply(site.values("train", network.features))
        return hidden(load_module(network, site.hardware), torch.from_numpy(inputs)).cpu().numpy()

    features = site.keep("hidden", _frozen_part(network), frozen_features)
    labels = site.labels("train", network.classes)
    weights = question.class_weights[labels]
    loss, gradient = loss_and_gradient(layer, features, labels, weights)
    reply = {"loss": np.array([loss]), "gradient": gradient, "hessian": np.zeros(0)}
    if not question.with_hessian:
        return reply
    sample, stands_for = site.weighed_sample(network.classes, question.sample_rates, _HESSIAN_SALT)
    sample_weights = (weights * stands_for[labels])[sample]
    found = hessian(layer, features[sample], sample_weights)
    # Scaled and not cut, so that it stays a Hessian.
    return reply | {"hessian": found / max(np.abs(found).max() / (MAX_MEAN * sample_weights.sum() + 1e-9), 1)}
