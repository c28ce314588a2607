"""Starts `detect` from this distribution's own copy of the source."""

import sys
from pathlib import Path


def main() -> None:
    sys.path.insert(0, str(Path(__file__).with_name("source")))
    from fedsharc.cli.sensor import app

    app()
