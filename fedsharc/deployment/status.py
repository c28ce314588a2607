"""How far a run is, kept in the coordinator's folder for `coordinator status` to read."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from fedsharc.core.atomic import write_atomically
from fedsharc.core.progress import Progress
from fedsharc.core.records import Record
from fedsharc.deployment.locks import is_running
from fedsharc.deployment.supervision import Child
from fedsharc.server.forecast import Forecast
from fedsharc.server.run_folder import REPORT, is_unfinished, resume_advice
from fedsharc.shared.settings import Settings

SERVE, TRAIN = "coordinator serve", "coordinator train"
_FILE = ".progress.json"
_WRITE_SECONDS = 0.5
_MEASURED_ROUNDS = 3  # the first one also loads the network


class RunStatus(Record):
    out: Path
    stage: str = ""
    exchanges: int = 0
    most_exchanges: int
    seconds_left: float | None = None
    waiting_for: str = ""

    state: Literal["running", "stopped", "finished", "failed"] = "running"

    @classmethod
    def read(cls, folder: Path) -> "RunStatus | None":
        """Of the latest run, which may be over."""
        try:
            status = cls.model_validate_json((folder / _FILE).read_bytes())
        except (OSError, ValueError):
            return None
        was_killed = status.state == "running" and not is_running(folder, TRAIN)
        return status.ended() if was_killed else status

    def ended(self) -> "RunStatus":
        state = "stopped" if is_unfinished(self.out) else "finished" if (self.out / REPORT).exists() else "failed"
        return self.replace(state=state, seconds_left=None, waiting_for="")


class ReportedProgress(Progress):
    """Passes all on to `shown`, adds estimates of the time left, and writes the status."""

    def __init__(self, shown: Progress, folder: Path, out: Path, settings: Settings, watched: Sequence[Child]) -> None:
        self._shown, self._file, self._watched = shown, folder / _FILE, watched
        self._forecast, self._written, self._is_replaying = Forecast(settings), 0.0, False
        self._status = RunStatus(out=out.absolute(), most_exchanges=self._forecast.most_exchanges)

    def begin(self, stage: str, exchanges: int) -> None:
        self._shown.begin(stage, exchanges)
        self._update(stage=stage)

    def advance(self, exchanges: float) -> None:
        self._shown.advance(exchanges)

    def exchanged(self, seconds: float, is_training: bool, is_replayed: bool) -> None:
        forecast, self._is_replaying = self._forecast, is_replayed
        forecast.add(seconds, is_training)
        is_measured = forecast.training_exchanges_done >= _MEASURED_ROUNDS
        if is_measured and not is_replayed and self._status.seconds_left is None:
            self.note(f"At this pace the run needs about {in_words(forecast.seconds_left())} more, or stops early.")
        left = forecast.seconds_left() if is_measured and not is_replayed else None
        self._update(exchanges=self._status.exchanges + 1, seconds_left=left, is_urgent=False)

    def wait(self, missing: str) -> None:
        for child in self._watched:
            child.check()
        if missing != self._status.waiting_for:
            self._shown.wait(missing)
            self._update(waiting_for=missing)

    def end(self) -> None:
        self._shown.end()
        if self._status.stage == "survey" and not self._is_replaying:
            self.note(
                f"The run has at most {self._status.most_exchanges} questions. At the survey's pace the rest take "
                f"{in_words(self._forecast.seconds_left())}; the time for training is added once it is measured."
            )

    def note(self, text: str) -> None:
        self._shown.note(text)

    def close(self) -> None:
        """Records how the run ended, since its folder may be moved later."""
        self._update(**dict(self._status.ended()))

    def _update(self, is_urgent: bool = True, **changes: Any) -> None:
        self._status = self._status.replace(**changes)
        if is_urgent or time.monotonic() - self._written > _WRITE_SECONDS:
            self._written = time.monotonic()
            with suppress(OSError):
                write_atomically(self._file, self._status.model_dump_json().encode(), flush_to_disk=False)


def describe_run(status: RunStatus | None) -> str:
    if not status:
        return "No run has been started."
    done = f"in the stage '{status.stage}', after {status.exchanges} of at most {status.most_exchanges} questions"
    if status.state == "running":
        left = "" if status.seconds_left is None else f" About {in_words(status.seconds_left)} are left."
        return f"{status.out} is {done}.{left}" + f" Waiting for {status.waiting_for}." * bool(status.waiting_for)
    if status.state == "stopped":
        return f"{status.out} stopped {done}. {resume_advice(status.out)}"
    return f"{status.out} is finished." if status.state == "finished" else f"{status.out} left no result."


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
