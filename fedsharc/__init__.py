"""Sites that cannot share their traffic train one explainable intrusion detector together."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.version import __version__

if TYPE_CHECKING:
    from fedsharc.detection.detector import load_model
    from fedsharc.simulations.simulation import Run, simulate
    from fedsharc.strategies import Strategy

__all__ = ["InputError", "Run", "RunError", "Strategy", "__version__", "load_model", "simulate"]

# Flower and ONNX Runtime report usage unless these are set before they are imported.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "load_model": "fedsharc.detection.detector",
    "Run": "fedsharc.simulations.simulation",
    "Strategy": "fedsharc.strategies",
    "simulate": "fedsharc.simulations.simulation",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `import fedsharc` loads no PyTorch, Flower or Ray."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsharc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
