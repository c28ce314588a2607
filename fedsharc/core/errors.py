"""The two ways a command can fail. Their messages are written for the user and hold no row values."""


class InputError(ValueError):
    """The input or the settings are wrong. The command line exits with status 2."""


class TooFewRowsError(InputError):
    """Nothing can be trained on these rows."""


class RunError(RuntimeError):
    """The input was acceptable but the run failed. The command line exits with status 1."""


class BehindError(RunError):
    """The site restarted or joined late, and needs what earlier questions brought."""
