"""What is usual for each device of one network. It is kept in a file at the site, and no message carries it."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedsharc.core.atomic import replacing
from fedsharc.core.errors import InputError, writing
from fedsharc.detection.sensor import habits, novelty
from fedsharc.packets.devices.extractor import Periods

FORMAT = 1
_DEVICES, _HABITS = 2**16, 2**19
_FORMAT_KEY = "fedsharc_baseline_format"


class Baseline:
    def __init__(self) -> None:
        self._tables = novelty.Tables(
            np.array([habits.HOUR, 0]),  # so that 0 can stand for never
            *(np.zeros(size, kind) for size, kind in ((_DEVICES, habits.DEVICE), (_HABITS, habits.HABIT))),
            *(np.zeros(1, kind) for kind in (habits.DEVICE, habits.HABIT)),
        )
        self._named = {"devices": self._tables.devices, "habits": self._tables.habits}

    def judge(self, periods: Periods, are_suspect: np.ndarray) -> np.ndarray:
        """Each contact's verdict, as `novelty` names them. It learns from the rows that are not suspect."""
        return self._take(periods, are_suspect, is_vouched=False)

    def vouch_for(self, periods: Periods) -> None:
        """The operator says that this traffic is ordinary."""
        self._take(periods, np.zeros(len(periods.rows), bool), is_vouched=True)

    def _take(self, periods: Periods, are_suspect: np.ndarray, is_vouched: bool) -> np.ndarray:
        verdicts = np.zeros(len(periods.contacts), np.uint8)
        novelty.judge(self._tables, periods.rows, periods.contacts, are_suspect, is_vouched, verdicts)
        return verdicts

    def save(self, file: Path) -> None:
        """As `numpy.savez` would, but an array at a time, since a sensor has little memory."""
        with writing(file, "Choose another --baseline."):
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file, flush_to_disk=True) as partial, zipfile.ZipFile(partial, "w") as archive:
                for name, array in self._arrays():
                    with archive.open(f"{name}.npy", "w") as member:
                        np.save(member, array)

    def _arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        yield from {_FORMAT_KEY: np.array(FORMAT), "now": self._tables.clock[0]}.items()
        for name, table in self._named.items():
            yield f"{name}.place", (places := np.flatnonzero(table["key"]))
            yield from ((f"{name}.{field}", table[field][places]) for field in table.dtype.names or ())

    @classmethod
    def load(cls, file: Path) -> "Baseline":
        """An empty one, if there is no such file yet."""
        baseline = cls()
        if not file.exists():
            return baseline
        try:
            with np.load(file) as stored:
                if (found := int(stored[_FORMAT_KEY])) > FORMAT:
                    raise InputError(f"{file}: has format {found}, and this fedsharc reads {FORMAT}. Upgrade fedsharc.")
                baseline._tables.clock[0] = stored["now"]
                for name, table in baseline._named.items():
                    places = stored[f"{name}.place"]
                    for field in table.dtype.names or ():
                        table[field][places] = stored[f"{name}.{field}"]
        except InputError:
            raise
        except (zipfile.BadZipFile, OSError, EOFError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{file}: is no baseline, or a damaged one. Give --baseline a new name. A capture goes to --benign."
            ) from error
        return baseline
