"""The two ways a command can fail. Their messages are written for the user and hold no row values."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb

from fedsharc.core.object_digests import is_users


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


class OwnCodeError(RunError):
    """The user's own code failed at a site. What it said may quote rows, so a real site keeps that in its log."""

    def __init__(self, part: str, cause: Exception) -> None:
        super().__init__(f"{part} failed ({located(cause)})")
        self.without_details = f"{part} failed. The site's own log says more"


class BehindError(RunError):
    """The site restarted or joined late, and needs what earlier questions brought."""


def located(error: Exception) -> str:
    """With the last line of the user's own code that it passed."""
    frames = [frame for frame in extract_tb(error.__traceback__) if is_users(Path(frame.filename))]
    return f"{type(error).__name__}: {error}" + "".join(
        f"; {Path(each.filename).name}, line {each.lineno}" for each in frames[-1:]
    )


def gist(error: Exception) -> str:
    """Of a library's error, which may run to pages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


@contextmanager
def writing(place: Path, remedy: str = "Choose another --out.") -> Iterator[None]:
    """Turns a full disk or a missing permission into an InputError."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{place}: cannot be written ({cause}). {remedy}") from error
