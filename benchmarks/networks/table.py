"""False lines and caught attacks on networks that were left out of training, beside the rivals."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import fedsharc
from benchmarks.measuring import print_table
from benchmarks.networks.detectors import isolation_forest, sensor, threshold_rule
from benchmarks.networks.trials import FOLDS, Detect, Outcome, try_out

_HEADINGS = (
    *(
        "Detector",
        "False lines a device-day, long",
        "False lines, busy: halves of files / of the folder",
        "Loud attacks",
        "Floods and scans",
    ),
    *("Lines naming no host", "Quiet attacks", "Median seconds", "Missed"),
)


def networks(
    folder: Path,
    seeds: int = 1,
    alone: bool = True,
    testbed_model: Path | None = None,
    epsilon: Annotated[float | None, typer.Option(help="Try private boosting alone.")] = None,
) -> None:
    """`folder` has `manifest.csv` and `ordinary/NETWORK/`. `testbed_model` is one of CICIoT2023's 39 columns."""
    folds = [[folder / "ordinary" / name for name in fold] for fold in FOLDS]
    with TemporaryDirectory() as name:
        scratch = Path(name)

        def trained(paths: list[Path], **settings: object) -> Detect:
            out = scratch / f"run-{len(list(scratch.iterdir()))}"
            return sensor(fedsharc.simulate(paths, out=out, figure_files=False, **settings).path / "model")

        def detectors() -> Iterator[tuple[str, list[Detect]]]:
            if epsilon:
                for noise in ("own", "shared"):
                    private = {"partition": "folders", "model": "boosting", "epsilon": epsilon, "noise": noise}
                    yield f"private boosting, {noise} noise", [trained(fold, **private) for fold in folds]
                return
            yield "threshold rule", [threshold_rule] * len(folds)
            yield "isolation forest", list(map(isolation_forest, folds))
            if testbed_model:
                yield "a model of CICIoT2023", [sensor(testbed_model)] * len(folds)
            for seed in range(seeds):
                yield (
                    f"federated network, seed {seed}",
                    [trained(fold, partition="folders", seed=seed) for fold in folds],
                )
            yield "federated boosting", [trained(fold, partition="folders", model="boosting") for fold in folds]
            yield "pooled network", [trained(fold, pooled=True) for fold in folds]
            # Each of the second fold's sites, paired with one of the first's.
            sites = {path: trained([path], sites=1) for path in {*folds[0], *folds[1]} if alone}
            for turn, second in enumerate(folds[1] if alone else ()):
                first = folds[0][turn % len(folds[0])]
                yield f"alone: {first.name}, {second.name}", [sites[first], sites[second]]

        print_table(_HEADINGS, ((title, *_cells(try_out(folder, own, scratch))) for title, own in detectors()))


def _cells(outcome: Outcome) -> tuple[object, ...]:
    def caught(delays: list[float | None]) -> str:
        return f"{sum(delay is not None for delay in delays)} of {len(delays)}"

    delays = [delay for delay in outcome.loud if delay is not None]
    missed = [
        Path(path).name.split(".")[0] for own in outcome.caught.values() for path, delay in own.items() if delay is None
    ]
    return (
        f"{len(outcome.false['long']) / outcome.days:.2f} ({len(outcome.false['long'])})",
        f"{len(outcome.false['busy'])} / {len(outcome.false['busy by files'])}",
        caught(outcome.loud),
        caught(outcome.delays("flood", "scan")),
        f"{outcome.named.count(False)} of {len(outcome.named)}",
        caught(outcome.delays("quiet")),
        f"{statistics.median(delays):.1f}" if delays else "-",
        ", ".join(missed) if len(missed) <= 6 else f"{len(missed)} captures",
    )
