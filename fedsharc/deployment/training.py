"""`coordinator train`: the ServerApp, run against the sites that are enrolled."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedsharc.core.errors import InputError
from fedsharc.core.limits import MIN_COHORT
from fedsharc.core.progress import Progress
from fedsharc.core.records import listed
from fedsharc.deployment import locks
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.flower.grid import run_on_superlink
from fedsharc.deployment.status import SERVE, TRAIN, ReportedProgress
from fedsharc.deployment.supervision import Child
from fedsharc.server.app import Job, build_server_app
from fedsharc.server.configuration import flat_params, read_choices
from fedsharc.server.own_parts import load_own_parts
from fedsharc.server.run_folder import absolute, plan_run
from fedsharc.shared.settings import default_of, tagged


def train(
    coordinator: CoordinatorFolder,
    changes: Mapping[str, Any],
    config: Path | None,
    out: Path | None,
    resume: bool,
    progress: Progress,
) -> Path:
    """Returns the run folder. `config` may be a simulation's settings.toml."""
    if wrong := [name for name in changes if name in tagged("simulation")]:
        raise InputError(f"{wrong[0]}: is a setting of simulations. Real sites name their own rows. Remove it.")
    from_file = read_choices(config, changes)
    unused = {name: from_file.pop(name) for name in tagged("simulation") if name in from_file}
    chosen, enrolled = from_file | flat_params(changes) | {"engine": "deployment"}, coordinator.nodes()
    if not resume:
        chosen["sites"] = max(sum(name not in listed(chosen.get("without", ())) for name in enrolled), 1)
    settings, folder = plan_run(chosen, None, out, resume)
    if passed_over := [name for name, value in unused.items() if list(listed(value)) != _default(name)]:
        progress.note(f"Passed over in {config}, as settings of simulations: {', '.join(passed_over)}.")
    load_own_parts(settings)

    if unknown := [name for name in listed(changes.get("without", ())) if name not in enrolled]:
        raise InputError(f"without: {unknown[0]} is not enrolled. The sites are: {', '.join(enrolled) or 'none'}.")
    if not (sites := [name for name in enrolled if name not in settings.without]):
        raise InputError(f"{coordinator.path}: there is no site to train with. Run `fedsharc coordinator enrol`.")
    if not locks.is_running(coordinator.path, SERVE):
        raise InputError(f"{coordinator.path}: is not being served. Start `fedsharc {SERVE}`, and leave it running.")
    if len(sites) < MIN_COHORT and settings.masking:
        raise InputError(
            f"{folder}: is masked, which needs {MIN_COHORT} sites, and only {', '.join(sites)} would be left. "
            "Wait for the others, or start a new run with those that are there."
        )
    if len(sites) < MIN_COHORT:
        progress.note(
            f"Secure aggregation takes {MIN_COHORT} sites. With fewer, each must set accept_unmasked in its policy."
        )
    settings = absolute(settings)
    run_job(coordinator, Job(settings, None, folder, progress, resume, coordinator.fingerprint, coordinator.nodes))
    return folder


def run_job(coordinator: CoordinatorFolder, job: Job, watched: Sequence[Child] = ()) -> None:
    """The run stops if one of the `watched` processes ends for good."""
    with locks.alone(coordinator.path, TRAIN):
        progress = ReportedProgress(job.progress, coordinator.path, job.out, job.settings, watched)
        with closing(progress):
            run_on_superlink(build_server_app(lambda _: replace(job, progress=progress)), coordinator.path)


def _default(name: str) -> list[Any]:
    return list(listed(default_of(name)))
