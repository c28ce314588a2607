"""What a deployment adds to an exchange, beside the same exchange in one process."""

from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event
from typing import Annotated

import typer

from fedsharc.core.progress import Progress
from fedsharc.deployment.flower.grid import LastingGrid, empty_bundle
from fedsharc.deployment.supervision import SUPERLINK, SUPERNODE, supervised
from fedsharc.server.app import GridTransport
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.federation.cohort import RealSites
from fedsharc.server.federation.federation import Federation
from fedsharc.server.stages.survey import take_survey
from fedsharc.server.training.local_rounds import local_work
from fedsharc.server.training.network import new_network
from fedsharc.shared.messages.network import TrainNetwork
from fedsharc.shared.run_config import new_run_id, run_config_of
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.engines.local_engine import local_federation
from fedsharc.simulations.engines.rehearsal import set_up
from fedsharc.simulations.population import populate

_REPEATS = 9


def exchanges(sites: Annotated[list[int] | None, typer.Option(help="Default: 3 and 10.")] = None) -> None:
    """A round of one small step on synthetic rows, so that nearly all the time is the link's. Medians of nine."""
    print("| Sites | Masked | Network | MB to + from a site | In process, s | Deployed, s | Overhead per exchange, s |")
    print("|---|---|---|---|---|---|---|")
    for count in sites or (3, 10):
        changes = {"sites": count, "engine": "deployment", "device": "cpu", "local_steps": 1, "batch_size": 16}
        assignment = assign(settings := resolve_settings(changes | {"masking": False}))
        with local_federation(populate(assignment, settings), settings) as federation:
            local = _time_rounds(federation, changes)
        with TemporaryDirectory() as home, ExitStack() as running:
            coordinator, folders = set_up(assignment, Path(home), {"device": "cpu", "accept_unmasked": True})
            running.enter_context(supervised(SUPERLINK, coordinator.path, quiet=True))
            for site in folders:
                running.enter_context(supervised(SUPERNODE, site.path, quiet=True))
            running.callback((grid := LastingGrid(coordinator.path, empty_bundle())).close)
            for masking in (False, True):
                real = RealSites(
                    coordinator.nodes, settings, run_config_of(settings.replace(masking=masking), new_run_id())
                )
                federation = Federation(GridTransport(grid, count, Event()), Progress(), real=real, masking=masking)
                for size, (seconds, megabytes) in _time_rounds(federation, changes).items():
                    times = f"{local[size][0]:.2f} | {seconds:.2f} | {(seconds - local[size][0]) / (1 + masking):.2f}"
                    print(
                        f"| {count} | {'yes' if masking else 'no'} | {size} | {megabytes:.1f} | {times} |", flush=True
                    )


def _time_rounds(federation: Federation, changes: dict[str, object]) -> dict[str, tuple[float, float]]:
    survey, found = take_survey(federation, resolve_settings(changes)), {}
    for size in ("compact", "paper"):
        settings, seconds = resolve_settings(changes | {"size": size}), []
        question = TrainNetwork(
            training=size,
            classes=len(survey.task_classes),
            network=new_network(survey, settings, survey.features[:30]),
            work=local_work(survey.class_rows, settings, 0),
            mixtures=None,
            control=None,
            seed=0,
            round=0,
        )
        for index in range(1 + _REPEATS):
            federation.total(question.replace(round=index))
            seconds.append((last := federation.history.last).seconds)
        found[size] = median(seconds[1:]), (last.question_bytes + last.reply_bytes) / 1e6
    return found
