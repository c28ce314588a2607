"""`python -m benchmarks slow-line`."""

import json
import os
import subprocess
import sysconfig
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import tomli_w
import typer

from benchmarks.measuring import print_table
from benchmarks.slow_line.line import Line
from benchmarks.speed.rows import SKEWED, dealt, pooled, standardised
from fedsharc.core.progress import Progress
from fedsharc.deployment.enrolment import INVITATION, split_address
from fedsharc.deployment.supervision import SUPERLINK, SUPERNODE, supervised
from fedsharc.deployment.training import run_job
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import read_summary
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.flwr_engine import private_superlink, started
from fedsharc.simulations.engines.offline import free_port, offline_environment
from fedsharc.simulations.engines.rehearsal import set_up
from fedsharc.simulations.jobs import plan_job


@dataclass(frozen=True)
class _Course:
    lines: list[Line]
    start: float
    scores: list[tuple[float, float]]  # each validation macro-F1 after its time; the last one is at the end

    def until(self, target: float = 0) -> tuple[str, str, str]:
        """The seconds, the busiest site's megabytes and the score, once that reaches `target`, or else at the end."""
        if not (reached := [each for each in self.scores if each[1] >= target] if target else self.scores[-1:]):
            return "not reached", "", ""
        end, score = reached[0]
        return (
            f"{end - self.start:.0f}",
            f"{max(line.megabytes(self.start, end) for line in self.lines):.1f}",
            f"{score:.3f}",
        )


def slow_line(
    train: Path,
    sites: int = 3,
    peer_rounds: int = 30,
    model: Annotated[list[str] | None, typer.Option(help="Default: network.")] = None,
) -> None:
    """Each site has 5 Mbit/s each way and a round trip of 100 ms. The clocks start once all processes are up."""
    rows = {"data": str(train), "sites": sites, "device": "cpu"} | SKEWED
    peer = _stock(rows, peer_rounds)
    best = max(score for _, score in peer.scores)
    headings = (
        "Run",
        "To the peer's best: seconds",
        "MB",
        "Validation macro-F1",
        "To the end: seconds",
        "MB",
        "Macro-F1",
    )
    courses = (
        (name, _own(rows | {"model": name}) if name != "stock Flower" else peer)
        for name in ("stock Flower", *(model or ["network"]))
    )
    print_table(headings, ((name, *course.until(best), *course.until()) for name, course in courses))


def _own(chosen: dict[str, Any]) -> _Course:
    """A masked round tells no score, so the first one comes later than it was reached."""
    assignment, scores = assign(settings := resolve_settings(chosen | {"engine": "deployment"})), []

    def on_round(told: dict[str, Any]) -> None:
        scores.append((time.time(), told["validation_macro_f1"] or 0))

    with TemporaryDirectory() as home, ExitStack() as running:
        coordinator, folders = set_up(assignment, Path(home), {"device": "cpu"})
        running.enter_context(supervised(SUPERLINK, coordinator.path, quiet=True))
        lines = []
        for site in folders:
            lines.append(running.enter_context(closing(Line(split_address(site.invitation.address)[1]))))
            site.invitation.replace(address=lines[-1].address).write(site.path / INVITATION)
            running.enter_context(supervised(SUPERNODE, site.path, quiet=True))
        job, start = plan_job(assignment, settings, Path(home, "run"), Progress(), False), time.time()
        run_job(coordinator, replace(job, roster=coordinator.nodes, on_round=on_round))
        delivered = next(each for each in read_summary(job.out).models if each.delivered)
        return _Course(lines, start, [*scores, (time.time(), delivered.validation_macro_f1)])


def _stock(chosen: dict[str, Any], rounds: int) -> _Course:
    """The paper's network, of eight times our weights. It has no TLS, and gets z-scores and scores for free."""
    with TemporaryDirectory() as scratch, ExitStack() as running:
        home, (population, _) = Path(scratch), dealt({}, **chosen)
        variables = os.environ | offline_environment(home) | {"PYTHONPATH": str(Path(__file__).parents[2])}
        variables["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), variables["PATH"]])
        port, lines = running.enter_context(private_superlink(variables)), []
        parts = {f"{name}.npz": split.train for name, split in population.sites.items()}
        like = pooled(population, "train").values
        for name, rows in (parts | {"validation.npz": pooled(population, "validation")}).items():
            np.savez(
                home / name, inputs=standardised(rows.values, like), labels=rows.labels, classes=len(population.classes)
            )
        for name in parts:
            lines.append(running.enter_context(closing(Line(port))))
            node = ["flower-supernode", "--insecure", "--superlink", lines[-1].address, "--host", "127.0.0.1"]
            node += ["--port", str(free_port()), "--node-config", f"rows='{home / name}'"]
            running.enter_context(started(node, variables))
        config = {"home": scratch, "sites": len(parts), "rounds": rounds, "most-rows": max(map(len, parts.values()))}
        components = {f"{side}app": f"{__package__}.stock_app:{side}" for side in ("server", "client")}
        app = {"publisher": "peer", "components": components, "config": config}
        (home / "app").mkdir()
        project = {"project": {"name": "peer", "version": "1"}, "tool": {"flwr": {"app": app}}}
        (home / "app" / "pyproject.toml").write_text(tomli_w.dumps(project))
        log = subprocess.run(
            ["flwr", "run", home / "app", "private", "--stream"],
            env=variables,
            capture_output=True,
            text=True,
            check=False,
        )
        history = home / "history.jsonl"
        scores = list(map(json.loads, history.read_text().splitlines())) if history.exists() else []
        # SecAgg+ halts without an error, and leaves the weights as they were.
        if len(scores) <= rounds or len({score for _, score in scores}) == 1:
            raise subprocess.SubprocessError(log.stdout + log.stderr)
        return _Course(lines, scores[0][0], scores)
