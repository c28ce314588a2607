"""What a model makes of real captures, and how fast they are read beside dpkt."""

import io
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import dpkt
import numpy as np
import pandas as pd

import fedsharc
from benchmarks.measuring import FEDSHARC, print_table, quickest, run_command
from fedsharc.data.layouts.window_rules import FLOODS, LONG, SHORT
from fedsharc.detection.alerting import AlertOptions, alerting
from fedsharc.detection.capture_traffic import are_floods
from fedsharc.detection.detector import Detector
from fedsharc.detection.pace import flood_classes
from fedsharc.detection.predictions import detect, open_traffic


def captures(model: Path, folder: Path, test: Path, per_attack: Path, repeated: str = "nest_log_sink.pcap") -> None:
    """`folder` holds captures, and `per_attack` the publishers' own files of attacks that are no floods."""
    detector, rows = fedsharc.load_model(model), pd.read_parquet(test)
    headings = "Capture", "Rows", "Predicted", "Lines"
    print_table(headings, (_verdict(detector, file) for file in sorted(folder.iterdir())))
    long_windows = {"floods": rows[rows.Label.isin(FLOODS)], "other traffic": merged_windows(per_attack)}
    print_table(
        ("Long windows of", "Windows", "Called a flood", "Verdict stands"),
        ((name, len(own), *map("{:.1%}".format, flood_shares(detector, own))) for name, own in long_windows.items()),
    )
    _speed(model, (folder / repeated).read_bytes())


def merged_windows(folder: Path) -> pd.DataFrame:
    """Long windows of published traffic that is no flood, each put together from consecutive short ones."""
    short = pd.concat(pd.read_csv(file).query(f"Number == {SHORT}") for file in sorted(folder.glob("*/*.csv")))
    groups = short.groupby(np.arange(len(short)) // (LONG // SHORT))
    rows = groups.mean().assign(Min=groups.Min.min(), Max=groups.Max.max())
    rows["Variance"] = ((SHORT - 1) * groups.Variance.sum() + LONG * groups.AVG.var(ddof=0)) / (LONG - 1)
    rows["Protocol Type"] = groups["Protocol Type"].agg(lambda protocols: protocols.mode().min())
    return rows.assign(Std=rows.Variance**0.5, Rate=1 / rows.IAT)


def flood_shares(detector: Detector, windows: pd.DataFrame) -> tuple[float, float]:
    """Those that the model calls a flood, and those for which that stands."""
    probabilities = detector.predict_proba(windows)
    values = windows[detector.feature_names_in_].to_numpy(np.float32)
    return flood_classes(detector)[probabilities.argmax(axis=1)].mean(), are_floods(
        detector, values, probabilities
    ).mean()


def _verdict(detector: Detector, file: Path) -> tuple[object, ...]:
    with alerting(detector, traffic := open_traffic(detector, file), AlertOptions(), log := io.BytesIO()) as raised:
        found = detect(detector, traffic, None, raised.alerts)
    predicted = ", ".join(f"{name} {rows}" for name, rows in found.predicted.most_common())
    return file.name, found.rows, predicted, len(log.getvalue().splitlines())


def _speed(model: Path, pcap: bytes, packets: int = 5_000_000) -> None:
    def decode_with_dpkt() -> Counter[type]:
        return Counter(type(dpkt.ethernet.Ethernet(frame).data) for _, frame in dpkt.pcap.Reader(io.BytesIO(pcap)))

    decoded = decode_with_dpkt().total()
    peer, copies = decoded / quickest(decode_with_dpkt, 20), packets // decoded
    print(f"\ndpkt, decoding alone: {peer:,.0f} packets/s.")
    with TemporaryDirectory() as scratch:
        file, out = Path(scratch) / "long.pcap", Path(scratch) / "out.parquet"
        file.write_bytes(pcap[:24] + pcap[24:] * copies)
        commands = {"features": ("features", file, "--out", out), "detect": ("detect", model, file)}
        measured = {name: run_command(*FEDSHARC, *command) for name, command in commands.items()}
    speeds = {name: copies * decoded / done.seconds for name, done in measured.items()}
    print_table(
        ("Command", "Packets/s", "Ratio", "Peak MiB"),
        (
            (name, f"{speed:,.0f}", f"{speed / peer:.1f}", f"{measured[name].peak_mib:.0f}")
            for name, speed in speeds.items()
        ),
    )
