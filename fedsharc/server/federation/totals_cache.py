"""Totals kept on disk, so that a study asks the same sites the same question only once."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsharc.core.atomic import replacing
from fedsharc.core.records import Arrays
from fedsharc.shared.messages.question import Question


@dataclass(frozen=True)
class TotalsCache:
    """An answer depends only on the rows and the question, so `folder` must be for one set of sites."""

    folder: Path

    def load(self, question: Question) -> Arrays | None:
        if not self._path(question).exists():
            return None
        with np.load(self._path(question)) as stored:
            return dict(stored)

    def store(self, question: Question, totals: Arrays) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._path(question)) as file:
            np.savez_compressed(file, allow_pickle=False, **totals)

    def _path(self, question: Question) -> Path:
        return self.folder / f"{question.message_type}-{question.fingerprint()[:24]}.npz"
