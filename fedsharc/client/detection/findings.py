"""What `detect` tells at its end."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedsharc.client.detection.detector import Detector
from fedsharc.client.detection.scored import Scored
from fedsharc.shared.data.features import as_texts
from fedsharc.shared.metrics import confusion_scores, count_confusion
from fedsharc.shared.results import Scores


class Findings:
    def __init__(self, detector: Detector) -> None:
        self._detector, classes = detector, detector.task_classes
        self._among_task = np.array(list(map(classes.index, detector.bundle.model.classes)))
        self._confusion = np.zeros((len(classes), len(classes)), np.int64)
        self.predicted = Counter[str]()  # class -> rows
        self.left_out = Counter[str]()  # reason -> lines that were not rows
        self.rare = Counter[str]()  # feature -> cells with a value that training hardly saw
        self.incomplete = self.empty = self.far = self.garbled = self.unknown_labels = 0

    def add(self, scored: Scored, is_far: np.ndarray) -> None:
        kept, best = ~scored.is_empty, scored.probabilities.argmax(axis=1)
        classes = self._detector.bundle.model.classes
        self.predicted += Counter(dict(zip(classes, np.bincount(best[kept]).tolist(), strict=False)))
        self.left_out += scored.left_out
        self.rare += self._detector.count_rare(scored.values)
        self.incomplete += int((np.isnan(scored.values).any(axis=1) & kept).sum())
        self.empty += int((~kept).sum())
        self.far += int(is_far.sum())
        texts = [column for column in scored.rows.columns if column.type == pa.string()]
        self.garbled += sum(pc.match_substring(column, "\ufffd").true_count for column in texts)
        if scored.labels is not None:
            labels = true_classes(self._detector, scored.labels)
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
        return confusion_scores(self._confusion, self._detector.task_classes, self._detector.bundle.layout.benign)

    def notes(self) -> Iterator[str]:
        counted = {
            "rows lie far from the training rows. Their predictions are guesses, however confident.": self.far,
            "rows were scored with some of the model's features missing.": self.incomplete,
            "rows have none of the model's features, and so no prediction.": self.empty,
            "rows have no label of the model's, and are not in the scores.": self.unknown_labels,
            "cells hold U+FFFD for bytes that are not UTF-8. Save as CSV UTF-8.": self.garbled,
        }
        yield from (f"{count:,} {text}" for text, count in counted.items() if count)
        for name, cells in self.rare.most_common():
            doubt = " Check that it is written as in the training rows." * (cells > self.rows / 2)
            yield f"{cells:,} rows have a value of {name} that training saw seldom or never.{doubt}"
        if self._detector.bundle.synthetic:
            yield "This model was trained on synthetic traffic, and knows nothing of a real network."


def true_classes(detector: Detector, labels: pa.Array) -> np.ndarray:
    """Each label's index among the task's classes, or -1."""
    layout, texts = detector.bundle.layout, as_texts(labels)
    index = {
        label: detector.task_classes.index(name) for label, name in layout.class_of_label(detector.bundle.task).items()
    }
    found = [index.get(label or "", -1) for label in layout.find_labels(texts.dictionary.to_pylist())]
    return np.array(found, int)[texts.indices.to_numpy()]
