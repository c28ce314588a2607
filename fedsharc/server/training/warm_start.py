"""Before the first round, the coordinator trains on synthetic samples alone. It costs no exchange."""

import math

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

    def stretch(rng: np.random.Generator) -> LocalBatches:
        values, labels = mixtures.draw(np.ceil(mix * steps * _BATCH).astype(int).tolist(), rng)
        targets = teacher(values, labels).astype(np.float32) if teacher else labels
        examples = Examples.on(hardware, network.encoding.apply(values[:, own_columns]), targets)
        return LocalBatches(examples, shuffled_batches(len(examples), _BATCH, steps, rng))

    # The next ones are drawn on another core meanwhile.
    stretches = map_in_order(stretch, np.random.default_rng(settings.training_seed).spawn(len(_RATES)))
    for rate, local_batches in zip(_RATES, stretches, strict=True):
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
