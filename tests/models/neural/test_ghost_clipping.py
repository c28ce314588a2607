import numpy as np
import pytest
import torch

from fedsharc.core.hardware import Hardware
from fedsharc.models.neural.architecture import Architecture
from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru
from fedsharc.models.neural.descent import Examples, focal_loss, sorted_parameters
from fedsharc.models.neural.ghost_clipping import clipped_gradient_sum
from fedsharc.models.neural.runtime import initial_state, load_module
from fedsharc.models.spec import MODELS
from tests.networks import random_network

OFFSETS = np.array([0.5, 0, -1], np.float32)


@pytest.mark.parametrize(
    ("size", "extras", "features", "changes"),
    [
        *(("compact", True, 9, MODELS[name].variant) for name in ("no-gate", "no-gru", "mlp")),
        ("compact", True, 21, {}),
        ("compact", True, 1, {}),
        ("paper", False, 30, {}),
    ],
)
def test_each_rows_gradient_equals_row_by_row_autograd(size, extras, features, changes):
    rng, shape = np.random.default_rng(0), Architecture.of_size(size, features, 3, tables=extras, direct_path=extras)
    module = CnnAttentionGru(shape := shape.replace(**changes))
    weights = {
        name: weight + rng.normal(0, 0.05, weight.shape)
        for name, weight in initial_state(shape, rng)["weights"].items()
    }
    module.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
    rows = Examples.on(Hardware(), rng.random((6, features), np.float32), rng.integers(3, size=6))

    def clipped_sum(rows, clip_norm):
        return clipped_gradient_sum(module, rows, OFFSETS, 2, clip_norm)

    def by_autograd(row):
        loss = focal_loss(module(row.inputs) + torch.tensor(OFFSETS), row.labels, torch.ones(3), 2)
        return torch.cat([piece.flatten() for piece in torch.autograd.grad(loss, sorted_parameters(module))])

    expected = torch.stack([by_autograd(rows[index : index + 1]) for index in range(6)])
    lengths = expected.double().norm(dim=1).float()
    clip = lengths.median()
    clipped = expected / lengths.clamp(min=clip)[:, None]
    for index, own in enumerate(clipped):
        np.testing.assert_allclose(clipped_sum(rows[index : index + 1], clip.item()), own, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(clipped_sum(rows, clip.item()), clipped.sum(0), rtol=1e-3, atol=1e-5)
    assert np.linalg.norm(clipped_sum(rows[:1], 1e-3)) == pytest.approx(1 / 1.0001, rel=2e-5)


def test_any_other_module_is_clipped_row_by_row_to_the_same_sum():
    module = load_module(random_network(12, 3, gru=0), Hardware())
    rows = Examples.on(Hardware(), np.random.default_rng(0).random((6, 12), np.float32), np.arange(6) % 3)
    ghost, plain = (clipped_gradient_sum(each, rows, OFFSETS, 2, 0.5) for each in (module, torch.nn.Sequential(module)))
    np.testing.assert_allclose(ghost, plain, atol=1e-5)
