"""A sensor as a real process that follows a folder."""

import json
import subprocess
import sys

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.deployments import free_port, wait_until
from tests.traffic import capture_of


def metrics_at(port):
    """Name -> its samples. Empty if nothing listens."""
    try:
        text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    except httpx.TransportError:
        return {}
    return {family.samples[0].name: family.samples for family in text_string_to_metric_families(text)}


class RunningSensor:
    def __init__(self, model, home, *options):
        self.home, self.port, self.log, self.written, self.files = home, free_port(), home / "eve.json", 0, 0
        (home / "captures").mkdir(parents=True)
        command = ["detect", model, home / "captures", "--follow", "--alerts", self.log, "--metrics", self.port]
        self._command = [sys.executable, "-m", "fedsharc", *map(str, (*command, *options))]
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def start(self):
        with (self.home / "errors").open("a") as errors:
            self.process = subprocess.Popen(self._command, stderr=errors)
        wait_until(lambda: metrics_at(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, self.errors

    def feed(self, *parts):
        self.files, self.written = self.files + 1, self.written + sum(map(len, parts))
        (self.home / "captures" / f"{self.files}.pcap").write_bytes(capture_of(*parts))

    def metric(self, name):
        return metrics_at(self.port)[f"fedsharc_sensor_{name}"][0]

    @property
    def errors(self):
        return (self.home / "errors").read_text()

    def lines(self, file=None):
        file = file or self.log
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []
