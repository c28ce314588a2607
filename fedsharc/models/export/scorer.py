"""Runs a model's ONNX graph."""

import numpy as np
import onnxruntime

INPUT, OUTPUT = "features", "probabilities"
_BATCH = 256  # rows whose intermediate values fit the CPU's cache


class Scorer:
    """A call takes one thread. Callers spread their batches over the cores, which is quicker than sharing one."""

    def __init__(self, graph: bytes) -> None:
        onnxruntime.disable_telemetry_events()  # for a program that imported it before fedsharc
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._classes = self.session.get_outputs()[0].shape[1]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """float32 probabilities [rows, classes] for raw values [rows, features]."""
        values, probabilities = (
            values.astype(np.float32, copy=False),
            np.empty((len(values), self._classes), np.float32),
        )
        for start in range(0, len(values), _BATCH):
            batch = slice(start, start + _BATCH)
            probabilities[batch] = self.session.run([OUTPUT], {INPUT: values[batch]})[0]
        return probabilities
