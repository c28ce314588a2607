"""The two ways a command can fail. Their messages are written for the user and hold no row values."""


class InputError(ValueError):
    """The input or the settings are wrong. Its message names the place and the remedy. Commands exit with status 2.

    >>> issubclass(fedsharc.InputError, ValueError)
    """


class TooFewRowsError(InputError):
    """Nothing can be trained on these rows."""


class RunError(RuntimeError):
    """The input was acceptable but the run failed. It can usually be resumed. Commands exit with status 1.

    >>> issubclass(fedsharc.RunError, RuntimeError)
    """


class BehindError(RunError):
    """The site restarted or joined late, and needs what earlier questions brought."""
