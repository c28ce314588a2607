"""One round of a network's training: local steps, or a gradient for the coordinator to step along."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from fedsharc.client.corrections import ControlVariates, proximal_pull
from fedsharc.client.site import Site
from fedsharc.shared import sums
from fedsharc.shared.data.split import Part
from fedsharc.shared.errors import RunError
from fedsharc.shared.messages import Gradient, TrainNetwork
from fedsharc.shared.metrics import count_confusion
from fedsharc.shared.models.descent import Examples, Lesson, descend, focal_loss, shuffled_batches, summed_gradient
from fedsharc.shared.models.layers import CnnAttentionGru
from fedsharc.shared.models.oversampling import oversample, too_few_for_smote
from fedsharc.shared.models.rehearsal import rehearsal_mix
from fedsharc.shared.models.runtime import load_module, logits, read_weights
from fedsharc.shared.models.stacked_descent import descend_stacked
from fedsharc.shared.records import Arrays

_GRADIENT_SALT = 6
_LEAST_SHARE = 1e-4  # stands in for a share of zero under a logarithm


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
    lessons, start = [_lesson(site, question) for site, _ in busy], network.vector()
    if busy and hardware.stacks and question.control is None:
        results = list(zip(*descend_stacked(network, lessons, work.descent, hardware, work.proximal_mu), strict=True))
    else:
        results = [_descend_alone(*each, lesson, question) for each, lesson in zip(busy, lessons, strict=True)]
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
    module, examples = load_module(network, site.hardware), _examples(site, question, "train")
    sample = site.sample(network.classes, question.sample_rates, _GRADIENT_SALT, question.seed, question.round)
    # The first rows are the real ones, whatever SMOTE added.
    chosen = examples[torch.as_tensor(np.flatnonzero(sample), device=examples.labels.device)]
    weights = np.divide(work.class_weights, question.sample_rates)
    loss, gradient = summed_gradient(module, chosen, weights, work.descent.focal_gamma)
    return {"gradient": gradient, "training_loss": np.array([loss])} | _validate(site, module, question)


def _lesson(site: Site, question: TrainNetwork) -> Lesson:
    work, rng = question.work, site.rng(question.seed, question.round)
    steps = math.ceil(work.epochs * math.ceil(len(_examples(site, question, "train")) / work.batch_size)) or work.steps
    examples, offsets = _round_examples(site, question, steps * work.batch_size, rng)
    return Lesson(examples, shuffled_batches(len(examples), work.batch_size, steps, rng), offsets)


def _descend_alone(site: Site, reply: Arrays, lesson: Lesson, question: TrainNetwork) -> tuple[np.ndarray, float]:
    """The new weights and the mean loss. The change of the site's control variate goes into its reply."""
    network, work = question.network, question.work
    module = load_module(network, site.hardware)
    corrections = [proximal_pull(module, work.proximal_mu)] if work.proximal_mu else []
    if question.control is not None:
        corrections.insert(0, variates := ControlVariates(site, question))
    loss = descend(module, lesson, work.descent, site.hardware, corrections)
    if question.control is not None and math.isfinite(loss):
        reply["control_change"] = variates.commit()
    return network.replace(weights=read_weights(module)).vector(), loss


def _round_examples(
    site: Site, question: TrainNetwork, rows: int, rng: np.random.Generator
) -> tuple[Examples, np.ndarray]:
    """The rows to train on in this round, and what to add to each class's logit while doing so."""
    work, real = question.work, _examples(site, question, "train")
    labels, shared = real.labels.cpu().numpy(), np.array(work.class_mix)
    class_rows = np.bincount(labels, minlength=len(shared))
    own = class_rows * work.class_weights / (class_rows @ work.class_weights)
    offsets = work.logit_adjustment * np.log(np.maximum(own, _LEAST_SHARE))
    if not question.mixtures and len(set(work.class_weights)) == 1:
        return real, offsets

    real_mix, made_mix = (
        rehearsal_mix(own, shared, question.mixtures.described) if question.mixtures else (own, 0 * own)
    )
    chances = (real_mix / np.maximum(class_rows, 1))[labels]
    # Evenly spaced draws over a shuffle: no row is taken twice before its like have been taken once.
    order, count = rng.permutation(len(labels)), max(round(rows * real_mix.sum()), 1)
    drawn = np.searchsorted(np.cumsum(chances[order]), (np.arange(count) + rng.random()) / count * chances.sum())
    examples = real[torch.as_tensor(order[np.minimum(drawn, len(order) - 1)], device=real.labels.device)]
    if not question.mixtures:
        return examples, offsets
    values, made_labels = question.mixtures.draw(np.round(rows * made_mix).astype(int).tolist(), rng)
    examples += Examples.on(site.hardware, question.network.encoding.apply(values), made_labels)
    # Where the batch departs from the shared mix, the offsets explain that, so that the weights need not.
    return examples, offsets + np.log(np.maximum(real_mix + made_mix, _LEAST_SHARE) / np.maximum(shared, _LEAST_SHARE))


def _validate(site: Site, module: CnnAttentionGru, question: TrainNetwork | Gradient) -> Arrays:
    examples, work = _examples(site, question, "monitored"), question.work
    scores, known = logits(module, examples.inputs), examples.labels >= 0
    weights = torch.tensor(np.multiply(work.descent.focal_alpha, work.class_weights), dtype=scores.dtype)
    loss = focal_loss(scores[known], examples.labels[known], weights.to(scores.device), work.descent.focal_gamma).sum()
    predicted = site.class_indices(question.network.classes)[scores.argmax(dim=1).cpu().numpy()]
    return {
        "validation_loss": np.array([loss.item()]),
        "validation_confusion": count_confusion(site.rows.monitored.labels, predicted, question.classes),
    }


def _examples(site: Site, question: TrainNetwork | Gradient, part: Part) -> Examples:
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
