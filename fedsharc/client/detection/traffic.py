"""From the user's input to traffic that can be scored."""

from pathlib import Path
from typing import IO

from fedsharc.client.detection.capture_traffic import CaptureTraffic
from fedsharc.client.detection.detector import Detector
from fedsharc.client.detection.scored import Traffic
from fedsharc.client.detection.table_traffic import TableTraffic
from fedsharc.shared.captures.capture import Capture, holds_capture
from fedsharc.shared.errors import InputError


def open_traffic(detector: Detector, source: Path | IO[bytes]) -> Traffic:
    """A stream is a capture."""
    if isinstance(source, Path) and source.is_dir() and any(source.glob("*.pcap*")) and not any(source.glob("*.csv")):
        raise InputError(
            f"{source}: holds captures, which are read one at a time. Name one, or join them with mergecap."
        )
    if isinstance(source, Path) and not holds_capture(source):
        return TableTraffic(detector, source)
    return CaptureTraffic(detector, Capture(source))
