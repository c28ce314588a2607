"""Each command and its Python call, on a few rows, on a file, and on ten times that file."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import fedsharc
from benchmarks.measuring import FEDSHARC, isolated, print_table, run_command

_FEW = 1000
_MODEL, _ROWS, _OUT = "MODEL", "ROWS", "OUT"
# In this order, since the first makes the model for the others.
_COMMANDS: dict[str, tuple[str, ...]] = {
    "simulate": ("simulate", _ROWS, "--device", "cpu", "--out", _OUT),
    "simulate --model boosting": ("simulate", _ROWS, "--model", "boosting", "--out", _OUT),
    "inspect": ("inspect", _ROWS),
    "split": ("split", _ROWS, "--out", _OUT),
    "detect --out": ("detect", _MODEL, _ROWS, "--out", f"{_OUT}.parquet"),
    "detect --alerts": ("detect", _MODEL, _ROWS, "--alerts", f"{_OUT}.json"),
    "explain": ("explain", _MODEL, _ROWS, "--out", f"{_OUT}.html"),
}
_CALLS: dict[str, Callable[[Path, pd.DataFrame], object]] = {
    "FederatedClassifier.fit, boosting": lambda _, rows: fedsharc.FederatedClassifier(model="boosting").fit(
        rows.iloc[:, :-1], rows.iloc[:, -1]
    ),
    "load_run": lambda model, _: fedsharc.load_run(model.parent).per_class,
    "load_model, predict": lambda model, rows: fedsharc.load_model(model).predict(rows),
    "load_model, explain a hundredth": lambda model, rows: fedsharc.load_model(model).explain(rows[::100]),
}


def commands(
    table: Path, only: Annotated[list[str] | None, typer.Option(help="Rows that start so. Default: all.")] = None
) -> None:
    """TABLE is a Parquet file with its label last. Each cell has a new process, and pays for its imports."""
    rows, rng = pd.read_parquet(table), np.random.default_rng(0)
    # Copies of a row would be dropped or kept together, so they differ a little.
    repeated = pd.concat([rows] * 10, ignore_index=True)
    varied = repeated.select_dtypes("float").columns[repeated.select_dtypes("float").nunique() > _FEW][:3]
    repeated[varied] *= rng.uniform(0.99, 1.01, (len(repeated), len(varied)))
    with TemporaryDirectory() as scratch:
        files = {}
        for frame in (rows.sample(_FEW, random_state=0), rows, repeated):
            frame.to_parquet(file := Path(scratch, f"{len(frame)}.parquet"))
            files[f"{len(frame):,} rows"] = file
        names = [name for name in (*_COMMANDS, *_CALLS) if name == "simulate" or name.startswith(tuple(only or [""]))]
        print_table(
            ("Seconds (peak MiB)", *files), ((name, *(_timed(name, file) for file in files.values())) for name in names)
        )


def _timed(name: str, file: Path) -> str:
    def out(command: str) -> Path:
        return file.with_name(f"{file.stem} {command}")

    if name in _CALLS:
        done = isolated(_call, name, out("simulate") / "model", file)
    else:
        places = {_ROWS: file, _MODEL: out("simulate") / "model"}
        done = run_command(
            *FEDSHARC, *(places.get(word, word.replace(_OUT, str(out(name)))) for word in _COMMANDS[name])
        )
    return f"{done.seconds:.1f} ({done.peak_mib:,.0f})"


def _call(name: str, model: Path, file: Path) -> tuple[float, None]:
    rows, started = pd.read_parquet(file), time.perf_counter()
    _CALLS[name](model, rows)
    return time.perf_counter() - started, None
