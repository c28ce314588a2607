"""One round of a network's local training."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from fedsharc.client.site import Site
from fedsharc.shared import sums
from fedsharc.shared.data.split import Part
from fedsharc.shared.errors import RunError
from fedsharc.shared.messages import TrainNetwork
from fedsharc.shared.metrics import count_confusion
from fedsharc.shared.models.descent import Examples, descend, focal_loss, shuffled_batches
from fedsharc.shared.models.layers import CnnAttentionGru
from fedsharc.shared.models.oversampling import oversample, too_few_for_smote
from fedsharc.shared.models.runtime import load_module, logits, read_weights
from fedsharc.shared.records import Arrays


def train_network(sites: Sequence[Site], question: TrainNetwork) -> list[Arrays]:
    """Each site's reply. It takes a list so that an engine may batch the sites that share a device."""
    return [_train_site(site, question) for site in sites]


def _train_site(site: Site, question: TrainNetwork) -> Arrays:
    network, work = question.network, question.work
    module = load_module(network, site.hardware)
    reply = sums.zeros(question.reply) | _validate(site, module, question)
    if not (rows := len(site.rows.train)):
        return reply
    examples = _examples(site, question, "train")
    steps = math.ceil(work.epochs * math.ceil(len(examples) / work.batch_size))
    batches = shuffled_batches(examples, work.batch_size, steps, site.rng(question.seed, question.round))
    loss = descend(module, batches, work.descent, site.hardware)
    if not math.isfinite(loss):
        raise RunError("training diverged; lower learning_rate")
    update = network.replace(weights=read_weights(module)).vector().astype(np.float64) - network.vector()
    return reply | {
        "update": rows * update,
        "rows": np.array([rows]),
        "training_loss": np.array([rows * loss]),
        "smote_skipped": too_few_for_smote(site.labels("train", network.classes), work.smote_factors),
    }


def _validate(site: Site, module: CnnAttentionGru, question: TrainNetwork) -> Arrays:
    examples, descent = _examples(site, question, "validation"), question.work.descent
    scores, known = logits(module, examples.inputs), examples.labels >= 0
    focal_alpha = torch.tensor(descent.focal_alpha, device=scores.device)
    loss = focal_loss(scores[known], examples.labels[known], focal_alpha, descent.focal_gamma).sum()
    predicted = site.class_indices(question.network.classes)[scores.argmax(dim=1).cpu().numpy()]
    return {
        "validation_loss": np.array([loss.item()]),
        "validation_confusion": count_confusion(site.rows.validation.labels, predicted, question.classes),
    }


def _examples(site: Site, question: TrainNetwork, part: Part) -> Examples:
    """The part's rows, encoded and on the device. They stay there from round to round."""
    network, factors = question.network, question.work.smote_factors

    def prepare() -> Examples:
        inputs = network.encoding.apply(site.values(part, network.features))
        labels = site.labels(part, network.classes)
        if part == "train" and max(factors) > 1:
            inputs, labels = oversample(inputs, labels, factors, int(site.rng(question.seed).integers(2**31)))
        return Examples.on(site.hardware, inputs, labels)

    key = network.features, network.classes, network.encoding.fingerprint(), factors, question.seed
    return site.keep(part, key, prepare)
