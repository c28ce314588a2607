"""Training rows for a private run, in which one device's day adds one row and changes no other.

Attacks are laid over no real traffic here, or a device would show in the rows of every episode on it.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from fedsharc.core.deferred import pd
from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import DEVICE_LAYOUT, PART, load_layout
from fedsharc.data.row_draws import uniform_from_hash
from fedsharc.data.row_hashes import hash_rows
from fedsharc.data.split import PARTS, assign_parts, part_shares
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.features import are_idle, feature_names, feature_values
from fedsharc.packets.devices.labels import RowLabels
from fedsharc.packets.devices.state import OUT, PACKETS
from fedsharc.packets.injection.episodes import episode_rows
from fedsharc.packets.injection.training_rows import plays
from fedsharc.packets.records import PACKET, SECOND, Batch, join, parse_address, pick
from fedsharc.packets.time_ranges import ACROSS, OUTSIDE, TimeRanges

_DAY = 86_400 * SECOND
_ANCHOR_FIELDS = [(name, "i8") for name in ("high", "low", "mac", "time")]
_ANCHOR: Any = np.array((*parse_address("10.0.0.2"), 0, _DAY), _ANCHOR_FIELDS)


def private_rows(
    captures: Sequence[Capture], test_shares: Sequence[float], ranges: TimeRanges | None, seed: int
) -> list[pd.DataFrame]:
    """As `training_rows`, for each network. A device's day that is in several of them is used in one."""
    if ranges and not all(ranges.hosts):
        raise InputError("labels: under --epsilon, one device may not decide another's label. Give each range `hosts`.")
    layout, names = load_layout(DEVICE_LAYOUT), feature_names()
    chosen = _one_for_each_device_day(captures, ranges, seed)
    tables = []
    for network, (capture, test_share) in enumerate(zip(captures, test_shares, strict=True)):
        real = chosen[chosen.network == network]
        # By their values, and last, so that the cap on copies cannot let one row displace another in some other part.
        parts = assign_parts(hash_rows({name: real[name].to_numpy() for name in names}), seed, test_share)
        labels = np.array([*(ranges.labels if ranges else ()), layout.benign])[real.place]
        real = real[list(names)].assign(**{layout.label_column[0]: labels, PART: np.array(PARTS)[parts]})
        rng = np.random.default_rng([seed, network, zlib.crc32(capture.files[0].parent.name.encode())])
        tables.append(pd.concat([_injected(test_share, rng), real], ignore_index=True))
    return tables


def _injected(test_share: float, rng: np.random.Generator) -> pd.DataFrame:
    extractor, (makers, labels, parts) = Extractor(), zip(*plays(part_shares(test_share)), strict=True)
    episodes = [episode_rows(play, _ANCHOR[()], np.zeros(0, PACKET), extractor, rng) for play in makers]
    counts, label_column = list(map(len, episodes)), load_layout(DEVICE_LAYOUT).label_column[0]
    columns = {label_column: np.repeat(labels, counts), PART: np.array(PARTS)[np.repeat(parts, counts)]}
    return _features(join(episodes)).assign(**columns)


def _one_for_each_device_day(captures: Sequence[Capture], ranges: TimeRanges | None, seed: int) -> pd.DataFrame:
    """A device is its MAC, with all its addresses. Where no MAC shows, it is its address."""
    days = [(network, day) for network, capture in enumerate(captures) for day in _days(capture, ranges, seed)]
    found = pd.concat([_candidates(*day, seed).assign(network=network) for network, day in days], ignore_index=True)
    macs = found.mac.where(found.mac != 0, found.groupby(["network", "address", "day"]).mac.transform("max"))
    found = found.assign(mac=macs, address=found.address * (macs == 0))
    return found.sort_values("merit", ascending=False, kind="stable").drop_duplicates(["mac", "address", "day"])


def _days(capture: Capture, ranges: TimeRanges | None, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each day, the best row of each address and MAC, and its range. No day remembers the one before."""
    labels = RowLabels(capture, ranges) if ranges else None
    for _, pieces in groupby(_by_day(capture), key=lambda piece: piece[0]):
        kept, kept_places = list[np.ndarray](), np.zeros(0, int)
        for periods in Extractor(capture.home_nets).periods(batch for _, batch in pieces):
            # An address that only receives may be no device at all, and a sweep would make hundreds of those.
            new = pick(periods.rows, periods.rows["is_local"] & (periods.rows["counts"][:, OUT, PACKETS] > 0))
            places = np.append(kept_places, labels.find(new) if labels else np.full(len(new), OUTSIDE))
            rows, places = pick(join([*kept, new]), places != ACROSS), places[places != ACROSS]
            order = np.argsort(-_merits(rows, places, seed), kind="stable")
            best = order[np.unique(np.column_stack([rows["key"], rows["mac"]])[order], axis=0, return_index=True)[1]]
            kept, kept_places = [pick(rows, best)], places[best]
        yield kept[0], kept_places


def _by_day(capture: Capture) -> Iterator[tuple[int, Batch]]:
    """A straggler from the day before is dropped."""
    today = 0
    for batch in capture.batches():
        days = batch.packets["time"] // _DAY
        for day in np.unique(days).tolist():
            if day != today - 1:
                yield (today := day), Batch(pick(batch.packets, days == day))


def _candidates(rows: np.ndarray, places: np.ndarray, seed: int) -> pd.DataFrame:
    unit = {"address": rows["key"], "mac": rows["mac"], "day": rows["time"] // _DAY}
    return _features(rows).assign(**unit, place=places, merit=_merits(rows, places, seed))


def _merits(rows: np.ndarray, places: np.ndarray, seed: int) -> np.ndarray:
    """A labelled attack's row comes first, and then a busy one, since those are what a model may get wrong."""
    chance = uniform_from_hash((rows["time"] ^ rows["key"]).view(np.uint64), seed)
    return 2 * (places != OUTSIDE) + ~are_idle(rows) + chance


def _features(rows: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(feature_values(rows, feature_names()), columns=feature_names())
