"""Any network's module as ONNX nodes, by `torch.onnx`."""

import io
import threading
import warnings
from typing import Any, cast

import onnx
import torch
from torch import nn

from fedsharc.models.export.graph import OPSET, Graph
from fedsharc.models.neural.runtime import set_training

_EXPORTING = threading.Lock()  # the exporter keeps its state in globals


def add_module(graph: Graph, module: nn.Module, inputs: str, features: int) -> str:
    """The name of its logits."""
    options: dict[str, Any] = {"input_names": ["rows"], "dynamic_axes": {"rows": {0: "rows"}}, "opset_version": OPSET}
    with _EXPORTING, warnings.catch_warnings():
        # This exporter is deprecated, but the one that follows it takes twenty times as long.
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.zeros(2, features),), cast(Any, file := io.BytesIO()), dynamo=False, **options)
    set_training(module, False)  # the exporter restores the outermost mode to all layers
    # onnxruntime's GRU ends the process on zero rows, so the module gets one more, which is cut off again.
    logits = graph.inline(onnx.load_from_string(file.getvalue()).graph, graph.add("Pad", inputs, [0, 0, 1, 0]))
    return graph.add("Slice", logits, [0], [-1], [0])
