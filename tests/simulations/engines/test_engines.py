"""Ray runs in child processes, as it does for a user of the command line."""

import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import psutil
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.supercore import telemetry

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.deployment.flower.process import silence_telemetry
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations.engines.flwr_engine import write_app
from fedsharc.simulations.engines.local_engine import LocalGrid
from fedsharc.simulations.engines.offline import environment, offline_environment
from fedsharc.simulations.engines.ray_engine import site_resources
from tests.deployments import processes_marked
from tests.federations import BOOSTING

needs_ray = pytest.mark.skipif(find_spec("ray") is None, reason="Ray is not installed")


@needs_ray
@pytest.mark.long
@pytest.mark.parametrize("engine", ["ray", "flwr"])
def test_the_other_engines_give_the_local_model_and_leave_nothing_running(run, tmp_path, engine):
    mark = uuid.uuid4().hex
    command = ["simulate", "--config", run.path / "settings.toml", "--engine", engine, "--out", tmp_path / "run"]
    subprocess.run(
        [sys.executable, "-m", "fedsharc", *command], env=os.environ | {"FEDSHARC_TEST_MARK": mark}, check=True
    )
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert {path.name for path in (tmp_path / "run").iterdir()} - {"figures"} == {
        path.name for path in run.path.iterdir()
    }
    assert (summary["scores"]["confusion"], summary["exchanges"]) == (run.scores.confusion, run.summary.exchanges)
    assert psutil.wait_procs(map(psutil.Process, processes_marked(mark)), timeout=10)[1] == []


@needs_ray
@pytest.mark.long
def test_a_sites_memory_follows_it_between_ray_workers(traffic_files, tmp_path):
    settings = BOOSTING | {"sites": 3, "rounds": 4, "top_k": 0, "fixed_features": ["Rate", "AVG"]}
    local = fedsharc.simulate(traffic_files[0], out=tmp_path / "local", **settings)
    command = ["simulate", "--config", local.path / "settings.toml", "--engine", "ray", "--out", tmp_path / "ray"]
    subprocess.run([sys.executable, "-m", "fedsharc", *command], check=True)
    assert fedsharc.load_model(tmp_path / "ray" / "model").bundle.fingerprint() == local.model.bundle.fingerprint()


def test_the_flower_app_folder_holds_nothing_but_its_description(tmp_path):
    app = write_app(tmp_path, resolve_settings({}), tmp_path / "run")
    assert [file.name for file in app.iterdir()] == ["pyproject.toml"]


def test_sites_share_a_clusters_gpus():
    assert site_resources(resolve_settings({}), {"CPU": 8, "GPU": 1}) == {"num_cpus": 1, "num_gpus": 0.25}
    assert site_resources(resolve_settings({"device": "cpu"}), {"CPU": 8, "GPU": 1})["num_gpus"] == 0
    with pytest.raises(InputError, match="Ray finds no GPU"):
        site_resources(resolve_settings({"device": "cuda"}), {"CPU": 8})


@needs_ray
def test_ray_reads_the_offline_switches(tmp_path):
    script = (
        "from ray._common.usage.usage_lib import usage_stats_enabled; from ray._private import ray_constants;"
        "print(usage_stats_enabled(), ray_constants.ENABLE_RAY_CLUSTER)"
    )
    before = dict(os.environ)
    with environment(offline_environment(tmp_path)):
        assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]
    assert dict(os.environ) == before


def test_flowers_non_public_names_still_do_what_the_local_grid_needs():
    app = ClientApp()

    @app.query("node")
    def name_node(message, context):
        return Message(RecordDict({"node": ConfigRecord({"id": context.node_id})}), reply_to=message)

    with ThreadPoolExecutor(1) as pool:
        grid = LocalGrid(app, 3, pool)
        questions = [Message(RecordDict(), node, "query.node") for node in grid.get_node_ids()]
        replies = grid.send_and_receive(questions)
    assert [reply.content["node"]["id"] for reply in replies] == grid.get_node_ids()
    assert [reply.metadata.reply_to_message_id for reply in replies] == ["0", "1", "2"]
    assert isinstance(telemetry.FLWR_TELEMETRY_ENABLED, str)
    silence_telemetry()
    assert telemetry.event(telemetry.EventType.PING).result() == "disabled"
