import json
import shutil
import signal
import subprocess
import sys

import pytest

import fedsharc
from fedsharc.client.own_rows import OwnRows
from fedsharc.client.site_files import SiteFiles
from fedsharc.data.marks import MARKS, mark_files
from fedsharc.data.options import DataOptions
from fedsharc.data.parts import TRAIN
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.models.folder import write_bundle
from tests.deployments import cli, wait_until
from tests.sensors import RunningSensor
from tests.traffic import CAMERA, PHONE, PLUG, capture_of, ordinary, port_scan


def link(home, target):
    (home / "next").symlink_to(target)
    (home / "next").replace(home / "model")


def test_a_sensor_outlives_rotation_a_hang_up_a_new_model_and_a_kill(device_run, run, tmp_path):
    write_bundle(device_run.model.bundle, tmp_path / "newer", "20270101-000000-00000000")
    link(tmp_path, device_run.path / "model")
    with RunningSensor(tmp_path / "model", tmp_path) as sensor:
        sensor.feed(ordinary(2), port_scan(100, PHONE, PLUG))
        wait_until(sensor.lines)
        sensor.log.rename(rotated := tmp_path / "eve.json.1")
        sensor.process.send_signal(signal.SIGHUP)
        wait_until(sensor.log.exists)

        link(tmp_path, run.path / "model")
        wait_until(lambda: "takes another kind of rows" in sensor.errors)
        link(tmp_path, tmp_path / "newer")
        wait_until(lambda: sensor.metric("info").labels["model"].startswith("20270101"))
        sensor.feed(port_scan(130, CAMERA, PLUG, ports=900), ordinary(1, 120))
        wait_until(lambda: sensor.metric("packets_total").value == sensor.written and sensor.lines())
        assert sensor.metric("open_incidents").value == 2
        wait_until(lambda: (tmp_path / "eve.json.open").exists() and CAMERA in (tmp_path / "eve.json.open").read_text())
        sensor.process.kill()
        sensor.process.wait()
        opened = sensor.lines()[0]
        sensor.start()
        recovered = [line for line in sensor.lines() if line["fedsharc"].get("interrupted")]
    assert sensor.process.returncode == 0 and not (tmp_path / "eve.json.open").exists()
    assert [line["src_ip"] for line in sensor.lines(rotated)] == [PHONE]
    assert opened["src_ip"] == CAMERA and opened["fedsharc"]["model"].startswith("20270101")
    (ended,) = (line["fedsharc"] for line in recovered if line["src_ip"] == CAMERA)
    assert (ended["state"], ended["incident"]) == ("ended", opened["fedsharc"]["incident"])
    assert ended["packets"] > opened["fedsharc"]["packets"]


@pytest.mark.parametrize("options", [(), ("--false-alarms", "0.2")], ids=["incidents", "rows"])
def test_a_model_of_windows_is_replaced_by_one_with_other_features(run, traffic_files, tmp_path, options):
    small = {"model": "tree", "sites": 1, "selector": "none", "top_k": 0, "strike": ["Rate", "IAT", "Std"]}
    other = fedsharc.simulate(traffic_files[0], out=tmp_path / "other", **small)
    shutil.copytree(run.path / "model", tmp_path / "model")
    with RunningSensor(tmp_path / "model", tmp_path, *options) as sensor:
        sensor.feed(port_scan(0, PHONE, PLUG, ports=1000))
        wait_until(lambda: sensor.metric("packets_total").value == sensor.written)
        shutil.copytree(other.path / "model", tmp_path / "model", dirs_exist_ok=True)
        wait_until(lambda: sensor.metric("info").labels["model"] == other.model.name)
        sensor.feed(port_scan(1000, CAMERA, PLUG, ports=1000))
        wait_until(lambda: sensor.metric("packets_total").value == sensor.written)
    assert sensor.process.returncode == 0, sensor.errors
    assert sensor.lines()[-1]["fedsharc"]["model"] == other.model.name


def test_a_marked_incident_joins_the_sites_training_rows(device_run, traffic_files, tmp_path):
    (capture := tmp_path / "a.pcap").write_bytes(capture_of(ordinary(2), port_scan(100, PHONE, PLUG)))
    log = tmp_path / "eve.json"
    assert cli("detect", device_run.path / "model", capture, "--alerts", log).exit_code == 0
    assert (
        cli("features", capture, "--rows", "devices", "--label", "Benign", "--out", tmp_path / "rows.csv").exit_code
        == 0
    )
    incident = json.loads(log.read_text().splitlines()[0])["fedsharc"]["incident"]
    coordinator = CoordinatorFolder.create(tmp_path / "coordinator", "127.0.0.1")
    site, of_windows = (
        SiteFolder.create(tmp_path / name, name, coordinator.invitation_file, coordinator.fingerprint, [rows]).path
        for name, rows in {"a": tmp_path / "rows.csv", "b": traffic_files[0]}.items()
    )
    assert (
        "a mark cannot join" in cli("site", "mark", incident, "false", "--alerts", log, "--folder", of_windows).stderr
    )

    def marked_rows(*verdict):
        result = cli("site", "mark", incident, *verdict, "--alerts", log, "--folder", site)
        assert result.exit_code == 0, result.output
        marks = [str(site / MARKS / name) for name in mark_files(site)]
        rows = OwnRows.read(SiteFiles(data=str(tmp_path / "rows.csv"), marks=marks), DataOptions())
        own = slice(rows.dataset.tables[0].rows, None)
        assert (rows.parts[own] == TRAIN).all()
        return {rows.class_names[label] for label in rows.classes[own]}

    found = [marked_rows(*verdict) for verdict in (["false"], ["true"], ["true", "--as", "flood"], ["none"])]
    assert found == [{"Benign"}, {"Scan"}, {"Flood"}, set()]
    unknown = cli("site", "mark", "0" * 12, "false", "--alerts", log, "--folder", site)
    assert (unknown.exit_code, "has no incident" in unknown.stderr) == (2, True)


@pytest.mark.parametrize("which", ["device_run", "run"])
def test_incidents_need_only_the_light_sensors_libraries(request, which, tmp_path):
    (capture := tmp_path / "a.pcap").write_bytes(capture_of(ordinary(2), port_scan(100, PHONE, PLUG, ports=1000)))
    absent = "pyarrow pandas scipy torch flwr sklearn shap lightgbm onnx matplotlib cryptography psutil filelock jinja2"
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); from fedsharc.cli.sensor import app; app()"
    )
    arguments = ["detect", str(request.getfixturevalue(which).path / "model"), str(capture)]
    light = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=False)
    assert light.returncode == 0, light.stderr
    assert light.stdout == cli(*arguments).stdout != ""
