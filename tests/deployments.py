"""Deployments of real processes on loopback, driven through the command line as their users would."""

import os
import re
import socket
import subprocess
import sys
import time
import uuid

import psutil
from typer.testing import CliRunner

from fedsharc.cli.main import app
from fedsharc.deployment.flower.grid import last_heard
from fedsharc.deployment.status import RunStatus

NAMES = ("site-1", "site-2", "site-3")
_PATIENCE_SECONDS = 300


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def fingerprint_in(result):
    assert result.exit_code == 0, result.output
    return re.search(r"Fingerprint: (\S+)", result.stdout)[1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=_PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def processes_marked(mark):
    return [
        process.pid
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("FEDSHARC_TEST_MARK") == mark
    ]


class Deployment:
    """`prefixes` holds, for some of the commands, another command to run them under."""

    def __init__(self, home, host="127.0.0.1", prefixes=None):
        self.home, self.mark, self.processes, self.prefixes = home, uuid.uuid4().hex, {}, prefixes or {}
        self.options = {}  # further ones, for some of the commands
        self.folder, self.address = home / "coordinator", f"{host}:{free_port()}"
        self.fingerprint = fingerprint_in(cli("coordinator", "init", self.address, "--folder", self.folder))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            process.wait()

    def add_site(self, name, *rows, enrol=True):
        invited = ["--invitation", self.folder / "invitation.toml", "--fingerprint", self.fingerprint]
        own = fingerprint_in(cli("site", "init", name, *rows, *invited, "--folder", self.home / name))
        policy = self.home / name / "policy.toml"
        # So that a run can be compared with a simulation.
        policy.write_text(policy.read_text().replace("secret_sample = true", "secret_sample = false"))
        if enrol:
            request = self.home / name / "request.toml"
            assert cli("coordinator", "enrol", request, "--fingerprint", own, "--folder", self.folder).exit_code == 0

    def start_all(self, rows):
        """Three sites, on their shares of `rows`."""
        assert cli("split", *rows, "--sites", 3, "--out", self.home / "rows").exit_code == 0
        self.serve()
        for name in NAMES:
            train, test = (self.home / "rows" / part / f"{name}.parquet" for part in ("train", "test"))
            self.add_site(name, train, "--test", test)
            self.run_site(name)
        return self

    def serve(self):
        return self._start("serve", "coordinator", "serve", "--folder", self.folder, *self.options.get("serve", ()))

    def run_site(self, name):
        return self._start(name, "site", "run", "--folder", self.home / name, *self.options.get(name, ()))

    def train(self, *options):
        return self._start("train", "coordinator", "train", "--folder", self.folder, *options)

    def kill(self, key):
        """The command and its child, with no chance to tidy up."""
        parent = psutil.Process(self.processes[key].pid)
        for process in (parent, *parent.children()):
            process.kill()
        self.processes[key].wait()

    def log(self, key):
        return (self.home / f"{key}.log").read_text()

    def online(self):
        return {name for name, last in (last_heard(self.folder) or {}).items() if last is None}

    def is_served(self):
        return last_heard(self.folder) is not None

    def status(self):
        return RunStatus.read(self.folder) or RunStatus(out=self.home, most_exchanges=0)

    def _start(self, key, *arguments):
        command = [*self.prefixes.get(key, ()), sys.executable, "-m", "fedsharc", *arguments]
        with (self.home / f"{key}.log").open("a") as log:
            variables = os.environ | {"FEDSHARC_TEST_MARK": self.mark}
            self.processes[key] = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        return self.processes[key]
