"""Oblivious trees: all the nodes of a level have the same split, and a leaf holds a score for every class."""

from collections.abc import Sequence

import numpy as np

from fedsharc.core.records import Record
from fedsharc.models.export.graph import Graph

MAX_DEPTH = 10
_MAX_SCORE = 1e3
_INT64 = 7  # ONNX's number for that type


class Splits(Record):
    """Bit d of a row's leaf says whether its code is above the threshold of level d. A missing value's is."""

    columns: np.ndarray  # int32 [trees, depth]
    thresholds: np.ndarray  # uint8 [trees, depth]

    @property
    def leaves(self) -> int:
        return 2 ** self.columns.shape[1]

    def fit(self, features: int) -> bool:
        """Compiled loops do not check their indices, so splits from elsewhere must pass this first."""
        columns, thresholds = self.columns, self.thresholds
        is_shaped = (columns.dtype, thresholds.dtype, columns.ndim) == (
            np.int32,
            np.uint8,
            2,
        ) and columns.shape == thresholds.shape
        return is_shaped and 0 < columns.shape[1] <= MAX_DEPTH and bool(((columns >= 0) & (columns < features)).all())


class ObliviousTrees(Splits):
    values: np.ndarray  # float32 [trees, leaves, classes]

    @classmethod
    def join(cls, parts: Sequence["ObliviousTrees"]) -> "ObliviousTrees":
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.model_fields})

    def are_sound(self, features: int, classes: int) -> bool:
        is_shaped = self.fit(features) and self.values.shape == (len(self.columns), self.leaves, classes)
        return is_shaped and self.values.dtype == np.float32 and bool((np.abs(self.values) <= _MAX_SCORE).all())

    def add_to(self, scores: np.ndarray, codes: np.ndarray) -> None:
        from fedsharc.models.trees.oblivious_loops import add_scores

        add_scores(scores, np.ascontiguousarray(codes), self.columns, self.thresholds, self.values)

    def restricted(self, kept: Sequence[int], weights: np.ndarray) -> "ObliviousTrees":
        """On those columns. A level on another goes: each pair of its leaves becomes their mean by `weights`.

        `weights` [trees, leaves, classes] are the leaves' Hessians, so that the mean is the step of the joined leaf.
        """
        is_kept, values, weights = np.isin(self.columns, kept), self.values * weights, weights.copy()
        for level in range(self.columns.shape[1]):
            trees, others = ~is_kept[:, level], np.arange(self.leaves) ^ 1 << level
            values[trees] += values[trees][:, others]
            weights[trees] += weights[trees][:, others]
        places = np.zeros(max(self.columns.max(), *kept) + 1, np.int32)
        places[list(kept)] = np.arange(len(kept))
        return self.replace(columns=places[self.columns], values=(values / weights).astype(np.float32))

    def export(self, graph: Graph, codes: str) -> str:
        """From the codes, with missing ones as a number, to the sum of the scores."""
        trees, leaves, classes = self.values.shape
        tested = graph.add("Gather", codes, self.columns, axis=1)
        bits = graph.add(
            "Where", graph.add("Greater", tested, self.thresholds + 0.5), 2.0 ** np.arange(self.columns.shape[1]), 0.0
        )
        found = graph.add("Cast", graph.add("ReduceSum", bits, [2], keepdims=0), to=_INT64)
        scores = graph.add(
            "Gather", self.values.reshape(-1, classes), graph.add("Add", found, leaves * np.arange(trees))
        )
        return graph.add("ReduceSum", scores, [1], keepdims=0)
