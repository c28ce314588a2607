"""fedsharc's sensor, and its rivals: a threshold rule and an isolation forest."""

import io
import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest

import fedsharc
from benchmarks.networks.trials import Detect, Line
from fedsharc.detection.alerting import AlertOptions, alerting
from fedsharc.detection.predictions import detect, open_traffic
from fedsharc.packets.capture import Capture
from fedsharc.packets.devices.extractor import Extractor
from fedsharc.packets.devices.features import as_table, feature_names
from fedsharc.packets.records import address_texts, is_private, join

_RULE_SECONDS, _RULE = 10, {"packets": 1000, "ports": 25, "peers": 25}
_GROUP_SECONDS = 300
_FOREST_ALARMS = 1e-4  # of its training rows


def sensor(model: Path) -> Detect:
    detector = fedsharc.load_model(model)

    def lines(file: Path, benign: Path | None) -> list[Line]:
        traffic = open_traffic(detector, file)
        ordinary = open_traffic(detector, benign) if benign and detector.bundle.layout.is_of_devices else None
        with alerting(detector, traffic, AlertOptions(ordinary), log := io.BytesIO()) as raised:
            detect(detector, traffic, None, raised.alerts)
        return [_line(json.loads(text), file) for text in log.getvalue().splitlines()]

    return lines


def _line(event: dict, file: Path) -> Line:
    own = event["fedsharc"]
    times = (datetime.fromisoformat(text).timestamp() for text in (event["timestamp"], own["raised"]))
    return Line(
        *times,
        {event.get("src_ip"), event.get("dest_ip")},
        f"{file.name} {own['state']} {own['class']}: {own['summary']} {own['reasons']}",
    )


def threshold_rule(file: Path, _: Path | None) -> list[Line]:
    """A private host with 1,000 packets, 25 ports or 25 peers in one direction in ten seconds."""
    packets = join([batch.packets for batch in Capture(file).batches()])
    ends = {
        end: address_texts(packets[f"{end}_high"], packets[f"{end}_low"]).to_pylist()
        for end in ("source", "destination")
    }
    frame, found = pd.DataFrame(ends | {"time": packets["time"] / 1e9, "port": packets["destination_port"]}), []
    for host, peer in (("source", "destination"), ("destination", "source")):
        own = frame[list(map(is_private, packets[f"{host}_high"], packets[f"{host}_low"]))]
        rows = own.groupby([own[host].rename("device"), (own.time // _RULE_SECONDS).rename("period")])
        rows = rows.agg(
            time=("time", "max"), packets=("time", "size"), ports=("port", "nunique"), peers=(peer, "nunique")
        )
        found.append(rows[(rows[list(_RULE)] >= list(_RULE.values())).any(axis=1)].reset_index())
    rows = pd.concat(found)
    return list(_grouped(rows.assign(raised=(rows.period + 1) * _RULE_SECONDS, span=0)))


def isolation_forest(networks: list[Path]) -> Detect:
    """On the same device rows, pooled, with no injected attack."""
    ordinary = np.log1p(pd.concat(map(_device_rows, networks))[list(feature_names())].to_numpy())
    forest = IsolationForest(n_estimators=200, max_samples=4096, random_state=0).fit(ordinary)
    bar = np.quantile(forest.score_samples(ordinary), _FOREST_ALARMS)

    def lines(file: Path, _: Path | None) -> list[Line]:
        rows = _device_rows(file)
        rows = rows[forest.score_samples(np.log1p(rows[list(feature_names())].to_numpy())) < bar]
        start = rows.time.astype("int64") / 1e6
        # A row has no time but its period's, so any moment of that counts.
        return list(_grouped(rows.assign(time=start + 2, raised=start + 2, span=2)))

    return lines


def _device_rows(source: Path) -> pd.DataFrame:
    return as_table(join([periods.rows for periods in Extractor().periods(Capture(source).batches())])).to_pandas()


def _grouped(rows: pd.DataFrame) -> Iterator[Line]:
    """One line for each host and five minutes."""
    for each in (
        rows.sort_values("time")
        .assign(group=rows.time.sort_values().to_numpy() // _GROUP_SECONDS)
        .drop_duplicates(["device", "group"])
        .itertuples()
    ):
        yield Line(each.time, each.raised, {each.device}, span=each.span)
