"""One site's slow line, as a relay on loopback. It needs neither root nor the kernel's netem."""

import socket
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock, Thread

BYTES_PER_SECOND, ROUND_TRIP_SECONDS = 5e6 / 8, 0.1
_CHUNK = 2**14


class _Way:
    """One direction of the line, which all the site's connections share."""

    def __init__(self) -> None:
        self.carried, self._free_at, self._lock = list[tuple[float, int]](), 0.0, Lock()

    def arrival(self, size: int, not_before: float) -> float:
        with self._lock:
            self._free_at = max(self._free_at, time.time(), not_before) + size / BYTES_PER_SECOND
            self.carried.append((self._free_at, size))
            return self._free_at + ROUND_TRIP_SECONDS / 2


class Line:
    """What connects to `address` reaches the loopback port `target`. It loses nothing, and has no slow start."""

    def __init__(self, target: int) -> None:
        self._target, self._ways = target, (_Way(), _Way())
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        Thread(target=self._accept, daemon=True).start()

    def megabytes(self, start: float, end: float) -> float:
        """Both ways, with HTTP and TLS, between those readings of `time.time`."""
        return sum(size for way in self._ways for when, size in way.carried if start <= when <= end) / 1e6

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._connect, args=self._listener.accept()[:1], daemon=True).start()

    def _connect(self, near: socket.socket) -> None:
        opens = time.time() + ROUND_TRIP_SECONDS  # TCP's handshake
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._target)) as far:
            threads = []
            for way, source, sink in zip(self._ways, (near, far), (far, near), strict=True):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                flying = SimpleQueue[tuple[float, bytes]]()
                threads += [
                    Thread(target=_take, args=(source, way, opens, flying), daemon=True),
                    Thread(target=_hand_over, args=(flying, sink), daemon=True),
                ]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()


def _take(source: socket.socket, way: _Way, opens: float, flying: SimpleQueue[tuple[float, bytes]]) -> None:
    with suppress(OSError):
        while chunk := source.recv(_CHUNK):
            flying.put((way.arrival(len(chunk), opens), chunk))
    flying.put((0, b""))


def _hand_over(flying: SimpleQueue[tuple[float, bytes]], sink: socket.socket) -> None:
    with suppress(OSError):
        for arrival, chunk in iter(flying.get, (0, b"")):
            time.sleep(max(arrival - time.time(), 0))
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)
