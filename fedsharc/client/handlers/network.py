"""One round of a network's training: local steps, or a gradient for the coordinator to step along."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from fedsharc.client.corrections import ControlVariates, proximal_pull
from fedsharc.client.handlers.local_batches import examples_of, local_batches_for
from fedsharc.client.site import Site
from fedsharc.core import sums
from fedsharc.core.errors import RunError
from fedsharc.core.records import Arrays
from fedsharc.evaluation.metrics import count_confusion
from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru
from fedsharc.models.neural.descent import LocalBatches, descend, focal_loss, summed_gradient
from fedsharc.models.neural.runtime import load_module, logits, read_weights
from fedsharc.models.neural.stacked_descent import descend_stacked
from fedsharc.models.smote import too_few_for_smote
from fedsharc.shared.messages import Gradient, TrainNetwork

_GRADIENT_SALT = 6


def local_round(site: Site, question: TrainNetwork) -> Arrays:
    """The first of a GPU's sites to be asked trains them all."""
    if site.mates and question.control is None:
        replies = site.mates[0].keep("round", question.fingerprint(), lambda: train_network(site.mates, question))
        reply = replies[[mate.name for mate in site.mates].index(site.name)]
    else:
        (reply,) = train_network([site], question)
    if not np.isfinite(reply["training_loss"]):
        raise RunError("training diverged; lower learning_rate")
    return reply


def train_network(sites: Sequence[Site], question: TrainNetwork) -> list[Arrays]:
    """Each site's reply. They share a device."""
    network, work, hardware = question.network, question.work, sites[0].hardware
    module = load_module(network, hardware)
    replies = [sums.zeros(question.reply) | _validate(site, module, question) for site in sites]
    busy = [(site, reply) for site, reply in zip(sites, replies, strict=True) if len(site.rows.train)]
    lessons, start = [local_batches_for(site, question) for site, _ in busy], network.vector()
    if busy and hardware.stacks and question.control is None:
        results = list(zip(*descend_stacked(network, lessons, work.descent, hardware, work.proximal_mu), strict=True))
    else:
        results = [
            _descend_alone(*each, local_batches, question) for each, local_batches in zip(busy, lessons, strict=True)
        ]
    for (site, reply), (vector, loss) in zip(busy, results, strict=True):
        labels = site.labels("train", network.classes)
        weight = np.array(work.class_weights)[labels].sum()
        reply["update"] = weight * (vector.astype(np.float64) - start)
        reply["control_change"] *= weight
        reply["training_loss"] = np.array([weight * loss])
        if question.with_counts:
            reply |= {"weight": np.array([weight]), "smote_skipped": too_few_for_smote(labels, work.smote_factors)}
    for reply in replies:
        reply["validation_confusion"] *= question.with_counts
    return replies


def gradient_sums(site: Site, question: Gradient) -> Arrays:
    network, work = question.network, question.work
    module, examples = load_module(network, site.hardware), examples_of(site, question, "train")
    sample = site.sample(network.classes, question.sample_rates, _GRADIENT_SALT, question.seed, question.round)
    # The first rows are the real ones, whatever SMOTE added.
    chosen = examples[torch.as_tensor(np.flatnonzero(sample), device=examples.labels.device)]
    weights = np.divide(work.class_weights, question.sample_rates)
    loss, gradient = summed_gradient(module, chosen, weights, work.descent.focal_gamma)
    return {"gradient": gradient, "training_loss": np.array([loss])} | _validate(site, module, question)


def _descend_alone(
    site: Site, reply: Arrays, local_batches: LocalBatches, question: TrainNetwork
) -> tuple[np.ndarray, float]:
    """The new weights and the mean loss. The change of the site's control variate goes into its reply."""
    network, work = question.network, question.work
    module = load_module(network, site.hardware)
    corrections = [proximal_pull(module, work.proximal_mu)] if work.proximal_mu else []
    if question.control is not None:
        corrections.insert(0, variates := ControlVariates(site, question))
    loss = descend(module, local_batches, work.descent, site.hardware, corrections)
    if question.control is not None and math.isfinite(loss):
        reply["control_change"] = variates.commit()
    return network.replace(weights=read_weights(module)).vector(), loss


def _validate(site: Site, module: CnnAttentionGru, question: TrainNetwork | Gradient) -> Arrays:
    examples, work = examples_of(site, question, "monitored"), question.work
    scores, known = logits(module, examples.inputs), examples.labels >= 0
    weights = torch.tensor(np.multiply(work.descent.focal_alpha, work.class_weights), dtype=scores.dtype)
    loss = focal_loss(scores[known], examples.labels[known], weights.to(scores.device), work.descent.focal_gamma).sum()
    predicted = site.class_indices(question.network.classes)[scores.argmax(dim=1).cpu().numpy()]
    return {
        "validation_loss": np.array([loss.item()]),
        "validation_confusion": count_confusion(site.rows.monitored.labels, predicted, question.classes),
    }
