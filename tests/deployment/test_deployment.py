"""One deployment of three sites, with real processes and TLS."""

import json
import ssl

import httpx
import psutil
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.cli.build import build_fab_from_files
from flwr.proto.control_pb2 import ListRunsRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.message_pb2 import Message as SentMessage
from flwr.proto.message_pb2 import Metadata
from flwr.proto.node_pb2 import Node
from flwr.supercore.control import ControlHttpClient

import fedsharc
from fedsharc.deployment import check_ins
from fedsharc.deployment.control import Control
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.flower.fleet import fleet_client
from fedsharc.deployment.flower.grid import LastingGrid, empty_bundle
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.privacy import keys
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.envelope import PIECE_BYTES, Envelope
from fedsharc.shared.run_config import new_run_id, run_config_of
from tests.deployments import NAMES, Deployment, cli, free_port, processes_marked, wait_until
from tests.federations import QUICK
from tests.sensors import metrics_at


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, traffic_files):
    with Deployment(tmp_path_factory.mktemp("deployment")) as running:
        running.options = {key: ["--metrics", str(free_port())] for key in ("serve", "site-3")}
        running.start_all([traffic_files[0], "--test", traffic_files[1]])
        wait_until(lambda: running.online() == set(NAMES))
        yield running
    assert [process.returncode for process in running.processes.values() if "train" not in process.args][:4] == [0] * 4
    assert processes_marked(running.mark) == []


def test_three_sites_give_the_local_engines_model_though_one_is_killed(deployment, traffic_files, tmp_path):
    local = fedsharc.simulate(
        traffic_files[0],
        test=traffic_files[1],
        out=tmp_path / "local",
        **QUICK | {"sites": 3, "masking": True, "top_k": 0},
    )
    process = deployment.train("--config", local.path / "settings.toml", "--hold", "--out", tmp_path / "run")
    wait_until(lambda: deployment.status().stage == "train")
    deployment.kill("site-2")
    deployment.run_site("site-2")
    assert process.wait() == 0, deployment.log("train")
    assert not any((deployment.home / name / "model").exists() for name in NAMES)
    assert cli("coordinator", "deliver", tmp_path / "run", "--folder", deployment.folder).exit_code == 0
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["scores"]["confusion"] == local.scores.confusion
    for holder in (tmp_path / "run", *(deployment.home / name for name in NAMES)):
        assert (
            fedsharc.load_model(holder / "model").bundle.model.fingerprint() == local.model.bundle.model.fingerprint()
        )
    assert summary["attendance"]["select"] == {"exchanges": 1, "answered": dict.fromkeys(NAMES, 1)}
    assert summary["privacy"]["masked"]
    assert "At this pace the run needs about" in deployment.log("train")
    shown = cli("coordinator", "status", "--folder", deployment.folder).stdout
    assert (shown.count("online"), "run is finished" in shown) == (3, True)
    assert "is in the stage 'train'" in deployment.log("site-1") and "in the stage 'train'" in deployment.log("serve")

    def told():
        return json.loads(cli("coordinator", "status", "--json", "--folder", deployment.folder).stdout)["sites"]

    (policy := deployment.home / "site-1" / "policy.toml").write_text(
        policy.read_text().replace("model = true", "model = false")
    )
    name = fedsharc.load_model(tmp_path / "run" / "model").name
    wait_until(lambda: [site["live_model"] for site in told()] == [None, name, name])
    assert {site["version"] for site in told()} == {fedsharc.__version__}


def test_the_coordinator_and_a_site_serve_metrics_on_loopback(deployment):
    def found(key, name):
        return metrics_at(deployment.options[key][1]).get(f"fedsharc_{name}", [])

    wait_until(lambda: [each.value for each in found("serve", "coordinator_site_online")] == [1, 1, 1])
    wait_until(lambda: [each.value for each in found("site-3", "site_in_touch")] == [1])
    (child,) = psutil.Process(deployment.processes["site-3"].pid).children()
    assert {link.laddr.ip for link in child.net_connections() if link.status == psutil.CONN_LISTEN} <= {"127.0.0.1"}


def test_a_newcomer_is_warned_of_and_accepted_by_its_fingerprint_alone(deployment, traffic_files):
    def at_site(*command):
        return cli("site", *command, "--folder", deployment.home / "site-2")

    own = {name: SiteFolder(deployment.home / name).fingerprint for name in NAMES}
    assert at_site("peers", "--accept", own["site-1"], "--accept", own["site-3"]).exit_code == 0
    deployment.add_site("newcomer", traffic_files[0])
    fingerprint, checked = SiteFolder(deployment.home / "newcomer").fingerprint, at_site("check")
    assert (checked.exit_code, "Not accepted here: newcomer" in checked.stdout) == (0, True)
    assert f"waiting  {fingerprint}  newcomer" in at_site("peers").stdout
    assert at_site("peers", "--accept", own["site-2"]).exit_code == 2
    assert f"accepted {fingerprint}" in at_site("peers", "--accept", fingerprint.upper()).stdout
    assert "warning" not in at_site("check").stdout
    late = cli("coordinator", "deliver", deployment.home, "--to", "newcomer", "--folder", deployment.folder)
    assert (late.exit_code, "no finished run" in late.stderr) == (2, True)
    assert cli("coordinator", "revoke", "newcomer", "--folder", deployment.folder).exit_code == 0


def test_only_an_enrolled_key_learns_the_peers(deployment):
    site, stranger = SiteFolder(deployment.home / "site-1"), keys.new_key()
    assert set(site.check_in().peers) == {"site-2", "site-3"}

    class Impostor:
        public_key, sign = site.key.public_key, stranger.sign

    for key in (stranger, Impostor):
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            check_ins.check_in(site.invitation, key, "", 0)


def test_a_site_that_is_ready_passes_every_check(deployment):
    result = cli("site", "check", "--folder", deployment.home / "site-1")
    subjects = {line.split()[1] for line in result.stdout.splitlines() if line.startswith("ok")}
    assert result.exit_code == 0
    assert {"data", "layout", "version", "device", "clock", "certificate", "connection"} <= subjects


def test_a_site_opens_no_port(deployment):
    parent = psutil.Process(deployment.processes["site-1"].pid)
    states = [link.status for process in (parent, *parent.children()) for link in process.net_connections()]
    assert psutil.CONN_ESTABLISHED in states and psutil.CONN_LISTEN not in states


def test_a_run_cannot_be_submitted_through_the_sites_port_or_without_the_secret(deployment):
    trust = ssl.create_default_context(cadata=CoordinatorFolder(deployment.folder).invitation.certificate)
    request, control = StartRunRequest(fab=Fab(content=empty_bundle())), Control.find(deployment.folder)
    for address in (
        f"https://{deployment.address}",
        f"https://{deployment.address}/v1/fleet/%2e%2e/%2e%2e",
        f"http://{control.address}",
    ):
        with ControlHttpClient(address, verify=trust) as client, pytest.raises(httpx.HTTPStatusError, match="403"):
            client.StartRun(request)
    with ControlHttpClient(f"http://{control.address}") as client:
        client._client = control.client()
        assert all(run.status.status == "finished" for run in client.ListRuns(ListRunsRequest()).run_dict.values())
    oversized = httpx.post(
        f"https://{deployment.address}/v1/fleet/push-object", content=bytes(PIECE_BYTES + 2**16 + 1), verify=trust
    )
    assert oversized.status_code == 413


def test_a_site_cannot_send_in_the_coordinators_name(deployment):
    site, nodes = SiteFolder(deployment.home / "site-1"), CoordinatorFolder(deployment.folder).nodes()
    forged = SentMessage(metadata=Metadata(src_node_id=1, dst_node_id=nodes["site-2"]))
    with fleet_client(site.invitation, site.key) as client, pytest.raises(httpx.HTTPStatusError) as refusal:
        client.PushMessages(PushMessagesRequest(node=Node(node_id=nodes["site-1"]), messages_list=[forged]))
    assert (refusal.value.response.status_code, refusal.value.response.content) == (403, b"")


def test_a_foreign_bundle_is_not_executed(deployment, tmp_path):
    project = (
        '[project]\nname = "foreign"\nversion = "1.0.0"\n[tool.flwr.app]\npublisher = "someone"\n'
        'components = {serverapp = "foreign:app", clientapp = "foreign:app"}\n'
    )
    code = f"open({str(tmp_path / 'executed')!r}, 'w').close()\n"
    grid = LastingGrid(
        deployment.folder, build_fab_from_files({"pyproject.toml": project.encode(), "foreign.py": code.encode()})[0]
    )
    try:
        node = CoordinatorFolder(deployment.folder).nodes()["site-1"]
        assert node in grid.get_node_ids()
        pieces = Envelope(
            terms=run_config_of(resolve_settings({"masking": True}), new_run_id()).model_dump()
        ).to_pieces()
        question = Message(RecordDict({"0": ConfigRecord(pieces)}), node, "query.greeting")
        (reply,) = grid.send_and_receive([question], timeout=60)
    finally:
        grid.close()
    assert Envelope.from_pieces(reply.content["0"]).header["site"] == "site-1"
    assert not (tmp_path / "executed").exists()


def test_an_unenrolled_site_is_refused(deployment, traffic_files):
    deployment.add_site("stranger", traffic_files[0], enrol=False)
    assert deployment.run_site("stranger").wait() == 1
    assert "has not enrolled this site's key" in deployment.log("stranger")
    assert deployment.online() == set(NAMES)


def test_a_site_refuses_another_coordinator_at_its_coordinators_address(deployment, traffic_files, tmp_path):
    other = CoordinatorFolder.create(tmp_path / "other", deployment.address)
    SiteFolder.create(tmp_path / "site", "a", other.invitation_file, other.fingerprint, [traffic_files[0]])
    result = cli("site", "check", "--folder", tmp_path / "site")
    assert (result.exit_code, "is not the coordinator of this site's invitation" in result.stdout) == (1, True)


def test_a_revoked_site_is_refused_at_once(deployment, traffic_files):
    deployment.add_site("leaver", traffic_files[0])
    assert cli("site", "check", "--folder", deployment.home / "leaver").exit_code == 0
    assert cli("coordinator", "revoke", "leaver", "--folder", deployment.folder).exit_code == 0
    result = cli("site", "check", "--folder", deployment.home / "leaver")
    assert (result.exit_code, "FAILED  enrolment" in result.stdout) == (1, True)
