"""Runs a command beside a Ray cluster whose nodes are network namespaces, each pinned to a CPU. It needs root.

Start it under `unshare --net`: that namespace is the head's, and none of them has a route to the outside.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from fedsharc.simulations.engines.offline import offline_environment

HEAD, _WORKER, PORT = "10.77.0.1", "10.77.0.2", 6379


def main(nodes: int, command: list[str]) -> int:
    if [name for name in psutil.net_if_addrs() if name != "lo"]:
        sys.exit("This namespace has a network. Start under `unshare --net`.")
    with TemporaryDirectory() as home, ExitStack() as stack:
        os.environ |= offline_environment(Path(home), single_machine=False)

        def start(*arguments: object) -> psutil.Popen:
            process = psutil.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL)
            stack.callback(_stop, process)
            return process

        other = start("unshare", "--net", "sleep", "infinity")
        while Path(f"/proc/{other.pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
            time.sleep(0.05)
        inside = ["nsenter", f"--target={other.pid}", "--net"]
        subprocess.run(
            ["ip", "link", "add", "head", "type", "veth", "peer", "worker", "netns", str(other.pid)], check=True
        )
        for prefix, link, address in (([], "head", HEAD), (inside, "worker", _WORKER)):
            steps = f"link set lo up\naddress add {address}/24 dev {link}\nlink set {link} up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=steps, text=True, check=True)
        cpus = psutil.Process().cpu_affinity()
        ray = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1", "--disable-usage-stats"]
        start(
            "taskset",
            "-c",
            cpus[0],
            *ray,
            "--head",
            f"--node-ip-address={HEAD}",
            f"--port={PORT}",
            "--include-dashboard=false",
        )
        if nodes == 2:
            start(*inside, "taskset", "-c", cpus[-1], *ray, f"--address={HEAD}:{PORT}", f"--node-ip-address={_WORKER}")
        _wait_for(nodes)
        return subprocess.run(command, check=False).returncode


def _wait_for(nodes: int) -> None:
    script = f"import ray, time\nray.init('{HEAD}:{PORT}')\nwhile len(ray.nodes()) < {nodes}: time.sleep(0.2)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, capture_output=True)


def _stop(process: psutil.Popen) -> None:
    family = [process, *process.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
