"""FedBN (Li et al., ICLR 2021): each site trains with batch-norm layers of its own, and shares the others.

    fedsharc simulate rows.parquet --model examples/fedbn.py --strategy examples/fedbn.py

The delivered model must also serve a site that took no part, so it has the mean of the sites' batch-norm layers,
which the paper never sends.
"""

from torch import nn

import fedsharc


def build(features: int, classes: int) -> nn.Module:
    """A 1-D CNN along the features."""
    return nn.Sequential(
        nn.Unflatten(1, (1, features)),
        *(nn.Conv1d(1, 16, 3, padding=1), nn.BatchNorm1d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * features, 64), nn.BatchNorm1d(64), nn.ReLU()),
        nn.Linear(64, classes),
    )


def local(site: fedsharc.LocalRound) -> None:
    site.model.load_state_dict(site.state, strict=False)
    site.train()
    for name, layer in site.model.named_modules():
        if isinstance(layer, nn.BatchNorm1d):
            site.state |= layer.state_dict(prefix=f"{name}.")


model = fedsharc.TorchModel(build)
strategy = fedsharc.Strategy(local=local)
