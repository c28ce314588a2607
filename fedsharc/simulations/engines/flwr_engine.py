"""Flower's own `flwr run`, against a private SuperLink that lives for one run."""

import os
import re
import signal
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import tomli_w

from fedsharc.core.errors import InputError, RunError
from fedsharc.core.version import __version__
from fedsharc.data.options import DATAFRAME
from fedsharc.server.app import Job
from fedsharc.server.run_folder import REPORT, is_unfinished, resume_advice
from fedsharc.shared.settings import Settings
from fedsharc.simulations.engines.offline import free_port, offline_environment, require_ray
from fedsharc.simulations.population import Population

_COMPONENTS = "fedsharc.simulations.engines.flower_app"
_START_SECONDS = 60


def run(population: Population, job: Job) -> None:
    settings, out, progress = job.settings, job.out, job.progress
    require_ray()
    if DATAFRAME in settings.data + settings.test:
        raise InputError("engine: flwr runs in other processes, which cannot see a DataFrame. Give files.")
    on_gpu = settings.hardware().device == "cuda"
    federation = (
        f"num-supernodes={settings.sites} client-resources-num-cpus={settings.threads} "
        f"client-resources-num-gpus={settings.gpus_per_site if on_gpu else 0.0}"
    )
    with TemporaryDirectory() as scratch:
        home = Path(scratch)
        variables = os.environ | offline_environment(home)
        # The SuperLink starts its helpers by bare name.
        variables["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), variables.get("PATH", "")])
        variables["RAY_ADDRESS"] = "local"
        app = write_app(home, settings, out, job.resume)
        progress.begin("flwr run", 0)
        with private_superlink(variables, "--simulation"):
            command = ["flwr", "run", str(app), "private", "--stream", "--federation-config", federation]
            log = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        progress.end()
    # `flwr run` exits with 0 even when the ServerApp fails.
    if is_unfinished(out) or not (out / REPORT).exists():
        for kind in (InputError, RunError):
            if found := re.search(rf"{kind.__name__}: (.+)", log.stdout + log.stderr):
                raise kind(found[1] + f"\n{resume_advice(out)}" * is_unfinished(out))
        raise RunError("flwr run failed. Its last lines:\n" + "\n".join((log.stdout + log.stderr).splitlines()[-15:]))


def write_app(folder: Path, settings: Settings, out: Path, resume: bool = False) -> Path:
    """An app folder of one file that points at the installed package, so its bundle can hold no data."""
    (folder / "settings.toml").write_text(settings.to_toml(), encoding="utf-8")
    app = {
        "publisher": "fedsharc",
        "components": {"serverapp": f"{_COMPONENTS}:server_app", "clientapp": f"{_COMPONENTS}:client_app"},
        "config": {"settings": str(folder / "settings.toml"), "out": str(out.resolve()), "resume": resume},
    }
    project = {"project": {"name": "fedsharc-simulation", "version": __version__}, "tool": {"flwr": {"app": app}}}
    (folder / "app").mkdir()
    (folder / "app" / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
    return folder / "app"


@contextmanager
def private_superlink(variables: dict[str, str], *options: str) -> Iterator[int]:
    """Its port. Left to itself, `flwr run` starts a SuperLink that outlives it and that no command stops."""
    port, connections = free_port(), Path(variables["FLWR_HOME"]) / "config.toml"
    connections.parent.mkdir()
    private = {"address": f"127.0.0.1:{port}", "insecure": True}
    connections.write_text(tomli_w.dumps({"superlink": {"default": "private", "private": private}}), encoding="utf-8")
    command = ["flower-superlink", "--insecure", *options, "--host", "127.0.0.1", "--port", str(port)]
    with started(command, variables) as process:
        _await_port(port, process)
        yield port


@contextmanager
def started(command: list[str], variables: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, env=variables, stdout=quiet, stderr=quiet, start_new_session=True)
    try:
        yield process
    finally:
        _stop_with_descendants(process)


def _await_port(port: int, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(0.2)
    raise RunError("Flower's SuperLink did not start. Run flower-superlink --version to see why.")


def _stop_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """Ray's workers leave the SuperLink's process group, so a signal to the group would miss them."""
    family = []
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for stop in (signal.SIGTERM, signal.SIGKILL):
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(stop)
        _, family = psutil.wait_procs(family, timeout=5)
    process.wait()
