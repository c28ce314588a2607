"""One pass of training at the paper's size: on the CPU with all cores, and for ten sites on a GPU."""

import sys
from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.measuring import in_turns, quickest
from benchmarks.plain_network import PlainNetwork, paper_shape, train_plainly
from benchmarks.speed.rows import Compared, Files, dealt, pooled, standardised
from fedsharc.core.hardware import Hardware, choose_hardware
from fedsharc.features.encoding import StandardEncoding
from fedsharc.models.neural.descent import Examples, LocalBatches, descend, shuffled_batches
from fedsharc.models.neural.local_work import Descent
from fedsharc.models.neural.network import Network
from fedsharc.models.neural.runtime import initial_state, load_module

_FEATURES, _BATCH, _ROWS, _PASSES = 30, 256, 12_800, 4
_FLOP_PER_ROW = 16.5e6  # in matrix products, forward and backward


def compare_on_cpu(files: Files) -> Iterator[Compared]:
    peer, own = in_turns((_plain, _own), files, "cpu", 1)
    hardware = choose_hardware("cpu", "auto", torch.get_num_threads())
    matrix = torch.randn(2048, 2048).to(getattr(torch, hardware.precision))
    limit = 2 * len(matrix) ** 3 / quickest(lambda: matrix @ matrix, 5)
    share = _ROWS * _FLOP_PER_ROW / own.seconds / limit
    quality = (
        f"loss {peer.output:.2f}, {own.output:.2f}; {share:.0%} of {limit / 1e9:.0f} GFLOP/s in {hardware.precision}"
    )
    yield Compared(f"CPU training, {_ROWS:,} rows", peer, own, quality)


def compare_on_gpu(files: Files) -> Iterator[Compared]:
    """The memory is the host's."""
    if not torch.cuda.is_available():
        print("GPU training is not measured: there is no CUDA device.", file=sys.stderr)
    else:
        peer, own = in_turns((_plain, _own), files, "cuda", 10)
        quality = f"loss {peer.output:.2f}, {own.output:.2f}; {torch.cuda.get_device_name()}"
        yield Compared(f"GPU training, 10 sites of {_ROWS:,} rows", peer, own, quality)


def _examples(files: Files, device: str, sites: int) -> tuple[list[Examples], int]:
    population, _ = dealt(files, sites=1)
    rows, rng = pooled(population, "train"), np.random.default_rng(0)
    inputs = standardised(rows.values, rows.values)[:, :_FEATURES]
    draws = rng.integers(len(rows), size=(sites, _ROWS))
    return [Examples.on(Hardware(device=device), inputs[own], rows.labels[own]) for own in draws], len(
        population.classes
    )


def _plain(files: Files, device: str, sites: int) -> tuple[float, float]:
    examples, classes = _examples(files, device, sites)
    torch.manual_seed(0)
    module, losses = PlainNetwork(paper_shape(_FEATURES, classes)).to(device), []
    shared = {name: weight.clone() for name, weight in module.state_dict().items()}

    def one_round() -> None:
        for own in examples:
            module.load_state_dict(shared)
            losses.append(train_plainly(module, own.inputs, own.labels, _BATCH))

    return quickest(one_round, _PASSES), np.mean(losses)


def _own(files: Files, device: str, sites: int) -> tuple[float, float]:
    (examples, classes), rng = _examples(files, device, sites), np.random.default_rng(0)
    hardware, shape = choose_hardware(device, "auto", torch.get_num_threads()), paper_shape(_FEATURES, classes)
    network = Network(
        features=tuple(map(str, range(_FEATURES))),
        classes=tuple(map(str, range(classes))),
        encoding=StandardEncoding(mean=np.zeros(_FEATURES), deviation=np.ones(_FEATURES)),
        architecture=shape,
        weights=initial_state(shape, rng)["weights"],
    )
    descent = Descent(optimiser="adam", learning_rate=0.001, focal_alpha=(1,) * classes, focal_gamma=2, clip_norm=0)
    losses = []

    def one_round() -> None:
        batches_by_site = [LocalBatches(own, shuffled_batches(_ROWS, _BATCH, _ROWS // _BATCH, rng)) for own in examples]
        losses.extend(
            descend(load_module(network, hardware), local_batches, descent, hardware)
            for local_batches in batches_by_site
        )

    return quickest(one_round, _PASSES), np.mean(losses)
