"""What is usual for each device of one network. It is kept in a file at the site, and no message carries it."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from fedsharc.core.atomic import write_atomically, writing
from fedsharc.core.errors import InputError
from fedsharc.detection.sensor import habits
from fedsharc.packets.devices.extractor import Periods

FORMAT = 1
_HABITS = 2**19
_FORMAT_KEY = "fedsharc.baseline"


class Baseline:
    def __init__(self) -> None:
        self._habits, self._clock = np.zeros(_HABITS, habits.HABIT), np.zeros(1, habits.CLOCK)
        self._clock["now"] = habits.HOUR  # so that 0 can stand for never

    def judge(self, periods: Periods, are_suspect: np.ndarray) -> np.ndarray:
        """Each contact's verdict, as `habits` names them. It learns from the rows that are not suspect."""
        return self._take(periods, are_suspect, is_vouched=False)

    def vouch_for(self, periods: Periods) -> None:
        """The operator says that this traffic is ordinary."""
        self._take(periods, np.zeros(len(periods.rows), bool), is_vouched=True)

    def _take(self, periods: Periods, are_suspect: np.ndarray, is_vouched: bool) -> np.ndarray:
        verdicts = np.zeros(len(periods.contacts), np.uint8)
        habits.judge(self._habits, self._clock[0], periods.rows, periods.contacts, are_suspect, is_vouched, verdicts)
        return verdicts

    def save(self, file: Path) -> None:
        places = np.flatnonzero(self._habits["key"])
        arrays = {name: self._habits[name][places] for name in habits.HABIT.names or ()}
        arrays |= {"place": places, "now": self._clock["now"].copy()}
        with writing(file, "Choose another --baseline."):
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, safetensors.numpy.save(arrays, {_FORMAT_KEY: str(FORMAT)}))

    @classmethod
    def load(cls, file: Path) -> "Baseline":
        """An empty one, if there is no such file yet."""
        baseline = cls()
        if not file.exists():
            return baseline
        try:
            with safetensors.safe_open(file, "numpy") as stored:
                if (found := int((stored.metadata() or {})[_FORMAT_KEY])) > FORMAT:
                    raise InputError(f"{file}: has format {found}, and this fedsharc reads {FORMAT}. Upgrade fedsharc.")
                places, baseline._clock["now"] = stored.get_tensor("place"), stored.get_tensor("now")
                for name in habits.HABIT.names or ():
                    baseline._habits[name][places] = stored.get_tensor(name)
        except InputError:
            raise
        except (safetensors.SafetensorError, OSError, LookupError, ValueError) as error:
            raise InputError(
                f"{file}: is no baseline, or is damaged. Choose another --baseline, or remove it to learn anew."
            ) from error
        return baseline
