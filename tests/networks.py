import numpy as np
import pytest
import torch

from fedsharc.features.encoding import StandardEncoding
from fedsharc.models.neural.architecture import Architecture
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import initial_state
from tests.federations import CLASSES, column_names

ON_CUDA = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
DEVICES = ["cpu", pytest.param("cuda", marks=ON_CUDA)]


def random_network(features, classes, size="compact", gain=1, **changes):
    """Untrained, on inputs as they are. A gain above 1 makes it strongly non-linear."""
    shape = Architecture.of_size(size, features, classes, tables=False, direct_path=False).replace(**changes)
    return Network(
        features=column_names(features),
        classes=CLASSES[:classes],
        encoding=StandardEncoding(mean=np.zeros(features), deviation=np.ones(features)),
        architecture=shape,
        weights={
            name: gain * weight for name, weight in initial_state(shape, np.random.default_rng(0))["weights"].items()
        },
    )
