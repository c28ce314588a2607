"""Numbers out of a buffer. Past its end they are 0, so no damaged length can lead outside it."""

import numpy as np

from fedsharc.core.compiled import per_packet


@per_packet
def big(data: np.ndarray, place: int, size: int) -> int:
    value = 0
    if place + size <= len(data):
        for index in range(size):
            value = value << 8 | np.int64(data[np.uint64(place + index)])  # type: ignore[assignment]
    return value


@per_packet
def little(data: np.ndarray, place: int, size: int) -> int:
    value = 0
    if place + size <= len(data):
        for index in range(size):
            value |= np.int64(data[np.uint64(place + index)]) << 8 * index  # type: ignore[assignment]
    return value
