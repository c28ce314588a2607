"""What a site's network trains on: its encoded rows, and for a round, their mix with synthetic samples."""

import math

import numpy as np
import torch

from fedsharc.client.site import Site
from fedsharc.data.split import Part
from fedsharc.models.neural.descent import Examples, LocalBatches, shuffled_batches
from fedsharc.models.neural.local_work import rehearsal_mix
from fedsharc.models.smote import oversample
from fedsharc.shared.messages.network import Gradient, TrainNetwork, Validate

_MIN_SHARE = 1e-4  # stands in for a share of zero under a logarithm


def local_batches_for(site: Site, question: TrainNetwork) -> LocalBatches:
    work, rng = question.work, site.rng(question.seed, question.round)
    steps = (
        math.ceil(work.epochs * math.ceil(len(examples_of(site, question, "train")) / work.batch_size)) or work.steps
    )
    examples, offsets = _round_examples(site, question, steps * work.batch_size, rng)
    return LocalBatches(examples, shuffled_batches(len(examples), work.batch_size, steps, rng), offsets)


def examples_of(site: Site, question: TrainNetwork | Gradient | Validate, part: Part) -> Examples:
    """The part's rows, encoded and on the device. They stay there from round to round."""
    network, factors = question.network, question.work.smote_factors

    def prepare() -> Examples:
        inputs = network.encoding.apply(site.values(part, network.features))
        labels = site.labels(part, network.classes)
        if part == "train" and max(factors) > 1:
            inputs, labels = oversample(inputs, labels, factors, int(site.rng(question.seed).integers(2**31)))
        return Examples.on(site.hardware, inputs, labels)

    key = network.features, network.classes, network.encoding.cache_key, factors, question.seed
    return site.keep(part, key, prepare)


def _round_examples(
    site: Site, question: TrainNetwork, rows: int, rng: np.random.Generator
) -> tuple[Examples, np.ndarray]:
    """The rows to train on in this round, and what to add to each class's logit while doing so."""
    work, real = question.work, examples_of(site, question, "train")
    labels, shared = real.labels.cpu().numpy(), np.array(work.class_mix)
    class_rows = np.bincount(labels, minlength=len(shared))
    own = class_rows * work.class_weights / (class_rows @ work.class_weights)
    offsets = work.logit_adjustment * np.log(np.maximum(own, _MIN_SHARE))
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
    return examples, offsets + np.log(np.maximum(real_mix + made_mix, _MIN_SHARE) / np.maximum(shared, _MIN_SHARE))
