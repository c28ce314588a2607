"""The one extractor of device rows, for training and for detection. It reads packets once, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedsharc.core.compiled import per_packet
from fedsharc.packets.devices.conversations import observe
from fedsharc.packets.devices.memory import MINUTE, PERIOD
from fedsharc.packets.devices.state import DRAINED_CONTACTS, DRAINED_ROWS, State
from fedsharc.packets.records import Batch, join

_LONG_AGO = 24 * 60 * MINUTE  # ticks, after which nothing is remembered
# A packet that comes late counts in the open period. This many in a row, over a minute late, set the clock back.
_LATE_PACKETS = 16


@dataclass(frozen=True)
class Periods:
    """Finished periods, in order. There may be none, when only time has passed."""

    rows: np.ndarray
    contacts: np.ndarray  # each names its row
    time: int  # at which the open period began


class Extractor:
    def __init__(self, home_nets: Sequence[str] = ()) -> None:
        self._state = State.blank(home_nets)

    def periods(self, batches: Iterable[Batch]) -> Iterator[Periods]:
        """What came before a fault in the input still comes out."""
        try:
            for batch in batches:
                yield from self.add(batch)
        except Exception:
            yield self.finish()
            raise
        yield self.finish()

    def add(self, batch: Batch) -> Iterator[Periods]:
        done = 0
        while done < len(batch.packets):
            done = _take(self._state, batch.packets, done)
            yield self._drain()
        if (period := batch.silent_until // PERIOD) > self._state.numbers["period"][0]:
            _enter(self._state, period)
            yield self._drain()

    def finish(self) -> Periods:
        """Ends the open period. Whatever is added later starts afresh."""
        time = (int(self._state.numbers["period"][0]) + 1) * PERIOD
        _enter(self._state, -1)
        return self._drain(time)

    def _drain(self, time: int | None = None) -> Periods:
        state, numbers = self._state, self._state.numbers[0]
        finished, still_open = np.split(state.contacts[: numbers["contacts"]], [numbers["first_open"]])
        time = int(numbers["period"]) * PERIOD if time is None else time
        periods = Periods(join([state.rows[: numbers["rows"]]]), join([finished]), time)
        if len(finished):
            state.contacts[: len(still_open)] = join([still_open])
        numbers["rows"], numbers["first_open"], numbers["contacts"] = 0, 0, len(still_open)
        return periods


@per_packet
def _take(state: State, packets: np.ndarray, start: int) -> int:
    """Returns how far it got before the finished rows must be handed over."""
    numbers = state.numbers[0]
    for index in range(start, len(packets)):
        period = packets[index].time // PERIOD
        numbers.behind = numbers.behind + 1 if period < numbers.period - MINUTE else 0
        if period > numbers.period or numbers.behind >= _LATE_PACKETS or numbers.tick == 0:
            _enter(state, period)
            if numbers.rows >= DRAINED_ROWS or numbers.contacts >= DRAINED_CONTACTS:
                return index
        observe(state, packets[index])
        numbers.position += 1
    return len(packets)


@per_packet
def _enter(state: State, period: int) -> None:
    numbers = state.numbers[0]
    for index in range(numbers.active):
        device = state.devices[state.active[index]]
        state.rows[numbers.rows] = device
        device.position = numbers.rows  # for its contacts to find
        numbers.rows += 1
    for index in range(numbers.first_open, numbers.contacts):
        contact = state.contacts[index]
        contact.row = state.devices[contact.row].position
    numbers.tick += period - numbers.period if 0 < period - numbers.period < _LONG_AGO else _LONG_AGO
    numbers.period, numbers.first_open = period, numbers.contacts
    numbers.active = numbers.admitted = numbers.behind = 0
