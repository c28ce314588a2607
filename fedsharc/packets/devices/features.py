"""From a row's counts to what a model sees. No address, port, name, time to live or time of day is among it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from fedsharc.core.deferred import pa
from fedsharc.data.layouts.layout import DEVICE_LAYOUT, TIME, load_layout
from fedsharc.packets.devices import state as kept
from fedsharc.packets.devices.state import IN, OUT
from fedsharc.packets.records import address_texts, mac_text

DEVICE, MAC = "device", "mac"
_LEVELS = {
    "ports": kept.PORTS,
    "repeats": kept.REPEATS,
    "logins": kept.LOGINS,
    "spread": kept.SPREAD,
    "names": kept.NAMES,
    "name_bytes": kept.NAME_BYTES,
    "claims": kept.CLAIMS,
    "conflicts": kept.CONFLICTS,
    "claimed": kept.CLAIMED,
}
# Below all of these, a row holds too little for any attack, and is ordinary without being scored.
_IDLE_PACKETS = 100
_IDLE_LEVELS = {kept.PORTS: 8, kept.REPEATS: 60, kept.LOGINS: 5, kept.SPREAD: 10, kept.NAMES: 5, kept.CLAIMS: 3}


@cache
def feature_names() -> tuple[str, ...]:
    return load_layout(DEVICE_LAYOUT).columns


def feature_values(rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """float32 [rows, names]. The layout's file says what each means."""
    now, earlier = (np.ascontiguousarray(rows[name].transpose(2, 1, 0)) for name in ("counts", "earlier"))
    minute = now + earlier
    # A count of the last minute must not outlast its cause, or every row after an attack would look like one.
    ongoing = minute * (now > 0)
    attempts, packets = minute[kept.ATTEMPTS], now[kept.PACKETS]
    failed = (attempts - minute[kept.ANSWERED]).clip(0) * (now[kept.ATTEMPTS] > 0)
    busier = np.where(now[kept.ATTEMPTS, OUT] * attempts[OUT] >= now[kept.ATTEMPTS, IN] * attempts[IN], OUT, IN)
    each = np.arange(len(rows))

    def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return part / np.maximum(whole, 1)

    values = {name: rows["levels"][:, level] for name, level in _LEVELS.items()} | {
        "packets": packets.max(axis=0),
        "return_share": share(packets.min(axis=0), packets.max(axis=0)),
        "packet_size": share(now[kept.BYTES], packets)[packets.argmax(axis=0), each],
        "attempts": now[kept.ATTEMPTS].max(axis=0),
        "inward_share": share(now[kept.ATTEMPTS, IN], now[kept.ATTEMPTS].sum(axis=0)),
        "unheard": now[kept.UNHEARD].max(axis=0),
        "syns": now[kept.SYNS].max(axis=0),
        "icmp": now[kept.ICMPS].max(axis=0),
        "fragments": now[kept.FRAGMENTS].max(axis=0),
        "strays": ongoing[kept.STRAYS].max(axis=0),
        "failed": failed.max(axis=0),
        "failed_share": share(failed, attempts)[busier, each],
        "refused": ongoing[kept.REFUSED].max(axis=0),
        "closed": minute[kept.CLOSED][busier, each],
        "peers_out": ongoing[kept.PEERS, OUT],
        "peers_in": ongoing[kept.PEERS, IN],
        "adjacent_peers": ongoing[kept.ADJACENT_PEERS, OUT],
        "subdomain_length": share(now[kept.SUBDOMAIN_BYTES, OUT], now[kept.QUERIES, OUT]),
        "rare_queries": ongoing[kept.RARE_QUERIES, OUT],
    }
    return np.column_stack([values[name] for name in names]).astype(np.float32).round(2)


def are_idle(rows: np.ndarray) -> np.ndarray:
    counts, levels = rows["counts"], rows["levels"]
    is_busy = (counts[:, OUT, kept.PACKETS] >= _IDLE_PACKETS) | (counts[:, IN, kept.PACKETS] >= _IDLE_PACKETS)
    for level, lowest in _IDLE_LEVELS.items():
        is_busy |= levels[:, level] >= lowest
    return ~is_busy


def row_schema() -> pa.Schema:
    beside = {TIME: pa.timestamp("us", "UTC"), DEVICE: pa.string(), MAC: pa.string()}
    return pa.schema(beside | dict.fromkeys(feature_names(), pa.float32()))


def as_table(rows: np.ndarray) -> pa.RecordBatch:
    macs, places = np.unique(rows["mac"], return_inverse=True)
    devices = address_texts(rows["high"], rows["low"]), pa.array(map(mac_text, macs), pa.string()).take(places)
    values = np.ascontiguousarray(feature_values(rows, feature_names()).T)
    return pa.record_batch([rows["time"] // 1000, *devices, *values], schema=row_schema())
