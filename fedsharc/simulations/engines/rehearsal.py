"""A whole deployment on this machine: a SuperLink and a SuperNode for each site, with TLS on loopback."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import tomli_w

from fedsharc.client.policy import POLICY
from fedsharc.core.errors import InputError
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.deployment.supervision import SUPERLINK, SUPERNODE, supervised
from fedsharc.deployment.training import run_job
from fedsharc.server.app import Job
from fedsharc.shared.own_parts import own_parts
from fedsharc.simulations.assignment import Assignment
from fedsharc.simulations.engines.offline import free_port
from fedsharc.simulations.site_files import LAYOUT, site_file_name, write_site_files

_SITE_BYTES = 400e6  # of a process with PyTorch, LightGBM and SHAP, before it has any rows


def rehearse(assignment: Assignment, job: Job) -> None:
    settings, sites = job.settings, len(assignment.names)
    if sites * _SITE_BYTES > (free := psutil.virtual_memory().available):
        raise InputError(
            f"engine: {sites} sites in processes of their own need {sites * _SITE_BYTES / 1e9:.0f} GB, and "
            f"{free / 1e9:.0f} GB are free. Rehearse with fewer --sites."
        )
    settings.hardware()
    with TemporaryDirectory() as scratch, ExitStack() as running:
        job.progress.begin("set up", 0)
        policy = {**settings.model_dump(include={"device", "precision", "threads"}), "refuse": ()}
        # A secret sample would keep a simulation from following its seed.
        policy |= {"accept_unmasked": not settings.masking, "secret_sample": False}
        policy["code"] = list(own_parts(settings).values())
        coordinator, folders = set_up(assignment, Path(scratch), policy)
        children = [running.enter_context(supervised(SUPERLINK, coordinator.path, quiet=True))]
        children += [running.enter_context(supervised(SUPERNODE, site.path, quiet=True)) for site in folders]
        job.progress.end()
        try:
            run_job(coordinator, replace(job, roster=coordinator.nodes), watched=children)
        finally:
            for child in children:
                child.ask_to_stop()


def set_up(assignment: Assignment, home: Path, policy: dict[str, object]) -> tuple[CoordinatorFolder, list[SiteFolder]]:
    """All that the people at the coordinator and at the sites would do before they start anything."""
    coordinator = CoordinatorFolder.create(home / "coordinator", f"127.0.0.1:{free_port()}")
    write_site_files(assignment, home)
    (home / LAYOUT).write_text(assignment.dataset.layout.to_toml(), encoding="utf-8")
    sites = []
    for index, name in enumerate(assignment.names):
        train, test = ([home / part / site_file_name(name)] for part in ("train", "test"))
        invitation = coordinator.invitation_file, coordinator.fingerprint
        site = SiteFolder.create(home / f"site-{index + 1}", name, *invitation, train, test, str(home / LAYOUT))
        (site.path / POLICY).write_text(tomli_w.dumps(policy), encoding="utf-8")
        coordinator.enrol(site.request_file, site.fingerprint)
        sites.append(site)
    return coordinator, sites
