"""The open incidents. Each is told at once, then ever more seldom while it lasts, and again when it has ended."""

from collections.abc import Callable
from dataclasses import dataclass

from fedsharc.detection.sensor.culprits import FLOOD, SWEEP
from fedsharc.detection.sensor.incident import Incident, Suspicion
from fedsharc.packets.devices.memory import PERIOD
from fedsharc.packets.records import SECOND, address_text

OPENED, ONGOING, ENDED = "opened", "ongoing", "ended"
_MAX_OPEN = 1000  # past that, the attackers of one kind are one incident
_WAVERING = 10 * SECOND  # for which another kind in the same attack is taken for the model's wavering
_NOVELTY_PAUSES = 12  # times as long, since quiet attacks are slow
_LONGEST_INTERVAL = 86_400 * SECOND
_NEW_TARGET_INTERVAL, _NEW_TARGET_LINES = 30 * SECOND, 5

Report = Callable[[Incident, str, int], None]  # gets an incident, its state and the sensor's time


@dataclass
class _Open:
    incident: Incident
    pause: int  # that ends it
    interval: int  # between its lines
    last_line: int = 0
    next_line: int = 0
    target_lines: int = 0  # that came early, for a new target

    @property
    def due(self) -> int:
        """When it next has something to say, or ends."""
        end = self.incident.until + self.pause
        is_going_on = self.incident.rows and self.incident.until >= self.next_line - max(
            self.pause // 5, _NEW_TARGET_INTERVAL
        )
        return -(-min(end, self.next_line if is_going_on else end) // PERIOD) * PERIOD


class Incidents:
    def __init__(self, pause_seconds: float, report: Report) -> None:
        self._pause, self._report, self._now = max(round(pause_seconds * SECOND), 2 * PERIOD), report, 0
        self._open: dict[str, dict[str, _Open]] = {}  # who -> kind -> incident
        self._next_due = 0

    def add(self, suspicion: Suspicion) -> None:
        """Before the `advance` that ends its period."""
        who = self._who(suspicion)
        own = self._open.setdefault(who, {})
        found = self._continued(own, suspicion)
        if found and not suspicion.verdict and not found.incident.is_novelty:
            return  # the model has found it already
        if not found:
            incident = Incident.of(suspicion, is_anyones=not who)
            pause = self._pause * (_NOVELTY_PAUSES if incident.is_novelty else 1)
            found = own[incident.kind] = _Open(incident, pause, pause)
        targets = len(found.incident.targets)
        found.incident.add(suspicion)
        is_further = found.last_line and len(found.incident.targets) > targets and found.incident.kind != SWEEP
        if is_further and found.target_lines < _NEW_TARGET_LINES:
            found.next_line = min(found.next_line, found.last_line + _NEW_TARGET_INTERVAL)
        self._next_due = min(self._next_due, found.due)

    def _who(self, suspicion: Suspicion) -> str:
        """The attacker. A crowd goes by its target, and takes in the outsiders that flood it too."""
        crowd = f"crowd against {address_text(*suspicion.targets[0])}"
        joins = crowd in self._open and suspicion.culprit.kind == FLOOD and not suspicion.is_from_inside
        who = crowd if joins else suspicion.attacker or suspicion.mac or crowd
        if suspicion.mac and suspicion.culprit.kind == FLOOD:
            # A forged source that recurs passes for a device, but has the forger's MAC.
            forgers = {each.incident.mac: name for name, each in self._all() if each.incident.is_crowd}
            who = forgers.get(suspicion.mac, who)
        return who if who in self._open or len(self._open) < _MAX_OPEN else ""

    def _continued(self, own: dict[str, _Open], suspicion: Suspicion) -> _Open | None:
        """The attacker's incident of that kind, or one of another kind that is about the same traffic."""
        if same := own.get(suspicion.culprit.kind):
            return same
        for other in own.values():
            incident = other.incident
            is_same_traffic = not incident.targets.keys().isdisjoint(suspicion.targets)
            is_wavering = not incident.is_novelty and suspicion.row["time"] - incident.kind_seen < _WAVERING
            if is_same_traffic and (is_wavering or not suspicion.verdict):
                return other
        return None

    def advance(self, now: int) -> None:
        if now < self._now:  # the clock was set back
            self.end_all()
        before, self._now = self._now, now
        if now < self._next_due:
            return
        for who, each in sorted(self._all(), key=lambda item: item[1].due):
            while each.due <= now:
                # When it fell due, and not when the next packets happened to arrive.
                time = max(each.due, before) if each.last_line else now
                if each.last_line and time >= each.incident.until + each.pause:
                    self._end(who, each, time)
                    break
                self._write(each, ONGOING, max(time, -(-each.incident.until // PERIOD) * PERIOD))
        self._next_due = min((each.due for _, each in self._all()), default=2**63)

    def __len__(self) -> int:
        return len(self._all())

    def untold(self) -> list[tuple[Incident, str, int]]:
        """What `end_all` would report."""
        return [
            (each.incident, ENDED if each.last_line else OPENED, self._now)
            for _, each in self._all()
            if each.incident.rows
        ]

    def end_all(self) -> None:
        for who, each in self._all():
            self._end(who, each, self._now)

    def _all(self) -> list[tuple[str, _Open]]:
        return [(who, each) for who, own in self._open.items() for each in own.values()]

    def _end(self, who: str, each: _Open, time: int) -> None:
        del self._open[who][each.incident.kind]
        if not self._open[who]:
            del self._open[who]
        if each.incident.rows:
            self._write(each, ENDED, time)

    def _write(self, each: _Open, state: str, time: int) -> None:
        self._report(each.incident, state if each.last_line else OPENED, time)
        if each.last_line and each.next_line < each.last_line + each.interval:
            each.target_lines += 1
        elif each.last_line:
            each.interval = min(2 * each.interval, _LONGEST_INTERVAL)
        each.incident.evidence.clear()
        each.incident.rows, each.last_line, each.next_line = 0, time, time + each.interval
