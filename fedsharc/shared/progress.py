"""How a run tells its caller how far it is."""


class Progress:
    """Shows nothing. The command line overrides it with bars."""

    def begin(self, stage: str, exchanges: int) -> None:
        """A stage starts, and expects to take that many exchanges."""

    def advance(self, exchanges: float) -> None:
        """Part of an exchange is done."""

    def end(self) -> None:
        """The stage is over."""

    def note(self, text: str) -> None:
        """Something to know before a long run, and not only after it."""
