"""Trees as flat arrays of nodes."""

from collections.abc import Sequence

import numpy as np

from fedsharc.core.records import Record

UNIT = 2**20  # integer units in a weight or target of 1.0
LEAF = -1


class Trees(Record):
    """A row goes to `left` if its code is at most `threshold`, and to `left + 1` otherwise."""

    roots: np.ndarray  # int32 [trees]
    feature: np.ndarray  # int32 [nodes], or LEAF
    threshold: np.ndarray  # uint8 [nodes]
    missing_left: np.ndarray  # bool [nodes]
    left: np.ndarray  # int32 [nodes]
    rows: np.ndarray  # int64 [nodes]: pooled training rows
    value: np.ndarray  # float32 [nodes, targets]

    @classmethod
    def stumps(cls, trees: int, targets: int = 1) -> "Trees":
        """Trees of one leaf each."""
        return cls(
            roots=np.arange(trees, dtype=np.int32),
            feature=np.full(trees, LEAF, np.int32),
            threshold=np.zeros(trees, np.uint8),
            missing_left=np.zeros(trees, bool),
            left=np.zeros(trees, np.int32),
            rows=np.zeros(trees, np.int64),
            value=np.zeros((trees, targets), np.float32),
        )

    @classmethod
    def join(cls, parts: Sequence["Trees"]) -> "Trees":
        starts = np.cumsum([0, *(len(part.feature) for part in parts)]).tolist()
        moved = [
            part.replace(roots=part.roots + start, left=part.left + start)
            for part, start in zip(parts, starts, strict=False)
        ]
        return cls(**{name: np.concatenate([getattr(part, name) for part in moved]) for name in cls.model_fields})

    @property
    def leaves(self) -> int:
        return int((self.feature == LEAF).sum())

    def pruned(self) -> "Trees":
        """Without the nodes that no root leads to."""
        is_kept, level = np.zeros(len(self.feature), bool), self.roots
        while len(level):
            is_kept[level] = True
            lefts = self.left[level[self.feature[level] != LEAF]]
            level = np.append(lefts, lefts + 1)
        places = (is_kept.cumsum() - 1).clip(0).astype(np.int32)
        kept = {name: values[is_kept] for name, values in self if name != "roots"}
        return Trees(**kept | {"roots": places[self.roots], "left": places[kept["left"]]})

    def grown(self, children: "Trees") -> "Trees":
        """With these nodes added, to which some of the old ones already point."""
        added = children.replace(roots=self.roots[:0], left=children.left + len(self.feature))
        return self.replace(**{name: np.concatenate([own, getattr(added, name)]) for name, own in self})

    @property
    def splits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """As the compiled loops take them."""
        return self.feature, self.threshold, self.missing_left, self.left


def bin_starts(sizes: np.ndarray) -> np.ndarray:
    """Where each column begins in a histogram, and where the last ends. Its missing values follow its bins."""
    return np.concatenate([[0], np.cumsum(sizes + 1)])
