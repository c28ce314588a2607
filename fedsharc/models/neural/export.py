"""The network as graph nodes. Channels stay last and each convolution is one matrix product, which is quickest."""

import numpy as np
from onnx import TensorProto

from fedsharc.features.encoding import RankEncoding
from fedsharc.models.export.graph import Graph
from fedsharc.models.export.inputs import look_up, z_scores
from fedsharc.models.neural.network import Network


def add_network(graph: Graph, network: Network) -> str:
    sequence = _sequence(graph, network)
    parts = [_read(graph, sequence, network)] if network.architecture.channels else []
    if network.architecture.direct:
        parts.append(graph.add("Relu", _dense(graph, graph.add("Flatten", sequence), network, "direct")))
    hidden = graph.add("Relu", _dense(graph, graph.add("Concat", *parts, axis=1), network, "dense"))
    return graph.add("Softmax", _dense(graph, hidden, network, "output"))


def gate_graph(network: Network) -> bytes:
    """In place of probabilities, it gives the gate's weight at each position that the GRU reads."""
    graph = Graph()
    weights = graph.add("Flatten", _gate(graph, _convolved(graph, _sequence(graph, network), network), network))
    return graph.finish(weights, len(network.features), network.architecture.positions, {})


def _read(graph: Graph, sequence: str, network: Network) -> str:
    sequence = _convolved(graph, sequence, network)
    if network.architecture.gate:
        sequence = graph.add("Mul", sequence, _gate(graph, sequence, network))
    return _last_state(graph, sequence, network) if network.architecture.gru else graph.add("Flatten", sequence)


def _convolved(graph: Graph, sequence: str, network: Network) -> str:
    length = len(network.features)
    for block in range(len(network.architecture.channels)):
        kernel, bias = (network.weights[f"convolutions.{block}.{name}"] for name in ("weight", "bias"))
        sequence, length = _block(graph, sequence, length, kernel[:, :, 0], bias), -(-length // 2)
    return sequence


def _gate(graph: Graph, sequence: str, network: Network) -> str:
    score = graph.add("MatMul", sequence, network.weights["gate.weight"].T)
    return graph.add("Sigmoid", graph.add("Add", score, network.weights["gate.bias"]))


def _sequence(graph: Graph, network: Network) -> str:
    """[rows, features, channels]."""
    encoding, levels = network.encoding, network.architecture.table_levels
    if not isinstance(encoding, RankEncoding):
        return graph.add("Unsqueeze", z_scores(graph, encoding), [2])
    if not levels:
        return graph.add("Unsqueeze", look_up(graph, encoding.bins, encoding.ranks), [2])
    entries = (encoding.ranks * levels).astype(int).clip(0, levels - 1) + levels * np.arange(len(encoding.ranks))[
        :, None
    ]
    chosen = graph.add("Cast", look_up(graph, encoding.bins, entries), to=TensorProto.INT32)
    return graph.add("Gather", network.tables.reshape(-1, network.architecture.table_width), chosen)


def _block(graph: Graph, sequence: str, length: int, kernel: np.ndarray, bias: np.ndarray) -> str:
    """Convolution, pooling and ReLU. Two neighbouring outputs see four inputs, which are gathered once for both."""
    outputs, inputs, _ = kernel.shape
    pairs = -(-length // 2)
    padded = graph.add("Pad", sequence, [0, 1, 0, 0, 2, 0])
    patches = graph.add("Gather", padded, 2 * np.arange(pairs)[:, None] + np.arange(4), axis=1)
    patches, halves = graph.add("Reshape", patches, [-1, 4 * inputs]), []
    for shift in range(2):
        matrix = np.zeros((4, inputs, outputs))
        matrix[shift : shift + 3] = kernel.T
        half = graph.add("Relu", graph.add("Gemm", patches, matrix.reshape(-1, outputs), bias))
        halves.append(graph.add("Reshape", half, [-1, pairs, outputs]))
    if length % 2:
        # The last position has no partner.
        halves[1] = graph.add("Mul", halves[1], (np.arange(pairs) < pairs - 1).astype(float)[:, None])
    return graph.add("Max", *halves)


def _last_state(graph: Graph, sequence: str, network: Network) -> str:
    def reordered(name: str) -> np.ndarray:
        """PyTorch has the reset gate first, and ONNX the update gate."""
        reset, update, new = np.split(network.weights[f"gru.{name}_l0"], 3)
        return np.concatenate([update, reset, new])[None]

    biases = np.hstack([reordered("bias_ih"), reordered("bias_hh")])
    # onnxruntime's GRU ends the process on zero rows, so it gets one more, which is cut off again.
    steps = graph.add("Pad", graph.add("Transpose", sequence, perm=[1, 0, 2]), [0, 0, 0, 0, 1, 0])
    options = {"hidden_size": network.architecture.gru, "linear_before_reset": 1}
    state = graph.add("GRU", steps, reordered("weight_ih"), reordered("weight_hh"), biases, outputs=2, **options)
    return graph.add("Slice", graph.add("Squeeze", state, [0]), [0], [-1], [0])


def _dense(graph: Graph, inputs: str, network: Network, layer: str) -> str:
    return graph.add("Gemm", inputs, network.weights[f"{layer}.weight"].T, network.weights[f"{layer}.bias"])
