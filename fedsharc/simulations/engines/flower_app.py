"""The components that `flwr run` loads. The run config names a settings file and the run folder."""

from functools import cache
from pathlib import Path

from flwr.app import Context

from fedsharc.client.app import build_client_app
from fedsharc.client.site import Site
from fedsharc.server.app import Job, build_server_app
from fedsharc.shared.progress import Progress
from fedsharc.shared.settings import resolve_settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.jobs import plan_job
from fedsharc.simulations.population import populate


def _open_job(context: Context) -> Job:
    settings = resolve_settings({}, str(context.run_config["settings"]))
    assignment, out = assign(settings), Path(str(context.run_config["out"]))
    return plan_job(assignment, settings, out, Progress())[1]


@cache
def _sites(settings_file: str) -> list[Site]:
    """Each worker deals the rows itself. The seeds make every deal the same."""
    settings = resolve_settings({}, settings_file)
    return populate(assign(settings), settings).open_sites(settings)


def _open_site(context: Context) -> Site:
    return _sites(str(context.run_config["settings"]))[int(context.node_config["partition-id"])]


server_app = build_server_app(_open_job)
client_app = build_client_app(_open_site)
