"""The network of `layers.py` for many sites at once, each with its own weights. A test holds the two equal.

Channels stay last and every layer is a batched matrix product, so the sites cost a GPU no more launches than one.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru, last_state, look_up, windows
from fedsharc.models.neural.network import Architecture


def stacked_logits(shape: Architecture, vectors: Tensor, inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """float32 [sites, rows, classes], from each site's `Network.vector` and encoded rows [sites, rows, features]."""
    sites, shapes = len(inputs), _shapes(shape)
    pieces = vectors.to(dtype).split([math.prod(each) for each in shapes.values()], dim=1)
    # Copies, because a piece may start at an odd address, which a GPU's quickest kernels refuse.
    weights = {name: piece.clone().view(sites, *shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}

    def linear(name: str, values: Tensor, suffix: str = "") -> Tensor:
        weight, bias = weights[f"{name}.weight{suffix}"], weights[f"{name}.bias{suffix}"]
        if weight.ndim > 3:
            weight = weight[:, :, :, 0].mT.flatten(2)
        flat = values.reshape(sites, -1, values.shape[-1])
        return torch.baddbmm(bias[:, None], flat, weight.mT).view(*values.shape[:-1], -1)

    sequence = embedded = (
        look_up(weights["tables.steps"].float(), inputs).to(dtype)
        if shape.table_levels
        else inputs.to(dtype)[..., None]
    )
    for block in range(len(shape.channels)):
        image = linear(f"convolutions.{block}", windows(sequence)).permute(0, 3, 1, 2)
        sequence = functional.max_pool2d(image, (1, 2), ceil_mode=True).permute(0, 2, 3, 1).relu()
    if shape.gate:
        sequence = sequence * linear("gate", sequence).sigmoid()
    parts = [sequence.flatten(2)] if shape.channels else []
    if shape.gru:
        steps, bias = linear("gru", sequence, "_ih_l0").unbind(2), weights["gru.bias_hh_l0"][:, None]
        parts = [last_state(steps, lambda state: bias if state is None else linear("gru", state, "_hh_l0"))]
    if shape.direct:
        parts.append(linear("direct", embedded.flatten(2)).relu())
    return linear("output", linear("dense", torch.cat(parts, dim=2)).relu()).float()


@cache
def _shapes(shape: Architecture) -> dict[str, torch.Size]:
    with torch.device("meta"):
        return {name: weight.shape for name, weight in sorted(CnnAttentionGru(shape).named_parameters())}
