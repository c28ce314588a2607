"""A network's captures as labelled device rows: its own, split by time, and injected episodes within each part."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedsharc.core.deferred import pd
from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import DEVICE_LAYOUT, PART, load_layout
from fedsharc.data.row_draws import uniform_from_hash
from fedsharc.data.split import PARTS, part_shares
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.features import are_idle, feature_names, feature_values
from fedsharc.packets.devices.labels import RowLabels
from fedsharc.packets.devices.memory import MINUTE, PERIOD
from fedsharc.packets.injection.attacks import ATTACKS, Evidence
from fedsharc.packets.injection.bursts import BURSTS
from fedsharc.packets.injection.episodes import episode_rows
from fedsharc.packets.injection.scene import LONGEST, Scene
from fedsharc.packets.records import PACKET, SECOND, in_time_order, join, pick
from fedsharc.packets.time_ranges import ACROSS, OUTSIDE, TimeRanges

_EPISODES = 200  # of each attack
_BURSTS = 1200
_IDLE_ROWS, _BUSY_ROWS = 1500, 30_000  # kept at most, however long the captures are
_ANCHORS, _BACKGROUND_PACKETS = 200, 1000


@dataclass(frozen=True)
class _Rows:
    rows: np.ndarray
    ranges: np.ndarray  # each row's index into the labelled time ranges, or OUTSIDE

    def take(self, chosen: np.ndarray) -> _Rows:
        return _Rows(pick(self.rows, chosen), self.ranges[chosen])


def training_rows(capture: Capture, ranges: TimeRanges | None, test_share: float, seed: int) -> pd.DataFrame:
    """The features, `Label` and `part`. With a `test_share` of 1, all are test rows."""
    layout, shares = load_layout(DEVICE_LAYOUT), part_shares(test_share)
    real = _sample(capture, ranges, seed)
    if not len(real.rows):
        raise InputError(
            f"{capture.title}: has no packet of a local device. Capture where the devices are, or give --home-net."
        )
    parts = np.zeros(len(real.rows), int)
    for index in np.unique(real.ranges):
        parts[real.ranges == index] = _parts_by_time(real.rows["time"][real.ranges == index], shares)
    real, parts = real.take(parts >= 0), parts[parts >= 0]
    pieces = [(real.rows, np.array([*(ranges.labels if ranges else ()), layout.benign])[real.ranges], parts)]
    is_ordinary = real.ranges == OUTSIDE
    # The rows decide the draws too, so that sites with one seed do not all make up the same episodes.
    rng = np.random.default_rng([seed, int(real.rows["time"][0]), len(real.rows)])
    if is_ordinary.any():
        pieces += _injected(capture, pick(real.rows, is_ordinary), parts[is_ordinary], ranges, shares, rng)
    rows, labels, row_parts = zip(*pieces, strict=True)
    frame = pd.DataFrame(feature_values(join(rows), feature_names()), columns=feature_names())
    frame.attrs["real rows"] = len(real.rows)
    return frame.assign(
        **{layout.label_column[0]: np.concatenate(labels), PART: np.array(PARTS)[np.concatenate(row_parts)]}
    )


def _sample(capture: Capture, ranges: TimeRanges | None, seed: int) -> _Rows:
    """A row's draw follows from its device and time, so the sample does not depend on how the input arrives."""
    labels, found = RowLabels(capture, ranges) if ranges else None, list[_Rows]()

    def thinned() -> _Rows:
        every = _Rows(join([each.rows for each in found]), np.concatenate([each.ranges for each in found]))
        draws = uniform_from_hash((every.rows["time"] ^ every.rows["key"]).view(np.uint64), seed)
        groups, is_kept = np.where(are_idle(every.rows), 0, 1 + (every.ranges != OUTSIDE)), np.zeros(len(draws), bool)
        for group, most in enumerate((_IDLE_ROWS, _BUSY_ROWS, _BUSY_ROWS)):
            members = np.flatnonzero(groups == group)
            is_kept[members[np.argsort(draws[members])[:most]]] = True
        return every.take(is_kept)

    for periods in Extractor(capture.home_nets).periods(capture.batches()):
        arrived = _Rows(periods.rows, labels.find(periods.rows) if labels else np.full(len(periods.rows), OUTSIDE))
        found.append(arrived.take(arrived.ranges != ACROSS))
        if sum(len(each.rows) for each in found) > 4 * _BUSY_ROWS:
            found = [thinned()]
    return thinned()


def _parts_by_time(times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Rows remember a minute, so that much of each later part is left out (-1), or at most its first quarter."""
    ordered, parts = np.sort(times), np.full(len(times), np.flatnonzero(shares)[0])
    for part in np.flatnonzero(shares)[1:]:
        before = shares[:part].sum()
        border, quarter = (ordered[int(share * len(times))] for share in (before, before + shares[part] / 4))
        if border > ordered[0]:
            parts[times >= border] = np.where(
                times[times >= border] >= min(border + MINUTE * PERIOD, quarter), part, -1
            )
    return parts


def _injected(
    capture: Capture,
    rows: np.ndarray,
    parts: np.ndarray,
    ranges: TimeRanges | None,
    shares: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    # Every device gets its turn, and not only the talkative ones.
    _, devices, counts = np.unique(rows["key"], return_inverse=True, return_counts=True)
    weights, has_address = counts[devices] ** -0.5, (rows["high"] != 0) | (rows["low"] != 0)
    chosen = np.unique(rng.choice(len(rows), _ANCHORS, p=(odds := weights * (has_address + 1e-9)) / odds.sum()))
    anchors, anchor_parts, extractor = pick(rows, chosen), parts[chosen], Extractor()
    # A background stops short of the next part, and of a real attack.
    ends = np.array([rows["time"][parts == part].max() + PERIOD for part in anchor_parts])
    ends = np.minimum(ends, anchors["time"] + LONGEST * SECOND)
    if ranges:
        ends = np.minimum(ends, np.append(ranges.starts, ends.max())[np.searchsorted(ranges.starts, anchors["time"])])
    backgrounds = _backgrounds(capture, anchors, ends)
    for play, label, part in plays(shares):
        place = rng.choice(own) if len(own := np.flatnonzero(anchor_parts == part)) else 0
        made = episode_rows(
            play, anchors[place], backgrounds[place][: _BACKGROUND_PACKETS * bool(len(own))], extractor, rng
        )
        yield made, np.full(len(made), label), np.full(len(made), part)


def plays(shares: np.ndarray) -> Iterator[tuple[Callable[[Scene], Evidence | None], str, int]]:
    """Each episode's play, label and part."""
    for part in np.flatnonzero(shares).tolist():
        for label, forms in ({load_layout(DEVICE_LAYOUT).benign: BURSTS} | ATTACKS).items():
            for turn in range(round(shares[part] * (_EPISODES if label in ATTACKS else _BURSTS))):
                yield forms[turn % len(forms)], label, part


def _backgrounds(capture: Capture, anchors: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    """From a second pass over the capture: each anchor's device's packets from there on."""
    found, is_open, position = [np.zeros(0, PACKET)] * len(anchors), np.ones(len(anchors), bool), 0
    for batch in capture.batches():
        for place in np.flatnonzero(is_open & (anchors["position"] < position + len(batch.packets))):
            anchor = anchors[place]
            packets = batch.packets[max(anchor["position"] - position, 0) :]
            is_past = (packets["time"] >= ends[place]) | (packets["time"] < anchor["time"] - MINUTE * PERIOD)
            packets = packets[: is_past.argmax()] if is_past.any() else packets
            is_own = (packets["source_low"] == anchor["low"]) | (packets["destination_low"] == anchor["low"])
            found[place] = join(
                [found[place], pick(packets, np.flatnonzero(is_own)[: _BACKGROUND_PACKETS - len(found[place])])]
            )
            is_open[place] = not is_past.any() and len(found[place]) < _BACKGROUND_PACKETS
        position += len(batch.packets)
    return list(map(in_time_order, found))
