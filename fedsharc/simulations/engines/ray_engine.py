"""Flower's simulation runtime, on a private Ray or on the user's cluster."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flwr.app import Context
from flwr.simulation import run_simulation

from fedsharc.client.app import build_client_app, simulated
from fedsharc.client.site import Site
from fedsharc.core import own_code
from fedsharc.core.errors import InputError, RunError
from fedsharc.deployment.flower.process import silence_telemetry
from fedsharc.server.app import Job, build_server_app
from fedsharc.server.run_folder import CHECKPOINT
from fedsharc.shared.own_parts import own_parts
from fedsharc.shared.settings import Settings
from fedsharc.simulations.engines.offline import environment, offline_environment, require_ray
from fedsharc.simulations.population import Population

# Filled in each Ray worker, which serves many sites in turn and lives for one run.
_open_sites: dict[int, Site] = {}


def run(population: Population, job: Job) -> None:
    settings = job.settings
    with connect(settings.ray_address) as ray, _quiet_flower():
        resources = site_resources(settings, ray.cluster_resources())
        # The rows go through Ray's object store, so that a cluster needs no shared disk.
        rows = [ray.put(population.only(index)) for index in range(settings.sites)]
        # A cluster's machines may not see the run folder.
        stores = None if settings.ray_address else job.out.resolve() / CHECKPOINT
        objects = own_code.adopted(own_parts(settings).values())
        client_app = build_client_app(simulated(partial(_open_site, rows, settings, stores, objects)))
        try:
            run_simulation(
                build_server_app(lambda _: job),
                client_app,
                settings.sites,
                backend_config={"client_resources": resources},
            )
        finally:
            job.cancelled.set()


def site_resources(settings: Settings, cluster: dict[str, float]) -> dict[str, Any]:
    """What each site claims of the cluster. Sites share a GPU by claiming a fraction of it."""
    wants_gpu = settings.device == "cuda" or (settings.device == "auto" and cluster.get("GPU", 0) > 0)
    if wants_gpu and not cluster.get("GPU"):
        raise InputError("device: Ray finds no GPU. Use --device auto or cpu.")
    if settings.threads > cluster.get("CPU", 0):
        raise InputError(f"threads: Ray has only {cluster.get('CPU', 0):.0f} CPUs. Lower threads.")
    return {"num_cpus": settings.threads, "num_gpus": settings.gpus_per_site if wants_gpu else 0.0}


def _open_site(
    rows: list[Any], settings: Settings, stores: Path | None, objects: dict[str, Any], context: Context
) -> Site:
    import ray

    index = int(context.node_config["partition-id"])
    if index not in _open_sites:
        own_code.take_over(objects)
        (_open_sites[index],) = ray.get(rows[index]).open_sites(settings, stores, index)
    return _open_sites[index]


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """The `ray` module, connected to a cluster, or to a private Ray if the address is "local"."""
    require_ray()
    address = address or os.environ.get("RAY_ADDRESS", "local")
    single_machine = address == "local" or address.startswith(("127.", "localhost"))
    silence_telemetry()
    with TemporaryDirectory() as home, environment(offline_environment(Path(home), single_machine)):
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            raise InputError("engine: this program already uses Ray. Call ray.shutdown(), and pass ray_address.")
        # Read from the environment on import, which the caller's program may have done already.
        before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, not single_machine
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
            yield ray
        except ConnectionError as error:
            raise RunError(f"No Ray cluster answers at {address}. Check ray_address.") from error
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def _quiet_flower() -> Iterator[None]:
    """Flower warns that `run_simulation` is deprecated, which the version pin already answers."""
    logger = logging.getLogger("flwr")
    before = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(before)
