"""The switches that keep Flower and Ray from contacting anything outside the machine."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from fedsharc.core.errors import InputError


def require_ray() -> None:
    """Checked without importing it, since Ray reads the switches on import."""
    if find_spec("ray") is None:
        raise InputError('Ray is not installed. Run pip install ".[ray]" in fedsharc\'s folder.')


def offline_environment(home: Path, single_machine: bool = True) -> dict[str, str]:
    """Variables for every process that Flower or Ray starts. `home` is an empty private folder."""
    # Ray asks three clouds' metadata addresses unless this file exists; no variable stops that.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    return {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # else Ray warns of a coming change at every start
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        # Despite its name, 0 also keeps Ray on Linux from finding its address through a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if single_machine else "1",
    }


def free_port() -> int:
    """On loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the variables in this process, and put the whole environment back afterwards."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
