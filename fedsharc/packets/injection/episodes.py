"""An episode: one attack or burst, laid over a stretch of one real device's traffic, and the rows that come of it."""

from collections.abc import Callable

import numpy as np

from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.features import are_idle
from fedsharc.packets.devices.memory import MINUTE, PERIOD
from fedsharc.packets.injection.attacks import Evidence
from fedsharc.packets.injection.scene import Hosts, Scene
from fedsharc.packets.records import SECOND, Batch, in_time_order, join, pick

_FIRST_ROWS, _LATER_ROWS = 2, 3  # kept of an episode. The first ones teach a model to be quick.
_ONE_DIRECTION = 0.12  # of the episodes are seen without their replies, as some taps deliver them


def episode_rows(
    play: Callable[[Scene], Evidence | None],
    anchor: np.void,
    background: np.ndarray,
    extractor: Extractor,
    rng: np.random.Generator,
) -> np.ndarray:
    """`anchor` is the real row at which `background`, its device's packets, begins."""
    scene = Scene(
        rng,
        Hosts(int(anchor["high"]), int(anchor["low"]), int(anchor["mac"]) or 0x0200_FFFF_0001),
        rng.random() < _ONE_DIRECTION,
    )
    evidence, start = play(scene), int(anchor["time"]) + int(rng.uniform(2, 20) * SECOND)
    made = join([*scene.forth, *([] if scene.is_one_way else scene.back)])
    made["time"] += start
    end = made["time"].max()
    packets = in_time_order(join([made, background[: np.searchsorted(background["time"], end + PERIOD)]]))
    rows = join([periods.rows for periods in extractor.periods([Batch(packets)])])
    is_kept = (
        (rows["high"] == anchor["high"])
        & (rows["low"] == anchor["low"])
        & (rows["time"] + PERIOD > start)
        & ~are_idle(rows)
    )
    if evidence:
        steps, row_ends = start + evidence.times * SECOND, rows["time"] + PERIOD
        by_end, before, earlier = (np.searchsorted(steps, row_ends - back * PERIOD) for back in (0, 1, MINUTE // 2))
        # A level holds at least the steps of the last half minute, or those of a whole one at a steady rate.
        in_minute = np.maximum(by_end - earlier, (by_end - np.searchsorted(steps, row_ends - MINUTE * PERIOD)) * 0.8)
        is_kept &= (in_minute >= evidence.in_minute) & (by_end - before >= evidence.in_period)
    places = np.flatnonzero(is_kept)
    first = _FIRST_ROWS if evidence else 0
    return pick(rows, np.append(places[:first], rng.permutation(places[first:])[: _FIRST_ROWS + _LATER_ROWS - first]))
