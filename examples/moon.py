"""MOON (Li, He and Song, CVPR 2021): a site's representation is drawn to the shared model's, and from its own last one.

    fedsharc simulate rows.parquet --strategy examples/moon.py --set params.mu=5

The paper adds a projection head. Here the representation is what the last layer sees.
"""

import torch
from torch.nn import functional

import fedsharc


def local(site: fedsharc.LocalRound) -> None:
    shared, previous = site.frozen(), site.frozen(site.state)

    def contrast(inputs: torch.Tensor, labels: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        own = site.hidden(inputs)
        likeness = [functional.cosine_similarity(own, site.hidden(inputs, other)) for other in (shared, previous)]
        scaled = torch.stack(likeness, dim=1) / site.params["temperature"]
        return -site.params["mu"] * scaled.log_softmax(dim=1)[:, 0].mean()

    site.train(penalty=contrast)
    site.state = site.model.state_dict()


strategy = fedsharc.Strategy(local=local, params={"mu": 1.0, "temperature": 0.5})
