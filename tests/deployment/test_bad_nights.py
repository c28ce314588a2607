"""Real processes are killed and cut off. These take minutes each, so only `make test-long` runs them."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

import psutil
import pytest

import fedsharc
from fedsharc.server.run_folder import read_summary
from tests.deployments import NAMES, Deployment, cli, processes_marked, wait_until
from tests.federations import QUICK

pytestmark = pytest.mark.long

STAGES = ("survey", "mixtures", "select", "train", "explain", "retrain on 8", "explain 8", "evaluate", "report")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, traffic_files):
    return fedsharc.simulate(
        traffic_files[0], out=tmp_path_factory.mktemp("unbroken"), **QUICK | {"sites": 3, "masking": True}
    )


@pytest.fixture
def deployment(tmp_path, traffic_files):
    with Deployment(tmp_path) as running:
        running.start_all(traffic_files[:1])
        wait_until(lambda: running.online() == set(NAMES))
        yield running
    assert processes_marked(running.mark) == []


def model_in(holder):
    return fedsharc.load_model(holder / "model").bundle.model.fingerprint()


@pytest.mark.parametrize("victim", ["site-2", "train", "serve"])
def test_a_kill_in_each_stage_ends_in_the_unbroken_runs_model(deployment, unbroken, victim):
    out = deployment.home / "run"
    restart = {
        "site-2": lambda: deployment.run_site("site-2"),
        "train": lambda: deployment.train("--resume", "--out", out),
        "serve": deployment.serve,
    }[victim]
    deployment.train("--config", unbroken.path / "settings.toml", "--out", out)
    for stage in STAGES:
        wait_until(lambda stage=stage: deployment.status().stage == stage)
        time.sleep(0.1)  # into the exchange
        deployment.kill(victim)
        restart()
    assert deployment.processes["train"].wait() == 0, deployment.log("train")
    assert {model_in(holder) for holder in (out, *(deployment.home / name for name in NAMES))} == {
        model_in(unbroken.path)
    }


def test_children_are_restarted_and_end_with_a_killed_parent(deployment):
    for key in ("serve", "site-1"):
        parent = psutil.Process(deployment.processes[key].pid)
        (child,) = parent.children()
        child.kill()
        wait_until(lambda parent=parent, child=child: parent.children() not in ([], [child]))
    wait_until(lambda: deployment.online() == set(NAMES))
    for process in deployment.processes.values():
        process.kill()
    wait_until(lambda: not processes_marked(deployment.mark), seconds=20)


def test_a_site_revoked_in_mid_run_ends_and_the_run_goes_on_without_it(deployment, unbroken):
    out = deployment.home / "run"
    for name in NAMES:
        (deployment.home / name / "policy.toml").write_text("accept_unmasked = true")
    process = deployment.train(
        "--config", unbroken.path / "settings.toml", "--rounds", "12", "--no-masking", "--out", out
    )
    wait_until(lambda: deployment.status().stage == "train")
    cli("coordinator", "revoke", "site-3", "--folder", deployment.folder)
    assert (process.wait(), deployment.processes["site-3"].wait()) == (0, 1)
    assert list(read_summary(out).attendance["evaluate"].answered) == ["site-1", "site-2"]
    assert not (deployment.home / "site-3" / "model").exists()


def test_an_answer_past_the_policys_limit_is_given_up_and_named(deployment, unbroken):
    out, policy = deployment.home / "run", deployment.home / "site-1" / "policy.toml"
    policy.write_text("secret_sample = false\nmost_seconds = 0.15")
    assert deployment.train("--config", unbroken.path / "settings.toml", "--out", out).wait() == 1
    assert "site-1: the answer goes past `most_seconds` in its policy" in deployment.log("train")
    policy.write_text("secret_sample = false")
    assert deployment.train("--resume", "--out", out).wait() == 0
    assert model_in(out) == model_in(unbroken.path)


def test_the_rehearsal_gives_the_local_model_and_leaves_nothing_running(unbroken, tmp_path):
    mark, options = uuid.uuid4().hex, ["--config", unbroken.path / "settings.toml", "--engine", "deployment"]
    command = [sys.executable, "-m", "fedsharc", "simulate", *options, "--out", tmp_path]
    subprocess.run(command, env=os.environ | {"FEDSHARC_TEST_MARK": mark}, check=True)
    assert (model_in(tmp_path), processes_marked(mark)) == (model_in(unbroken.path), [])


@contextmanager
def two_hosts():
    """Two new network namespaces, joined by one cable and to nothing else."""
    near, far = (f"fedsharc-{uuid.uuid4().hex[:8]}" for _ in range(2))

    def ip(command, check=True):
        return subprocess.run(["ip", *command.split()], check=check).returncode

    if not shutil.which("ip") or ip(f"netns add {near}", check=False):
        pytest.skip("making network namespaces takes root and iproute2")
    try:
        ip(f"netns add {far}")
        ip(f"link add cable netns {near} type veth peer name cable netns {far}")
        for number, host in enumerate((near, far), 1):
            for command in (f"addr add 192.0.2.{number}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {host} {command}")
        yield near, far, lambda state: ip(f"-n {near} link set cable {state}")
    finally:
        for host in (near, far):
            ip(f"netns delete {host}", check=False)


def test_a_site_that_is_cut_off_for_a_minute_rejoins(tmp_path, traffic_files, unbroken):
    with two_hosts() as (near, far, set_cable):
        prefixes = {
            key: ["ip", "netns", "exec", far if key == "site-3" else near] for key in ("serve", "train", *NAMES)
        }
        with Deployment(tmp_path, "192.0.2.1", prefixes) as deployment:
            deployment.start_all(traffic_files[:1])
            wait_until(lambda: "Listening" in deployment.log("serve"))
            options = ["--config", unbroken.path / "settings.toml", "--set", "round_grace=5"]
            process = deployment.train(*options, "--out", tmp_path / "run")
            wait_until(lambda: deployment.status().stage == "train")
            set_cable("down")
            time.sleep(65)
            assert deployment.status().waiting_for.startswith("site-3")
            set_cable("up")
            assert process.wait() == 0
    # Three sites are the smallest masked cohort, so the run has waited.
    assert model_in(tmp_path / "site-3") == model_in(tmp_path / "run") == model_in(unbroken.path)
