"""What a user's network and loss must do for every stage of a run to work. It is tried on made-up rows."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from fedsharc.core.errors import InputError, gist
from fedsharc.core.hardware import Hardware
from fedsharc.models.export.graph import Graph, Scorer
from fedsharc.models.neural.descent import Examples, LocalBatches, descend, summed_gradient
from fedsharc.models.neural.export import add_module
from fedsharc.models.neural.ghost_clipping import clipped_gradient_sum
from fedsharc.models.neural.local_work import Descent
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import load_module, own_loss, predict, read_state

_ROWS = 13
_TOLERANCE = 1e-3


@contextmanager
def refusing(title: str, step: str, remedy: str = "Correct it") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"model: {title} cannot be {step}: {gist(error)}. {remedy}.") from error


def check_network(network: Network, title: str, hardware: Hardware, is_private: bool) -> None:
    """Raises InputError with the reason."""
    features, classes, rng = len(network.features), len(network.classes), np.random.default_rng(0)
    inputs, labels = rng.random((_ROWS, features), np.float32), np.arange(_ROWS) % classes
    examples = Examples.on(hardware, inputs, labels)
    with refusing(title, "used for predictions", "Outside training, a row's logits must depend on that row alone"):
        module = load_module(network, hardware)
        together, apart = predict(module, inputs), np.vstack([predict(module, row[None]) for row in inputs])
        _require(np.isfinite(together).all(), "its logits are not finite")
        _require(
            np.allclose(together, apart, atol=_TOLERANCE), "a row's logits differ from call to call, or with its batch"
        )
    with refusing(title, "trained"):
        _require(network.parameters > 0, "it has no weights to train")
        scores = module(examples.inputs).detach()
        are_probabilities = scores.min() >= 0 and (scores.sum(dim=1) - 1).abs().max() < _TOLERANCE
        _require(not are_probabilities, "it returns probabilities, and not logits. Leave its last softmax out")
        if loss := own_loss(module):
            found = loss(module(examples.inputs), examples.labels)
            shape = list(getattr(found, "shape", ()))
            _require(
                shape == [_ROWS],
                f'its loss gives {shape or "one number"}, and not one for each row, as reduction="none" does',
            )
            is_normalised = scores.logsumexp(dim=1).abs().max() < _TOLERANCE
            sure = 1e3 * nn.functional.one_hot(examples.labels, classes).float()
            _require(is_normalised or loss(sure, examples.labels).min() > -1e2, "its loss has no lower bound on logits")
        gradient = summed_gradient(module, examples, np.ones(classes), 2)[1]
        _require(np.isfinite(gradient).all() and gradient.any(), "its gradient is zero or not finite")
        descent = Descent(optimiser="adam", learning_rate=1e-3, focal_alpha=(1,) * classes, focal_gamma=2, clip_norm=5)
        descend(module, LocalBatches(examples, [np.arange(_ROWS), np.arange(1)]), descent, hardware)
        trained = network.replace(**read_state(module))
    with refusing(
        title,
        "exported to ONNX, which `detect` runs",
        "Use layers that `torch.onnx` knows, and no control flow on values",
    ):
        graph, on_cpu = Graph(), load_module(trained, Hardware())
        probabilities = graph.add("Softmax", add_module(graph, on_cpu, "features", features))
        exported = Scorer(graph.finish(probabilities, features, classes, {}))
        for rows in (inputs, inputs[:1]):
            _require(
                np.allclose(exported(rows), predict(on_cpu, rows), atol=_TOLERANCE), "the export gives other results"
            )
    if is_private:
        with refusing(
            title,
            "trained with --epsilon",
            "Use GroupNorm or LayerNorm in place of batch statistics, or drop --epsilon",
        ):
            for layer in module.modules():
                has_statistics = isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(
                    layer, "track_running_stats", False
                )
                _require(
                    not has_statistics,
                    f"its {type(layer).__name__} mixes the rows of a batch, which Opacus refuses too",
                )
            with torch.enable_grad():
                clipped_gradient_sum(load_module(network, hardware), examples, np.zeros(classes), 0, 1)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
