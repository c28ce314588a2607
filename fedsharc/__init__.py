"""Sites that cannot share their traffic train one explainable intrusion detector together."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.version import __version__

if TYPE_CHECKING:
    from fedsharc import testing
    from fedsharc.client.local_round import LocalRound
    from fedsharc.detection.detector import load_model
    from fedsharc.models.neural.torch_model import TorchModel
    from fedsharc.simulations.classifier import FederatedClassifier
    from fedsharc.simulations.finished_run import Run, load_run
    from fedsharc.simulations.simulation import simulate
    from fedsharc.simulations.studies.results import Study
    from fedsharc.simulations.studies.study import study
    from fedsharc.strategies import Round, Strategy

__all__ = [
    "FederatedClassifier", "InputError", "LocalRound", "Round", "Run", "RunError", "Strategy", "Study", "TorchModel",
    "__version__", "load_model", "load_run", "simulate", "study", "testing",
]  # fmt: skip

# Flower and ONNX Runtime report usage unless these are set before they are imported.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "FederatedClassifier": "simulations.classifier",
    "load_model": "detection.detector",
    "load_run": "simulations.finished_run",
    "LocalRound": "client.local_round",
    "Round": "strategies",
    "Run": "simulations.finished_run",
    "simulate": "simulations.simulation",
    "Strategy": "strategies",
    "study": "simulations.studies.study",
    "Study": "simulations.studies.results",
    "TorchModel": "models.neural.torch_model",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import fedsharc` loads no PyTorch, Flower or Ray."""
    if name == "testing":
        return import_module("fedsharc.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsharc' has no attribute {name!r}")
    return getattr(import_module(f"fedsharc.{_HOMES[name]}"), name)
