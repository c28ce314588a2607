"""From the user's input to traffic that can be scored."""

from pathlib import Path
from typing import IO

from fedsharc.core.errors import InputError
from fedsharc.detection.capture_traffic import CaptureTraffic
from fedsharc.detection.detector import Detector
from fedsharc.detection.scored import Traffic
from fedsharc.detection.table_traffic import TableTraffic
from fedsharc.packets.capture import Capture, holds_capture


def open_traffic(detector: Detector, source: Path | IO[bytes]) -> Traffic:
    """A stream is a capture."""
    if isinstance(source, Path) and source.is_dir() and any(source.glob("*.pcap*")) and not any(source.glob("*.csv")):
        raise InputError(
            f"{source}: holds captures, which are read one at a time. Name one, or join them with mergecap."
        )
    if isinstance(source, Path) and not holds_capture(source):
        return TableTraffic(detector, source)
    return CaptureTraffic(detector, Capture(source))
