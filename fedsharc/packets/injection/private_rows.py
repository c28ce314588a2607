"""A network's training rows for a private run, in which one device's day adds one row and changes no other.

Attacks are laid over no real traffic here, or a device would show in the rows of every episode on it.
"""

import zlib
from typing import Any

import numpy as np
import pandas as pd

from fedsharc.data.layouts.layout import DEVICE_LAYOUT, PART, load_layout
from fedsharc.data.row_draws import uniform_from_hash
from fedsharc.data.row_hashes import hash_rows
from fedsharc.data.split import PARTS, assign_parts, part_shares
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.features import are_idle, feature_names, feature_values
from fedsharc.packets.devices.labels import RowLabels
from fedsharc.packets.injection.episodes import episode_rows
from fedsharc.packets.injection.training_rows import plays
from fedsharc.packets.records import PACKET, SECOND, join, parse_address, pick
from fedsharc.packets.time_ranges import ACROSS, OUTSIDE, TimeRanges

_DAY = 86_400 * SECOND
_ANCHOR: Any = np.array(
    (*parse_address("10.0.0.2"), 0, _DAY), [(name, "i8") for name in ("high", "low", "mac", "time")]
)


def private_rows(capture: Capture, ranges: TimeRanges | None, test_share: float, seed: int) -> pd.DataFrame:
    """As `training_rows`."""
    layout, extractor = load_layout(DEVICE_LAYOUT), Extractor()
    rng = np.random.default_rng([seed, zlib.crc32(capture.files[0].name.encode()), round(100 * test_share)])
    episodes = [
        (episode_rows(play, _ANCHOR[()], np.zeros(0, PACKET), extractor, rng), label, part)
        for play, label, part in plays(part_shares(test_share))
    ]
    made = pd.DataFrame(
        feature_values(join([rows for rows, _, _ in episodes]), feature_names()), columns=feature_names()
    )
    counts = [len(rows) for rows, _, _ in episodes]
    labels, parts = (np.repeat([episode[place] for episode in episodes], counts) for place in (1, 2))
    rows, places = _one_for_each_device_day(capture, ranges, seed)
    real = pd.DataFrame(feature_values(rows, feature_names()), columns=feature_names())
    # By their values, and last, so that the cap on copies cannot let one row displace another in some other part.
    real_parts = assign_parts(hash_rows({name: real[name].to_numpy() for name in real}), seed, test_share)
    labels = np.append(labels, np.array([*(ranges.labels if ranges else ()), layout.benign])[places])
    columns = {layout.label_column[0]: labels, PART: np.array(PARTS)[np.append(parts, real_parts)]}
    return pd.concat([made, real], ignore_index=True).assign(**columns)


def _one_for_each_device_day(capture: Capture, ranges: TimeRanges | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A labelled attack's row if there is one, or else a busy one, since those are what a model may get wrong."""
    labels, kept, kept_places = RowLabels(capture, ranges) if ranges else None, list[np.ndarray](), np.zeros(0, int)
    for periods in Extractor(capture.home_nets).periods(capture.batches()):
        rows = join([*kept, periods.rows])
        places = np.append(kept_places, labels.find(periods.rows) if labels else np.full(len(periods.rows), OUTSIDE))
        rows, places = pick(rows, places != ACROSS), places[places != ACROSS]
        merit = (
            2 * (places != OUTSIDE)
            + ~are_idle(rows)
            + uniform_from_hash((rows["time"] ^ rows["key"]).view(np.uint64), seed)
        )
        order = np.argsort(-merit, kind="stable")
        best = order[
            np.unique(np.column_stack([rows["key"], rows["time"] // _DAY])[order], axis=0, return_index=True)[1]
        ]
        kept, kept_places = [pick(rows, best)], places[best]
    return kept[0], kept_places
