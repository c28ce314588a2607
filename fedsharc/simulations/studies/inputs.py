"""What a study's runs rest on: rows in files or DataFrames, and the user's code."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import pandas as pd

from fedsharc.core.version import __version__
from fedsharc.data.options import DATAFRAME, DataOptions
from fedsharc.data.train_test import Frames
from fedsharc.shared.inputs import files_of
from fedsharc.shared.own_parts import own_parts
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import Assignment, assign
from fedsharc.simulations.studies.code_files import fingerprint_code


class Inputs:
    def __init__(self, frames: Mapping[str, Frames]) -> None:
        """`frames` stand in for the settings `data` and `test`."""
        self._frames, self._code, self._rows = frames, cache(fingerprint_code), dict[tuple[str, ...], str]()

    def assign(self, settings: Settings) -> Assignment:
        frames = {name: own for name, own in self._frames.items() if getattr(settings, name) == (DATAFRAME,)}
        return assign(settings, frames.get("data"), frames.get("test"))

    def code(self, settings: Settings) -> str:
        """It changes with any file that the user's parts rest on."""
        return "".join(map(self._code, own_parts(settings).values()))

    def rows(self, settings: Settings) -> str:
        """It changes with the rows, and with fedsharc's version."""
        if (paths := settings.data + settings.test) not in self._rows:
            self._rows[paths] = self._digest(paths, settings.data_options)
        return self._rows[paths]

    def cache(self, folder: Path, settings: Settings) -> Path:
        """For the totals that runs share. A vote's depend on the selector's files."""
        return folder / self._code(settings.selector)[:24]

    def _digest(self, paths: tuple[str, ...], options: DataOptions) -> str:
        digest = hashlib.sha256(__version__.encode())
        for path in files_of([path for path in paths if path != DATAFRAME], options):
            with path.open("rb") as contents:
                digest.update(hashlib.file_digest(contents, "sha256").digest())
        for role, frames in self._frames.items():
            for name, frame in (frames if isinstance(frames, dict) else {"": frames}).items():
                digest.update(repr((role, name, list(frame.columns))).encode())
                digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
        return digest.hexdigest()
