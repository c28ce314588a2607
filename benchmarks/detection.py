"""`detect` as a whole command, beside eager PyTorch scoring rows that are already in memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import csv, parquet

import fedsharc
from benchmarks.measuring import FEDSHARC, print_table, quickest, run_command
from benchmarks.plain_network import PlainNetwork, paper_shape
from fedsharc.core.hardware import Hardware

_GROUP_ROWS = 1_000_000  # as pandas writes them


def detection(model: Path, test: Path, rows: int = 10_000_000) -> None:
    """Start-up, speed and memory on the test rows, repeated and jittered; and how far ONNX agrees with training."""
    detector, frame = fedsharc.load_model(model), pd.read_parquet(test)
    values = np.ascontiguousarray(frame[detector.feature_names_in_].to_numpy(np.float32))
    values[np.isinf(values)] = np.nan
    agreed = detector.probabilities(values).argmax(axis=1) == detector.bundle.model.probabilities(
        values, Hardware()
    ).argmax(axis=1)
    print(f"ONNX and the training code agree on {agreed.sum():,} of {len(agreed):,} rows.")
    thousand = quickest(lambda: [detector.probabilities(values[:1]) for _ in range(1000)])
    print(f"One row: {1e3 * thousand:.0f} microseconds.")
    peer = _eager_rows_per_second(values.shape[1], len(detector.classes_))
    print(f"Eager PyTorch, paper size, at its best batch size: {peer:,.0f} rows/s.")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_inputs(frame, rows, folder)
        cases = [
            ("one.csv", 1, "--out", "out.csv"),
            ("many.parquet", rows, "--out", "out.parquet"),
            ("many.parquet", rows, "--alerts", "alerts.json"),
            ("many.csv", rows, "--out", "out.csv"),
        ]

        def measure(source: str, count: int, option: str, out: str) -> tuple[str, ...]:
            done = run_command(*FEDSHARC, "detect", model, folder / source, option, folder / out)
            (folder / out).unlink()
            speed = count / done.seconds
            return (
                f"{source} to {out}",
                f"{count:,}",
                f"{done.seconds:.2f}",
                f"{speed:,.0f}",
                f"{speed / peer:.1f}",
                f"{done.peak_mib:.0f}",
            )

        print_table(("Files", "Rows", "Seconds", "Rows/s", "Ratio", "Peak MiB"), (measure(*case) for case in cases))


@torch.inference_mode()
def _eager_rows_per_second(features: int, classes: int) -> float:
    module = PlainNetwork(paper_shape(features, classes)).eval()
    inputs = torch.randn(16384, features)
    return max(
        len(inputs) / quickest(lambda size=size: [module(batch).softmax(dim=1) for batch in inputs.split(size)])
        for size in (256, 1024, 4096)
    )


def _write_inputs(frame: pd.DataFrame, rows: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    frame.head(1).to_csv(folder / "one.csv", index=False)
    block = frame.sample(min(rows, _GROUP_ROWS), replace=True, random_state=0)
    for name in {"Rate", "IAT", "AVG", "Std"} & set(block):
        block[name] *= rng.uniform(0.99, 1.01, len(block)).astype(np.float32)
    table = pa.Table.from_pandas(block, preserve_index=False)
    with (
        parquet.ParquetWriter(folder / "many.parquet", table.schema) as typed,
        csv.CSVWriter(folder / "many.csv", table.schema) as text,
    ):
        for start in range(0, rows, len(table)):
            for writer in (typed, text):
                writer.write_table(table.slice(0, rows - start))
