"""Reading CSV files of the full CICIoT2023's size, beside `pandas.read_csv`, and one round of training on them."""

import os
import resource
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import typer

import fedsharc
from fedsharc.data.input_files import open_tables
from fedsharc.data.loader import read_dataset

_FILE_ROWS = 278_107  # 169 files at 47 million rows, as in the download
_JITTERED = ("Header_Length", "Rate", "Tot size")


def reading(
    sample: Path,
    millions: Annotated[list[float] | None, typer.Option(help="Of rows. Default: 4.7 and 47.")] = None,
    scratch: Annotated[Path | None, typer.Option(help="Needs 25 GB for 47 million rows.")] = None,
) -> None:
    """SAMPLE is a CICIoT2023 CSV file, whose rows are repeated and jittered. Each step has a fresh process."""
    print("| Rows | CSV | Step | Seconds | Against pandas | Peak GiB |\n|---|---|---|---|---|---|")
    for size in millions or (4.7, 47):
        with TemporaryDirectory(dir=scratch) as name:
            folder, cache = Path(name) / "rows", Path(name) / "cache"
            os.environ["FEDSHARC_CACHE"] = str(cache)
            _in_new_process(write_rows, sample, folder, round(size * 1e6))
            gigabytes, peer = sum(file.stat().st_size for file in folder.iterdir()) / 1e9, 0.0
            for step, work in _STEPS.items():
                if work is _one_round:
                    shutil.rmtree(cache)
                os.sync()  # so that no step pays for writing out the one before
                seconds, peak = _in_new_process(work, folder)
                peer = peer or seconds
                measured = f"{seconds:.1f} | {seconds / peer:.2f} | {peak:.1f}"
                print(f"| {size:g} million | {gigabytes:.1f} GB | {step} | {measured} |", flush=True)


def write_rows(sample: Path, folder: Path, rows: int) -> None:
    """The other cells keep the publishers' text, so the files parse as slowly as theirs."""
    cells, rng = pd.read_csv(sample, dtype=str, keep_default_na=False), np.random.default_rng(0)
    borders = [place + side for place in sorted(map(cells.columns.get_loc, _JITTERED)) for side in (0, 1)]
    runs = [run for run in np.split(cells.columns.to_numpy(), borders) if len(run)]
    texts = [pa.array(cells[run].agg(",".join, axis=1), pa.string()) for run in runs]
    folder.mkdir()
    for start in range(0, rows, _FILE_ROWS):
        chosen = rng.integers(len(cells), size=min(_FILE_ROWS, rows - start))
        pieces = [text.take(chosen) for text in texts]
        for place in (place for place, run in enumerate(runs) if run[0] in _JITTERED):
            jittered = pieces[place].cast(pa.float64()).to_numpy() * rng.normal(1, 0.01, len(chosen))
            pieces[place] = pa.array(jittered.round(4)).cast(pa.string())
        lines = pc.binary_join_element_wise(*pieces, ",").to_pylist()
        (folder / f"part-{start // _FILE_ROWS:05}.csv").write_text("\n".join([",".join(cells.columns), *lines, ""]))


def _pandas(folder: Path) -> None:
    """One file at a time, and none is kept: joined, they would not fit in memory."""
    for file in folder.iterdir():
        pd.read_csv(file)


def _read(folder: Path) -> None:
    """Up to every row's label and hash, and its values in mapped columns."""
    read_dataset(open_tables([folder])[0])


def _one_round(folder: Path) -> None:
    fedsharc.simulate(folder, out=folder.with_name("run"), rounds=1, top_k=0)


def _in_new_process(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, work, *arguments).result()


def _measure(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    """Seconds, and the most GiB that were resident, mapped files included. Linux counts them in KiB."""
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


_STEPS = {
    "pandas.read_csv": _pandas,
    "first read": _read,
    "second read": _read,
    "first read and a whole run of one round": _one_round,
}
