"""The captures that a detector is tried on, and how its lines are counted."""

import gzip
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from fedsharc.packets.capture import Capture

LONG, BUSY = ("campos", "unsw", "iot23"), ("aalto", "uclouvain")
# Each fold's training networks. A capture is tried with the first fold that lacks its network.
FOLDS = (
    ("aalto", "columbia", "lwm2m", "uclouvain"),
    ("columbia", "graphtunnel", "iot23", "kitsune", "lwm2m", "mqttset", "unsw"),
)
_DAY = 86_400


@dataclass(frozen=True)
class Line:
    time: float  # of the latest packet that it rests on
    raised: float  # on the sensor's clock
    hosts: set[str]
    text: str = ""
    span: float = 0  # before `time`, in which that packet may lie


# A capture, and ordinary traffic of its network or None -> the lines.
Detect = Callable[[Path, Path | None], list[Line]]


@dataclass
class Outcome:
    false: dict[str, list[Line]] = field(default_factory=lambda: {"long": [], "busy": [], "busy by files": []})
    days: float = 0.0  # of the long captures, each of which is of one device
    caught: dict[str, dict[str, float | None]] = field(default_factory=dict)  # kind -> capture -> seconds to the alert
    named: list[bool] = field(default_factory=list)  # for each line on a loud attack, whether it names one of its hosts

    def delays(self, *kinds: str) -> list[float | None]:
        return [delay for kind in kinds for delay in self.caught.get(kind, {}).values()]

    @property
    def loud(self) -> list[float | None]:
        return self.delays(*self.caught.keys() - {"quiet"})


def try_out(folder: Path, detectors: list[Detect], scratch: Path) -> Outcome:
    """`detectors` has one for each fold."""
    outcome = Outcome()
    for each in pd.read_csv(folder / "manifest.csv", keep_default_na=False).itertuples():
        fold = next((index for index, fold in enumerate(FOLDS) if each.network not in fold), 0)
        file, detect = folder / each.path, detectors[fold]
        if each.kind == "ordinary" and each.network in LONG:
            outcome.false["long"] += detect(file, None)
            outcome.days += np.ptp(_times(file)) / _DAY
        elif each.kind == "ordinary" and each.network in BUSY:
            earlier, later = _halves(file, scratch)
            outcome.false["busy"] += detect(later, earlier)
        elif each.kind != "ordinary" and (each.kind != "quiet" or each.baseline):
            # A loud attack must be caught with no help.
            lines, hosts = (
                detect(file, folder / each.baseline if each.kind == "quiet" else None),
                set(each.hosts.split()),
            )
            start, times = int(each.start), _times(file)
            first = times[times >= start].min()
            hits = [
                line.raised - first
                for line in lines
                if start <= line.time <= int(each.end) + line.span and line.hosts & hosts
            ]
            outcome.caught.setdefault(each.kind, {})[each.path] = min(hits, default=None)
            outcome.named += [bool(line.hosts & hosts) for line in lines if each.kind != "quiet"]
    for network in BUSY:
        files = sorted((folder / "ordinary" / network).iterdir(), key=lambda file: _times(file)[0])
        earlier = Path(mkdtemp(dir=scratch))
        for file in files[: len(files) // 2]:
            (earlier / file.name).symlink_to(file.resolve())
        outcome.false["busy by files"] += [
            line for file in files[len(files) // 2 :] for line in detectors[1](file, earlier)
        ]
    return outcome


def _times(file: Path) -> np.ndarray:
    return np.concatenate([batch.packets["time"] for batch in Capture(file).batches()]) / 1e9


def _halves(file: Path, scratch: Path) -> tuple[Path, Path]:
    """By packets."""
    data = gzip.decompress(file.read_bytes())
    starts = list(record_starts(data))
    middle, earlier, later = starts[len(starts) // 2], scratch / "earlier.pcap", scratch / "later.pcap"
    earlier.write_bytes(data[:middle])
    later.write_bytes(data[:24] + data[middle:])
    return earlier, later


def record_starts(pcap: bytes) -> Iterator[int]:
    place, order = 24, "<" if pcap[0] != 0xA1 else ">"
    while place < len(pcap):
        yield place
        place += 16 + struct.unpack_from(f"{order}I", pcap, place + 8)[0]
