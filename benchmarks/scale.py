"""Time, memory and traffic as the sites grow, and on a Ray cluster of one and two nodes."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import FEDSHARC, print_table, run_command
from benchmarks.ray_namespaces import HEAD, PORT
from fedsharc.server.run_folder import read_summary


def scale(train: Path, test: Path, sites: list[int] | None = None, rounds: int = 4, ray: bool = False) -> None:
    """The default run on IID sites, cut to a few rounds and no retraining. --ray takes the cluster instead, as root."""

    def measure(count: int, nodes: int = 0) -> tuple[object, ...]:
        cluster = ("unshare", "--net", sys.executable, "-m", "benchmarks.ray_namespaces", nodes) * bool(nodes)
        engine = ("--engine", "ray", "--set", f"ray_address={HEAD}:{PORT}") * bool(nodes)
        with TemporaryDirectory() as out:
            options = "--sites", count, "--rounds", rounds, "--top-k", 0, "--device", "cpu", "--out", out
            done = run_command(*cluster, *FEDSHARC, "simulate", train, "--test", test, *options, *engine)
            summary = read_summary(Path(out))
        return (
            f"{count:,}" + f" on {nodes} Ray node{'s' * (nodes > 1)}" * bool(nodes),
            f"{summary.seconds['total']:.0f}",
            *(f"{summary.seconds[stage]:.0f}" for stage in ("select", "train")),
            f"{done.peak_mib:,.0f}",
            summary.exchanges,
            *(f"{size / 1e6:.0f}" for size in summary.bytes_per_site.values()),
            f"{summary.scores.macro_f1:.3f}",
        )

    cases = (
        [(count, nodes) for count in sites or (10,) for nodes in (1, 2)]
        if ray
        else [(count, 0) for count in sites or (10, 100, 1000)]
    )
    headings = (
        "Sites",
        "Seconds",
        "Select",
        "Train",
        "Peak MiB",
        "Exchanges",
        "MB sent by a site",
        "MB received",
        "Macro-F1",
    )
    print_table(headings, (measure(*case) for case in cases))
