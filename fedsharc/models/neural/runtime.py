"""Runs a network's weights in a PyTorch module that is built once and kept."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Arrays
from fedsharc.models.neural.architecture import Architecture, OwnArchitecture
from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru
from fedsharc.models.neural.own_network import OwnNetwork
from fedsharc.models.neural.torch_model import torch_model
from fedsharc.models.spec import MODELS

if TYPE_CHECKING:
    from fedsharc.models.neural.network import Network

# A CPU is fastest on batches that fit its cache.
ROWS_AT_ONCE = {"cpu": 512, "cuda": 16384, "mps": 16384}
_SEEDING = threading.RLock()

Module = CnnAttentionGru | OwnNetwork
Shape = Architecture | OwnArchitecture


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """All threads share PyTorch's generator, so those that draw from it take turns. Its state is restored."""
    with _SEEDING, torch.random.fork_rng([0] * (device != "cpu"), device_type=device if device != "cpu" else "cuda"):
        torch.manual_seed(seed) if device != "cpu" else torch.default_generator.manual_seed(seed)
        yield


def set_training(module: nn.Module, is_training: bool) -> None:
    """cuDNN gives a recurrent layer's gradients only in training mode, so that stays in it, without its dropout."""
    module.train(is_training)
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            layer.train().dropout = vars(layer).setdefault("training_dropout", layer.dropout) * is_training


def initial_state(shape: Shape, rng: np.random.Generator) -> dict[str, Arrays]:
    """A network's `weights` and `buffers`. They are the same on every device."""
    if isinstance(shape, OwnArchitecture):
        return read_state(_own_module(shape, _builder(shape), int(rng.integers(2**31))))
    with torch.device("meta"):
        parameters = dict(CnnAttentionGru(shape).named_parameters())
    weights = {}
    for name, parameter in parameters.items():
        if parameter.ndim == 1:
            deviation = 0.0
        elif name == "tables.steps":
            deviation = 0.1
        else:
            deviation = parameter[0].numel() ** -0.5
        weights[name] = rng.normal(0, deviation, tuple(parameter.shape)).astype(np.float32)
    return {"weights": weights, "buffers": {}}


def load_module(network: "Network", hardware: Hardware) -> Module:
    """This thread's module of that architecture, not in training mode. It holds the network until the next call."""
    shape, loss = network.architecture, torch_model(network.loss).loss if network.loss else None
    module = _kept_module(shape, _builder(shape), loss, hardware.device, threading.get_ident())
    values = vars(module)["as_built"] | network.weights | network.buffers
    with torch.no_grad():
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            tensor.copy_(torch.tensor(values[name]).view(tensor.shape))
    return module


def read_state(module: nn.Module) -> dict[str, Arrays]:
    """The trained `weights`; and as `buffers`, statistics and frozen weights. Counters and masks are built anew."""
    state: dict[str, Arrays] = {"weights": {}, "buffers": {}}
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if tensor.requires_grad or (tensor.is_floating_point() and name not in vars(module).get("as_built", ())):
            state["weights" if tensor.requires_grad else "buffers"][name] = np.atleast_1d(
                tensor.detach().cpu().float().numpy()
            ).copy()
    return state


def own_loss(module: nn.Module) -> Callable[[Tensor, Tensor], Tensor] | None:
    return vars(module).get("own_loss")


def is_random(module: nn.Module) -> bool:
    """Whether training it draws random numbers, as dropout does."""
    return vars(module).get("is_random", False)


def logits(module: Module, inputs: Tensor) -> Tensor:
    with torch.inference_mode():
        return module.output(hidden(module, inputs))


@torch.inference_mode()
def hidden(module: Module, inputs: Tensor) -> Tensor:
    """What the last layer sees."""
    device = module.output.weight.device
    if not len(inputs):
        return torch.empty(0, module.output.in_features, device=device)
    return torch.cat([module.hidden(batch.to(device)) for batch in inputs.split(ROWS_AT_ONCE[device.type])])


def predict(module: Module, inputs: np.ndarray) -> np.ndarray:
    """float32 probabilities [rows, classes] for encoded inputs."""
    return logits(module, torch.from_numpy(inputs)).softmax(dim=1).cpu().numpy()


def _builder(shape: Shape) -> Any:
    if isinstance(shape, Architecture):
        return None
    return MODELS[shape.name].variant["build"] if shape.name in MODELS.names else torch_model(shape.name).build


def _own_module(shape: OwnArchitecture, build: Any, seed: int) -> OwnNetwork:
    with seeded(seed):
        module = OwnNetwork(build, shape.features, shape.classes, shape.is_ranked)
    fixed = {
        name: each for name, each in module.named_buffers() if not (each.is_floating_point() and each.isfinite().all())
    }
    vars(module)["as_built"] = {name: each.numpy().copy() for name, each in fixed.items()}
    return module


@lru_cache(maxsize=128)
def _kept_module(shape: Shape, build: Any, loss: Any, device: str, thread: int) -> Module:
    """One for each thread, because simulated sites train side by side."""
    module: Module
    if isinstance(shape, OwnArchitecture):
        module, draws = _own_module(shape, build, 0), False
    else:
        with seeded(0):  # the meta device would load PyTorch's compiler
            module, draws = CnnAttentionGru(shape), shape.dropout > 0
        vars(module)["as_built"] = {}
    if build or loss:
        with seeded(0), torch.no_grad():
            before, scores = torch.get_rng_state(), module.train()(torch.full((3, shape.features), 0.5))
            if loss:
                loss(torch.zeros_like(scores), torch.zeros(3, dtype=torch.long))
            draws = not torch.equal(before, torch.get_rng_state())
    vars(module).update(own_loss=loss, is_random=draws)
    set_training(module, False)
    return module.to(device)
