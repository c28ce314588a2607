"""`detect` under load, on one core: real traffic repeated, many devices, and a flood from forged sources.

The last two are synthetic headers in a scratch file, and are never put on an interface.
"""

import gzip
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measuring import FEDSHARC, print_table, run_command
from benchmarks.networks.trials import record_starts

_START = 1_700_000_000
_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 54, 1)
# A pcap record with Ethernet, IPv4 and TCP headers: each field's type and place.
_FIELDS = {"seconds": ("<u4", 0), "ticks": ("<u4", 4), "captured": ("<u4", 8), "on_wire": ("<u4", 12)}
_FIELDS |= {"mac": (">u4", 24), "kind": (">u2", 28), "version": ("u1", 30), "length": (">u2", 32), "ttl": ("u1", 38)}
_FIELDS |= {"protocol": ("u1", 39), "source": (">u4", 42), "target": (">u4", 46), "from": (">u2", 50)}
_FIELDS |= {"to": (">u2", 52), "offset": ("u1", 62), "flags": ("u1", 63), "window": (">u2", 64), "rest": ("u4", 66)}
_FRAME = np.dtype(_FIELDS)
_AT_ONCE = 10**6


def load(model: Path, capture: Path, packets: int = 10_000_000) -> None:
    """`capture` is a real pcap.gz, which is repeated with its times moved on."""
    cases = {
        f"{capture.name}, repeated": _repeated(capture, packets),
        "5,000 devices, synthetic": _devices(packets),
        "a flood with a forged source in each packet, synthetic": _flood(packets),
    }
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with TemporaryDirectory() as scratch:
        file = Path(scratch) / "load.pcap"
        run_command(*FEDSHARC, "detect", model, capture)  # the first run compiles

        def measure(name: str, parts: Iterator[bytes]) -> tuple[str, ...]:
            with file.open("wb") as out:
                out.writelines(parts)
            done = run_command(*FEDSHARC, "detect", model, file)
            return (
                name,
                f"{done.seconds:.1f}",
                f"{packets / done.seconds:,.0f}",
                f"{done.peak_mib:.0f}",
                str(len(done.output.splitlines())),
            )

        print_table(("Input", "Seconds", "Packets/s", "Peak MiB", "Lines"), (measure(*case) for case in cases.items()))


def _repeated(capture: Path, packets: int) -> Iterator[bytes]:
    data = np.frombuffer(gzip.decompress(capture.read_bytes()), np.uint8).copy()
    starts = np.array(list(record_starts(data.tobytes())))
    places = starts[:, None] + np.arange(4)
    seconds = data[places].view("<u4")
    yield data[:24].tobytes()
    for first in range(0, packets, len(starts)):
        data[places] = (seconds + first // len(starts) * (np.ptp(seconds) + 1)).astype("<u4").view(np.uint8)
        yield data[24 : starts[packets - first] if packets - first < len(starts) else None].tobytes()


def _frames(numbers: np.ndarray, rate: int, **fields: object) -> bytes:
    frames = np.zeros(len(numbers), _FRAME)
    usual = {
        "seconds": _START + numbers // rate,
        "ticks": numbers % rate * 10**6 // rate,
        "captured": 54,
        "on_wire": 60,
    }
    usual |= {"kind": 0x0800, "version": 0x45, "length": 40, "protocol": 6, "offset": 0x50}
    for name, value in (usual | fields).items():
        frames[name] = value
    return frames.tobytes()


def _devices(packets: int, devices: int = 5000) -> Iterator[bytes]:
    """Each has a packet a second: a connection of twenty to one of its five servers, and then the next."""
    yield _HEADER
    for first in range(0, packets, _AT_ONCE):
        numbers = np.arange(first, min(first + _AT_ONCE, packets))
        device, turn = numbers % devices, numbers // devices
        own, server = (
            (0x0A000001 + device, 40000 + turn // 20 % 20000),
            (0x34000000 + (device * 5 + turn // 20 % 5 << 8), 443),
        )
        is_back, flags = (
            turn % 2 == 1,
            np.select([turn % 20 == 0, turn % 20 == 1, turn % 20 >= 18], [0x02, 0x12, 0x11], 0x18),
        )
        ends = {
            name: np.where(is_back, back, forth)
            for names, forth, back in zip((("source", "target"), ("from", "to")), own, server, strict=True)
            for name, (forth, back) in zip(names, ((forth, back), (back, forth)), strict=True)
        }
        yield _frames(
            numbers, devices, mac=np.where(is_back, 1, device + 2), ttl=np.where(is_back, 50, 64), flags=flags, **ends
        )


def _flood(packets: int) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    yield _HEADER
    for first in range(0, packets, _AT_ONCE):
        numbers = np.arange(first, min(first + _AT_ONCE, packets))
        forged = {"source": rng.integers(2**32, size=len(numbers)), "from": rng.integers(1024, 2**16, len(numbers))}
        yield _frames(numbers, 200_000, mac=1, ttl=50, flags=0x02, target=0x0A000001, to=80, **forged)
