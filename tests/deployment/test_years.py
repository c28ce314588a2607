"""The second month of a federation of real processes, on synthetic traffic."""

import json
import signal

import pytest

from fedsharc.client.site_models import SiteModels
from fedsharc.data.layouts.layout import load_layout
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.server.run_folder import read_summary
from fedsharc.simulations.synthetic import synthetic_traffic
from tests.deployments import NAMES, Deployment, cli, processes_marked, wait_until
from tests.sensors import RunningSensor
from tests.traffic import CAMERA, PHONE, PLUG, port_scan

pytestmark = pytest.mark.long


def test_a_site_joins_with_a_new_attack_all_update_and_one_rolls_back_under_a_running_sensor(traffic, tmp_path):
    def classes(rows):
        return rows["Label"].map(load_layout("ciciot2023-39").class_of_label("category"))

    def at(name, *command):
        return cli("site", *command, "--folder", tmp_path / name)

    def told():
        sites = json.loads(cli("coordinator", "status", "--json", "--folder", running.folder).stdout)["sites"]
        return {site["name"]: site["live_model"] for site in sites}

    traffic[classes(traffic) != "Spoofing"].to_parquet(tmp_path / "old.parquet")
    later = synthetic_traffic(scale=0.25, seed=2)
    later[classes(later).isin(["Benign", "Spoofing"])].to_parquet(tmp_path / "new.parquet")
    quick, first, second = (
        ["--set", "warm_start_steps=200", "--set", "figure_files=false"],
        tmp_path / "1",
        tmp_path / "2",
    )
    with Deployment(tmp_path) as running:
        running.start_all([tmp_path / "old.parquet"])
        assert running.train(*quick, "--rounds", "6", "--top-k", "0", "--out", first).wait() == 0, running.log("train")
        old = SiteModels(tmp_path / "site-1").live
        with RunningSensor(tmp_path / "site-1" / "model", tmp_path / "sensor") as sensor:
            sensor.feed(port_scan(0, PHONE, PLUG, ports=1000))
            wait_until(sensor.lines)

            running.add_site("site-4", tmp_path / "new.parquet")
            running.run_site("site-4")
            wait_until(lambda: "site-4" in running.online())
            assert cli("coordinator", "deliver", first, "--to", "site-4", "--folder", running.folder).exit_code == 0
            assert SiteModels(tmp_path / "site-4").live == old
            for name in NAMES:
                assert "Not accepted here: site-4" in at(name, "check").stdout
                assert at(name, "peers", "--accept", SiteFolder(tmp_path / "site-4").fingerprint).exit_code == 0

            update = running.train(*quick, "--from", first, "--hold", "--out", second)
            sensor.log.rename(rotated := sensor.home / "eve.json.1")
            sensor.process.send_signal(signal.SIGHUP)
            assert update.wait() == 0, running.log("train")
            assert read_summary(second).scores.per_class["Spoofing"].f1 > 0.7
            assert set(told().values()) == {old}
            assert cli("coordinator", "deliver", second, "--folder", running.folder).exit_code == 0
            new = SiteModels(tmp_path / "site-4").live
            assert new != old
            for name in NAMES:  # a few dozen validation rows may speak against it
                assert SiteModels(tmp_path / name).live == new or at(name, "promote").exit_code == 0
            wait_until(lambda: set(told().values()) == {new} and sensor.metric("info").labels["model"] == new)
            sensor.feed(port_scan(1000, CAMERA, PLUG, ports=1000))
            wait_until(lambda: CAMERA in [line["src_ip"] for line in sensor.lines()])

            assert at("site-1", "rollback").exit_code == 0
            wait_until(lambda: told() == dict.fromkeys((*NAMES, "site-4"), new) | {"site-1": old})
            wait_until(lambda: sensor.metric("info").labels["model"] == old)
            assert sensor.metric("packets_total").value == sensor.written
        assert sensor.process.returncode == 0
        assert {(line["src_ip"], line["fedsharc"]["model"]) for line in sensor.lines(rotated) + sensor.lines()} == {
            (PHONE, old),
            (CAMERA, new),
        }
    assert processes_marked(running.mark) == []
