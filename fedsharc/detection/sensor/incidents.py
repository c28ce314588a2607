"""The open incidents. Each is told at once, then ever more seldom while it lasts, and again when it has ended."""

from collections.abc import Callable
from dataclasses import dataclass

from fedsharc.detection.sensor.culprits import FLOOD
from fedsharc.detection.sensor.incident import Incident, Suspicion
from fedsharc.packets.devices.memory import PERIOD
from fedsharc.packets.records import SECOND

OPENED, ONGOING, ENDED = "opened", "ongoing", "ended"
_MAX_OPEN = 1000  # past that, the attackers of one kind are one incident
_WAVERING = 10 * SECOND  # for which another kind in the same attack is taken for the model's wavering
_NOVELTY_PAUSES = 12  # times as long, since quiet attacks are slow
_LONGEST_INTERVAL = 86_400 * SECOND

Key = tuple[object, str]  # the attacker, or a crowd's target; and the kind


@dataclass
class _Open:
    incident: Incident
    interval: int
    next_line: int = 0


class Incidents:
    def __init__(self, pause_seconds: float, tell: Callable[[Incident, str, int], None]) -> None:
        """`tell` gets an incident, its state and the sensor's time. A pause of `pause_seconds` ends one."""
        self._pause, self._tell, self._now = max(round(pause_seconds * SECOND), 2 * PERIOD), tell, 0
        self._open: dict[Key, _Open] = {}
        self._kinds, self._untold, self._next_check = set[str](), list[_Open](), 0

    def add(self, suspicion: Suspicion) -> None:
        """Before the `advance` that ends its period."""
        kind, targets, time = suspicion.culprit.kind, suspicion.targets, suspicion.row["time"]
        who = suspicion.attacker or suspicion.mac or targets[0]
        crowd = self._open.get((targets[0], FLOOD))
        if crowd and time - crowd.incident.until < _WAVERING and (kind == FLOOD or not suspicion.verdict):
            who, kind = targets[0], FLOOD
        for other in filter(None, (self._open.get((who, each)) for each in sorted(self._kinds - {kind}))):
            if not suspicion.verdict and (not other.incident.is_novelty or targets[0] in other.incident.targets):
                kind = other.incident.kind
            elif (
                (who, kind) not in self._open
                and not other.incident.is_novelty
                and time - other.incident.kind_seen < _WAVERING
            ):
                kind = other.incident.kind if not other.incident.targets.keys().isdisjoint(targets) else kind
        key: Key = (who, kind) if (who, kind) in self._open or len(self._open) < _MAX_OPEN else (None, kind)
        if key not in self._open:
            self._open[key] = _Open(incident := Incident.of(suspicion), self._pause_of(incident))
            self._untold.append(self._open[key])
            self._kinds.add(kind)
            if key[0] is None:
                self._open[key].incident.attacker = self._open[key].incident.mac = None
        if suspicion.verdict or self._open[key].incident.is_novelty:
            self._open[key].incident.add(suspicion)

    def advance(self, now: int) -> None:
        if now < self._now:  # the clock was set back
            self.end_all()
        self._now = now
        for each in self._untold:
            self._line(each, OPENED)
        self._untold, self._next_check = [], 0 if self._untold else self._next_check
        if now < self._next_check:
            return
        for key, each in list(self._open.items()):
            if now >= self._end_of(each):
                self._end(key)
            elif now >= each.next_line and each.incident.rows:
                each.interval = min(2 * each.interval, _LONGEST_INTERVAL)
                self._line(each, ONGOING)
        self._next_check = min((min(self._end_of(each), each.next_line) for each in self._open.values()), default=2**63)

    def end_all(self) -> None:
        for each in self._untold:
            self._line(each, OPENED)
        for key in list(self._open):
            self._end(key)
        self._untold = []

    def _end_of(self, each: _Open) -> int:
        return each.incident.until + self._pause_of(each.incident)

    def _pause_of(self, incident: Incident) -> int:
        return self._pause * (_NOVELTY_PAUSES if incident.is_novelty else 1)

    def _end(self, key: Key) -> None:
        if (each := self._open.pop(key)).incident.rows:
            self._line(each, ENDED)

    def _line(self, each: _Open, state: str) -> None:
        self._tell(each.incident, state, self._now)
        each.incident.rows, each.next_line = 0, self._now + each.interval
