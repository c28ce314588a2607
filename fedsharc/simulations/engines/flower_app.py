"""The components that `flwr run` loads. The run config names a settings file and the run folder."""

from functools import cache
from pathlib import Path

from flwr.app import Context

from fedsharc.client.app import build_client_app
from fedsharc.client.site import Site
from fedsharc.server.app import Job, build_server_app
from fedsharc.shared.settings import resolve_settings
from fedsharc.simulations.population import populate


def _open_job(context: Context) -> Job:
    settings = resolve_settings({}, str(context.run_config["settings"]))
    return Job(settings, populate(settings).origin, Path(str(context.run_config["out"])))


@cache
def _sites(settings_file: str) -> list[Site]:
    """Each worker deals the rows itself. The seeds make every deal the same."""
    settings = resolve_settings({}, settings_file)
    return populate(settings).open_sites(settings)


def _open_site(context: Context) -> Site:
    return _sites(str(context.run_config["settings"]))[int(context.node_config["partition-id"])]


server_app = build_server_app(_open_job)
client_app = build_client_app(_open_site)
