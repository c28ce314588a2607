"""Runs a network's weights in a PyTorch module that is built once and kept."""

import threading
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedsharc.core.hardware import Hardware
from fedsharc.core.records import Arrays
from fedsharc.models.neural.cnn_attention_gru import CnnAttentionGru
from fedsharc.models.neural.network import Architecture, Network

# A CPU is fastest on batches that fit its cache.
_PREDICTION_BATCH = {"cpu": 512, "cuda": 16384, "mps": 16384}


def load_module(network: Network, hardware: Hardware) -> CnnAttentionGru:
    """This thread's module of that architecture, holding the network's weights until the next call."""
    module = _build_module(network.architecture, hardware.device, threading.get_ident())
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.copy_(torch.tensor(network.weights[name]))
    return module


def read_weights(module: CnnAttentionGru) -> Arrays:
    return {name: parameter.detach().cpu().numpy().copy() for name, parameter in module.named_parameters()}


def logits(module: CnnAttentionGru, inputs: Tensor) -> Tensor:
    with torch.inference_mode():
        return module.output(hidden(module, inputs))


@torch.inference_mode()
def hidden(module: CnnAttentionGru, inputs: Tensor) -> Tensor:
    """What the last layer sees."""
    device = module.output.weight.device
    if not len(inputs):
        return torch.empty(0, module.output.in_features, device=device)
    return torch.cat([module.hidden(batch.to(device)) for batch in inputs.split(_PREDICTION_BATCH[device.type])])


def predict(module: CnnAttentionGru, inputs: np.ndarray) -> np.ndarray:
    """float32 probabilities [rows, classes] for encoded inputs."""
    return logits(module, torch.from_numpy(inputs)).softmax(dim=1).cpu().numpy()


@lru_cache(maxsize=128)
def _build_module(architecture: Architecture, device: str, thread: int) -> CnnAttentionGru:
    """One for each thread, because simulated sites train side by side."""
    with torch.device("meta"):
        module = CnnAttentionGru(architecture)
    return module.to_empty(device=device)
