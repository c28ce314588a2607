import numpy as np

from fedsharc.shared.encoding import StandardEncoding
from fedsharc.shared.models.layers import initial_weights
from fedsharc.shared.models.network import Architecture, Network
from tests.federations import CLASSES, column_names


def random_network(features, classes, size="compact", gain=1):
    """Untrained, on inputs as they are. A gain above 1 makes it strongly non-linear."""
    shape = Architecture.of_size(size, features, classes, tables=False, direct_path=False)
    return Network(
        features=column_names(features),
        classes=CLASSES[:classes],
        encoding=StandardEncoding(mean=np.zeros(features), deviation=np.ones(features)),
        architecture=shape,
        weights={name: gain * weight for name, weight in initial_weights(shape, np.random.default_rng(0)).items()},
    )
