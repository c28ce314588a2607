"""ONNX graphs: building one and running one. A detector only runs them, so `onnx` is imported when one is built."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedsharc.core.deferred import onnxruntime

INPUT, OUTPUT = "features", "probabilities"
_BATCH = 256  # rows whose intermediate values fit the CPU's cache
OPSET = 17
_OPSETS = {"": OPSET, "ai.onnx.ml": 3}
_IR_VERSION = 8  # that of those opsets, so that onnxruntime 1.12 and later load the file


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


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """The name of the node's last output. An input that is not a name becomes a constant."""
        from onnx import helper

        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        result = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [*[""] * (outputs - 1), result], **attributes))
        return result

    def inline(self, other: Any, inputs: str) -> str:
        """Adds another graph of one input and one output, and returns that output's name."""
        for node in other.node:
            node.input[:] = [inputs if name == other.input[0].name else name for name in node.input]
        self._nodes += other.node
        self._constants += other.initializer
        return other.output[0].name

    def finish(self, probabilities: str, features: int, classes: int, metadata: Mapping[str, str]) -> bytes:
        from onnx import TensorProto, helper

        self._nodes.append(helper.make_node("Identity", [probabilities], [OUTPUT]))
        graph = helper.make_graph(
            self._nodes,
            "fedsharc",
            [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["rows", features])],
            [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["rows", classes])],
            self._constants,
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="fedsharc")
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _constant(self, value: Any) -> str:
        from onnx import numpy_helper

        array = np.asarray(value)
        kind = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        self._constants.append(numpy_helper.from_array(array.astype(kind), f"constant_{len(self._constants)}"))
        return self._constants[-1].name


class Ensemble:
    """The nodes of one TreeEnsembleRegressor, which adds up its leaves' values for each target."""

    def __init__(self) -> None:
        self._columns: dict[str, Any] = defaultdict(list)

    def branch(
        self, tree: int, node: int, feature: int, below: float, children: tuple[int, int], missing_left: bool = False
    ) -> None:
        """A value under `below` goes to the first child."""
        self._node(tree, node, "BRANCH_LT", feature, below, *children, missing_left)

    def leaf(self, tree: int, node: int, values: Mapping[int, float]) -> None:
        self._node(tree, node, "LEAF", 0, 0.0, 0, 0, False)
        for target, value in values.items():
            self._append(target_treeids=tree, target_nodeids=node, target_ids=target, target_weights=float(value))

    def add_to(self, graph: Graph, inputs: str, targets: int) -> str:
        return graph.add("TreeEnsembleRegressor", inputs, domain="ai.onnx.ml", n_targets=targets, **self._columns)

    def _node(
        self, tree: int, node: int, mode: str, feature: int, value: float, left: int, right: int, missing_left: bool
    ) -> None:
        self._append(
            nodes_treeids=tree,
            nodes_nodeids=node,
            nodes_modes=mode,
            nodes_featureids=int(feature),
            nodes_values=float(value),
            nodes_truenodeids=int(left),
            nodes_falsenodeids=int(right),
            nodes_missing_value_tracks_true=int(missing_left),
        )

    def _append(self, **values: Any) -> None:
        for name, value in values.items():
            self._columns[name].append(value)
