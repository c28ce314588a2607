"""How a run tells its caller how far it is."""

from collections.abc import Callable
from typing import Any

OnRound = Callable[[dict[str, Any]], object]


class Progress:
    """Shows nothing. The command line overrides it with bars."""

    def begin(self, stage: str, exchanges: int) -> None:
        """A stage starts, and expects to take that many exchanges."""

    def advance(self, exchanges: float) -> None:
        """Part of an exchange is done."""

    def exchanged(self, seconds: float, is_training: bool, is_replayed: bool) -> None:
        """An exchange is over. One from the checkpoint took that long when it was asked."""

    def wait(self, missing: str) -> None:
        """The run is held up by these sites, or no longer is if the text is empty."""

    def end(self) -> None:
        """The stage is over."""

    def note(self, text: str) -> None:
        """Something to know before a long run, and not only after it."""
