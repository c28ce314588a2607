"""What `detect` tells at its end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.labels import class_indices
from fedsharc.data.readers.columns import as_texts
from fedsharc.detection.detector import Detector
from fedsharc.detection.scored import Scored
from fedsharc.evaluation.metrics import confusion_scores, count_confusion
from fedsharc.evaluation.scores import Scores


class Findings:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._classes = detector, list(detector.task_classes)
        self._among_task = np.array(list(map(self._classes.index, detector.bundle.model.classes)))
        self._confusion = np.zeros((len(self._classes),) * 2, np.int64)
        self.predicted = Counter[str]()  # class -> rows
        self.left_out = Counter[str]()  # reason -> lines that were not rows
        self.rare = Counter[str]()  # feature -> cells with a value that training hardly saw
        self.incomplete = self.empty = self.far = self.garbled = self.unknown_labels = 0

    def add(self, scored: Scored, is_far: np.ndarray) -> None:
        kept, best = ~scored.is_empty, scored.probabilities.argmax(axis=1)
        classes = scored.detector.bundle.model.classes
        self.predicted += Counter(dict(zip(classes, np.bincount(best[kept]).tolist(), strict=False)))
        self.left_out += scored.left_out
        self.rare += scored.detector.count_rare(scored.values)
        self.incomplete += int((np.isnan(scored.values).any(axis=1) & kept).sum())
        self.empty += int((~kept).sum())
        self.far += int(is_far.sum())
        self.garbled += scored.garbled
        if scored.labels is not None:
            labels = true_classes(self._detector, scored.labels, self._classes)
            self._confusion = np.pad(self._confusion, (0, len(self._classes) - len(self._confusion)))
            self.unknown_labels += int((labels < 0).sum())
            kept &= labels >= 0
            self._confusion += count_confusion(labels[kept], self._among_task[best[kept]], len(self._confusion))

    @property
    def rows(self) -> int:
        return self.predicted.total() + self.empty

    @property
    def scores(self) -> Scores | None:
        """Of the rows that have a label."""
        if not self._confusion.any():
            return None
        return confusion_scores(self._confusion, self._classes, self._detector.bundle.layout.benign)

    def notes(self) -> Iterator[str]:
        counted = {
            "rows lie far from the training rows. Their predictions are guesses, however confident.": self.far,
            "rows were scored with some of the model's features missing.": self.incomplete,
            "rows have none of the model's features, and so no prediction.": self.empty,
            "rows have a label that is empty or names no one class, and are not in the scores.": self.unknown_labels,
            "cells hold U+FFFD for bytes that are not UTF-8. Save as CSV UTF-8.": self.garbled,
        }
        yield from (f"{count:,} {text}" for text, count in counted.items() if count)
        if unknown := self._classes[len(self._detector.task_classes) :]:
            yield f"The model does not know these labels, and their rows count as missed: {', '.join(unknown)}."
        for name, cells in self.rare.most_common():
            doubt = " Check that it is written as in the training rows." * (cells > self.rows / 2)
            yield f"{cells:,} rows have a value of {name} that training saw seldom or never.{doubt}"
        if self._detector.bundle.synthetic:
            yield "This model was trained on synthetic traffic, and knows nothing of a real network."


def true_classes(detector: Detector, labels: pa.Array, classes: list[str]) -> np.ndarray:
    """Each label's index in `classes`, or -1 if it has no class. Labels that the model cannot give are appended."""
    texts = as_texts(labels)
    cells = [cell or "" for cell in texts.dictionary.to_pylist()]
    return class_indices(cells, detector.bundle.layout, detector.bundle.task, classes)[texts.indices.to_numpy()]
