"""What `explain` shows of a capture: its incidents, and a timeline for each device."""

from dataclasses import dataclass
from typing import Any

import matplotlib.dates
import numpy as np
from matplotlib.figure import Figure

from fedsharc.reports.figures import ACCENT, AGAINST, FOR, INK, MUTED, embedded, panels

_NOVELTY = "#e69f00"
_CLOCKS = ((10, "%H:%M:%S"), (24 * 60, "%H:%M"), (5 * 24 * 60, "%m-%d %H:%M"))  # for spans of under so many minutes


@dataclass(frozen=True)
class ShownIncident:
    number: int
    event: dict[str, Any]  # what its last line has under `fedsharc`
    since: np.datetime64
    until: np.datetime64
    weights: dict[str, float]  # a feature and its value in words -> its SHAP value. Empty for a novelty


@dataclass(frozen=True)
class Timeline:
    address: str
    mac: str | None
    sent: np.ndarray  # packets in each bin
    received: np.ndarray
    incidents: list[tuple[ShownIncident, str]]  # with the device's part in each


@dataclass(frozen=True)
class CaptureStory:
    title: str
    model: str
    packets: int
    edges: np.ndarray  # datetime64, of the bins
    incidents: list[ShownIncident]
    incident_count: int  # with those that are not shown
    timelines: list[Timeline]
    device_count: int
    notes: list[str]

    @property
    def bin_seconds(self) -> int:
        return int((self.edges[1] - self.edges[0]) / np.timedelta64(1, "s"))


@embedded
def timeline(story: CaptureStory, device: Timeline) -> Figure:
    figure, (axes,) = panels(1, 1.7)
    axes.stairs(device.sent, story.edges, fill=True, color=ACCENT, alpha=0.75, label="sent")
    axes.stairs(device.received, story.edges, color=INK, linewidth=0.7, label="received")
    span, labelled = story.edges[-1] - story.edges[0], -np.inf
    days = span / np.timedelta64(1, "D")
    for incident, _ in device.incidents:
        since, until = matplotlib.dates.date2num([incident.since, incident.until])
        colour = FOR if incident.weights else _NOVELTY
        axes.axvspan(since, max(until, since + days / 300), color=colour, alpha=0.25, linewidth=0, zorder=0)
        if since - labelled > days / 40:
            axes.text(since, 1.02, str(incident.number), color=colour, transform=axes.get_xaxis_transform())
            labelled = since
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    axes.set(
        xlim=story.edges[[0, -1]], ylim=(0, 3 * max(device.sent.max(), device.received.max(), 4)), ylabel="packets"
    )
    axes.yaxis.set_major_formatter("{x:,.0f}")
    pattern = next((pattern for minutes, pattern in _CLOCKS if span < np.timedelta64(minutes, "m")), "%Y-%m-%d")
    axes.xaxis.set_major_locator(matplotlib.dates.AutoDateLocator(minticks=4, maxticks=9))
    axes.xaxis.set_major_formatter(matplotlib.dates.DateFormatter(pattern))
    figure.legend(loc="outside right upper")
    return figure


@embedded
def reasons(incident: ShownIncident) -> Figure:
    figure, (axes,) = panels(1, 0.7 + 0.24 * len(incident.weights))
    weights = list(incident.weights.values())
    axes.barh(
        list(incident.weights), weights, color=[FOR if weight > 0 else AGAINST for weight in weights], height=0.65
    )
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel(f"SHAP value: what it adds to the probability of {incident.event['class']}")
    return figure
