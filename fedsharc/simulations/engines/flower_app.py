"""The components that `flwr run` loads. The run config names a settings file and the run folder."""

from functools import cache
from pathlib import Path

from flwr.app import Context

from fedsharc.client.app import build_client_app, simulated
from fedsharc.client.site import Site
from fedsharc.core.progress import Progress
from fedsharc.server.app import Job, build_server_app
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import CHECKPOINT
from fedsharc.shared.settings import Settings
from fedsharc.simulations.assignment import Assignment, assign
from fedsharc.simulations.jobs import plan_job
from fedsharc.simulations.population import populate


def _open_job(context: Context) -> Job:
    settings, assignment = _assigned(str(context.run_config["settings"]))
    out, resume = Path(str(context.run_config["out"])), bool(context.run_config.get("resume"))
    return plan_job(assignment, settings, out, Progress(), resume)


def _open_site(context: Context) -> Site:
    return _site(
        str(context.run_config["settings"]), str(context.run_config["out"]), int(context.node_config["partition-id"])
    )


@cache
def _assigned(settings_file: str) -> tuple[Settings, Assignment]:
    """Each process deals the rows itself. The seeds make every deal the same."""
    settings = resolve_settings({}, settings_file)
    return settings, assign(settings)


@cache
def _site(settings_file: str, out: str, index: int) -> Site:
    settings, assignment = _assigned(settings_file)
    return populate(assignment, settings, only=index).open_sites(settings, Path(out, CHECKPOINT), index)[0]


server_app = build_server_app(_open_job)
client_app = build_client_app(simulated(_open_site))
