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
from fedsharc.deployment.control import Control
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.flower.fleet import fleet_client
from fedsharc.deployment.flower.grid import LastingGrid, empty_bundle
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.envelope import PIECE_BYTES, Envelope
from fedsharc.shared.run_config import new_run_id, run_config_of
from tests.deployments import NAMES, Deployment, cli, processes_marked, wait_until
from tests.federations import QUICK


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, traffic_files):
    with Deployment(tmp_path_factory.mktemp("deployment")) as running:
        running.start_all([traffic_files[0], "--test", traffic_files[1]])
        wait_until(lambda: running.online() == set(NAMES))
        yield running
    assert [process.returncode for process in running.processes.values() if "train" not in process.args][:4] == [0] * 4
    assert processes_marked(running.mark) == []


def test_three_sites_give_the_local_engines_model_and_each_ends_with_it(deployment, traffic_files, tmp_path):
    local = fedsharc.simulate(
        traffic_files[0],
        test=traffic_files[1],
        out=tmp_path / "local",
        **QUICK | {"sites": 3, "masking": True, "top_k": 0},
    )
    process = deployment.train("--config", local.path / "settings.toml", "--out", tmp_path / "run")
    assert process.wait() == 0, deployment.log("train")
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
