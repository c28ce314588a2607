"""Runs a network's weights in a PyTorch module that is built once and kept."""

import threading
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from fedsharc.core.errors import InputError
from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Arrays
from fedsharc.models.neural.architecture import Architecture, CatalogArchitecture
from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru
from fedsharc.models.spec import MODELS

if TYPE_CHECKING:
    from fedsharc.models.neural.network import Network

# A CPU is fastest on batches that fit its cache.
ROWS_AT_ONCE = {"cpu": 512, "cuda": 16384, "mps": 16384}
_SEEDING = threading.Lock()


class Calibrated(nn.Module):
    """Any module, with a last layer over its logits, so that it can be refitted and shifted like the built-in one."""

    def __init__(self, shape: CatalogArchitecture, seed: int = 0) -> None:
        """Only parameters travel. The seed makes any random buffers the same wherever the module is built."""
        super().__init__()
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.hidden = MODELS[shape.name].variant["build"](shape.features, shape.classes).eval()
        if not all(weight.requires_grad for weight in self.parameters()):
            raise InputError(f"model: {shape.name} has a frozen parameter. Make it a buffer.")
        self.output = nn.utils.skip_init(nn.Linear, shape.classes, shape.classes)
        nn.init.eye_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.hidden(inputs))


Module = CnnAttentionGru | Calibrated


def initial_weights(shape: Architecture | CatalogArchitecture, rng: np.random.Generator) -> Arrays:
    """The same on every device. PyTorch's global seed stays untouched."""
    if isinstance(shape, CatalogArchitecture):
        return read_weights(Calibrated(shape, int(rng.integers(2**31))))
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
    return weights


def load_module(network: "Network", hardware: Hardware) -> Module:
    """This thread's module of that architecture, holding the network's weights until the next call."""
    module = _build_module(network.architecture, hardware.device, threading.get_ident())
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.copy_(torch.tensor(network.weights[name]))
    return module


def read_weights(module: Module) -> Arrays:
    return {name: parameter.detach().cpu().numpy().copy() for name, parameter in module.named_parameters()}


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


@lru_cache(maxsize=128)
def _build_module(architecture: Architecture | CatalogArchitecture, device: str, thread: int) -> Module:
    """One for each thread, because simulated sites train side by side."""
    if isinstance(architecture, CatalogArchitecture):
        return Calibrated(architecture).to(device)
    with torch.device("meta"):
        module = CnnAttentionGru(architecture)
    return module.to_empty(device=device)
