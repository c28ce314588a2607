"""The default run: beside the stock steps for one site, and beside a stock Flower app under skew."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shap
import torch

import fedsharc
from benchmarks.measuring import FEDSHARC, Measured, isolated, run_command
from benchmarks.plain_network import PlainNetwork, paper_shape
from benchmarks.speed.flower_peer import ROUNDS, stock_flower
from benchmarks.speed.ranking import BACKGROUND_ROWS
from benchmarks.speed.rows import SKEWED, Compared, Files, dealt, pooled, standardised
from benchmarks.speed.selecting import stock_selection
from fedsharc.core.progress import Progress
from fedsharc.server.run_folder import read_summary


class _Stopwatch(Progress):
    """Notes when each exchange of training ended."""

    def __init__(self) -> None:
        self.started, self.seconds = time.perf_counter(), []

    def exchanged(self, seconds: float, is_training: bool, replayed: bool) -> None:
        self.seconds += [time.perf_counter() - self.started] * is_training


def compare_default(files: Files) -> Iterator[Compared]:
    """Ours is the whole command, with its imports and its report."""
    steps = stock_selection(**files), isolated(_one_kernel_row, files)
    peer = Measured(sum(step.seconds for step in steps), max(step.peak_mib for step in steps), None)
    with TemporaryDirectory() as out:
        rows = [files["data"], "--test", files["test"]] if files else []
        own = run_command(*FEDSHARC, "simulate", *rows, "--device", "cpu", "--out", out)
        score = read_summary(Path(out)).scores.macro_f1
    yield Compared("the default run", peer, own, f"macro-F1 {score:.3f}; the peer trains no detector")


def compare_time_to_score(files: Files) -> Iterator[Compared]:
    peer = isolated(stock_flower, files)
    best, index = peer.output
    own = isolated(_time_to, files, best)
    quality = (
        f"validation macro-F1 {best:.3f} in round {index} of {ROUNDS}, {own.output[0]:.3f} after {own.output[1]} rounds"
    )
    yield Compared("time to the peer's best score", peer, own, quality)


def _time_to(files: Files, target: float) -> tuple[float, tuple[float, int]]:
    """The default run, from reading the rows until an exchange shows a validation macro-F1 of `target`."""
    with TemporaryDirectory() as out:
        watch = _Stopwatch()
        rounds = (
            fedsharc.simulate(out=out, progress=watch, device="cpu", top_k=0, **files, **SKEWED)
            .summary.models[0]
            .rounds
        )
    for seconds, scores in zip(watch.seconds, rounds, strict=False):
        if scores.validation_macro_f1 >= target:
            return seconds, (scores.validation_macro_f1, scores.round)
    return np.inf, (np.nan, len(rounds))


def _one_kernel_row(files: Files) -> tuple[float, None]:
    population, _ = dealt(files, sites=1)
    values = pooled(population, "train").values
    inputs, module = standardised(values, values)[:, :30], PlainNetwork(paper_shape(30, len(population.classes)))

    @torch.inference_mode()
    def predict(rows: np.ndarray) -> np.ndarray:
        return torch.cat([module(batch).softmax(dim=1) for batch in torch.tensor(rows).float().split(256)]).numpy()

    started = time.perf_counter()
    shap.KernelExplainer(predict, inputs[1 : 1 + BACKGROUND_ROWS]).shap_values(inputs[:1], silent=True)
    return time.perf_counter() - started, None
