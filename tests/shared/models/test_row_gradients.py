import numpy as np
import pytest
import torch

from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru, initial_weights
from fedsharc.models.neural.descent import Examples, focal_loss, sorted_parameters
from fedsharc.models.neural.ghost_clipping import clipped_gradient_sum, factorise, squared_norms, weighted_sum
from fedsharc.models.neural.network import Architecture

OFFSETS = np.array([0.5, 0, -1], np.float32)


@pytest.mark.parametrize(
    ("size", "extras", "features"), [("compact", True, 21), ("compact", True, 1), ("paper", False, 30)]
)
def test_each_rows_gradient_equals_row_by_row_autograd(size, extras, features):
    rng, shape = np.random.default_rng(0), Architecture.of_size(size, features, 3, tables=extras, direct_path=extras)
    module = CnnAttentionGru(shape)
    weights = {name: weight + rng.normal(0, 0.05, weight.shape) for name, weight in initial_weights(shape, rng).items()}
    module.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
    rows = Examples.on(Hardware(), rng.random((6, features), np.float32), rng.integers(3, size=6))

    def by_autograd(row):
        loss = focal_loss(module(row.inputs) + torch.tensor(OFFSETS), row.labels, torch.ones(3), 2)
        return torch.cat([piece.flatten() for piece in torch.autograd.grad(loss, sorted_parameters(module))])

    expected = torch.stack([by_autograd(rows[index : index + 1]) for index in range(6)])
    factors, lengths = factorise(module, rows, OFFSETS, 2), expected.double().norm(dim=1).float()
    found = torch.stack([weighted_sum(factors, one_row) for one_row in torch.eye(6)])
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(squared_norms(factors).sqrt(), lengths, rtol=2e-5, atol=0)
    clip = lengths.median()
    clipped = (expected / lengths.clamp(min=clip)[:, None]).sum(0)
    np.testing.assert_allclose(
        clipped_gradient_sum(module, rows, OFFSETS, 2, clip.item()), clipped, rtol=1e-3, atol=1e-5
    )
