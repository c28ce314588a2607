"""Before the first round, the coordinator trains on synthetic samples alone. It costs no exchange."""

import math
from functools import partial

import numpy as np

from fedsharc.core.parallel import map_in_order
from fedsharc.features.mixtures import Mixtures
from fedsharc.models.neural.architecture import OwnArchitecture
from fedsharc.models.neural.descent import Examples, LocalBatches, descend, shuffled_batches
from fedsharc.models.neural.local_work import Descent
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import load_module, read_state
from fedsharc.server.training.trainer import Teacher, synthetic_mix
from fedsharc.shared.settings import Settings

_BATCH = 256
_RATES = (0.003, 0.003, 0.0015, 0.0005)  # of the equal stretches that the steps fall into
_OWN_LAYERS = 3  # times the steps and the rates, since layers without feature embeddings learn more slowly


def warm_start(network: Network, mixtures: Mixtures, settings: Settings, teacher: Teacher | None) -> Network:
    """A teacher, which sees all the features of the mixtures, takes the place of the synthetic samples' labels."""
    hardware = settings.hardware()
    boost = _OWN_LAYERS if isinstance(network.architecture, OwnArchitecture) else 1
    steps, mix = math.ceil(boost * settings.warm_start_steps / len(_RATES)), synthetic_mix(mixtures, settings)
    own_columns = [mixtures.features.index(name) for name in network.features]
    rng, class_rows = np.random.default_rng(settings.training_seed), np.ceil(mix * steps * _BATCH).astype(int).tolist()
    # The next ones are drawn on another core meanwhile.
    samples = map_in_order(partial(mixtures.draw, class_rows), rng.spawn(len(_RATES)))
    for rate, (values, labels) in zip(_RATES, samples, strict=True):
        targets = teacher(values, labels).astype(np.float32) if teacher else labels
        examples = Examples.on(hardware, network.encoding.apply(values[:, own_columns]), targets)
        local_batches = LocalBatches(examples, shuffled_batches(len(examples), _BATCH, steps, rng))
        descent = Descent(
            optimiser="adam",
            learning_rate=boost * rate,
            focal_alpha=(1.0,) * len(mix),
            focal_gamma=settings.focal_gamma,
            clip_norm=settings.clip_norm,
            weight_decay=settings.weight_decay,
        )
        descend(module := load_module(network, hardware), local_batches, descent, hardware)
        network = network.replace(**read_state(module))
    return network
