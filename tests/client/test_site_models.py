"""Which delivered model goes live at a site, and the operator's say in it."""

import json
import shutil

import numpy as np
import pytest

import fedsharc
from fedsharc.client.real_site import RealSite
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.server.configuration import resolve_settings
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.messages.deployment import Deliver
from fedsharc.shared.run_config import run_config_of
from tests.deployments import cli


class Operator:
    def __init__(self, home, rows):
        coordinator = CoordinatorFolder.create(home / "coordinator", "127.0.0.1")
        folder = SiteFolder.create(home / "site", "a", coordinator.invitation_file, coordinator.fingerprint, [rows])
        self.path, self.site = folder.path, RealSite("a", folder.files, folder.path, folder.key)

    def deliver(self, bundle, day, **settings):
        terms = run_config_of(resolve_settings({"masking": True} | settings), f"202401{day:02}-000000-00000000")
        return self.site.respond(Deliver, Envelope.of(Deliver(bundle=bundle)).replace(terms=terms.model_dump()))

    def outcome(self, *arguments, **settings):
        return self.deliver(*arguments, **settings).header["outcome"]

    def live_day(self):
        return int(fedsharc.load_model(self.path / "model").date[8:10])

    def site_command(self, *arguments):
        return cli("site", *arguments, "--folder", self.path)


@pytest.fixture
def operator(tmp_path, traffic_files):
    return Operator(tmp_path, traffic_files[0])


@pytest.fixture(scope="module")
def good(run):
    return run.model.bundle


@pytest.fixture(scope="module")
def bad(good):
    """It never says benign."""
    return good.replace(model=good.model.shifted(np.array([-30.0] + [0] * 7)))


def test_a_worse_model_waits_until_it_is_promoted_and_can_be_rolled_back(operator, good, bad):
    assert operator.site_command("rollback").exit_code == operator.site_command("promote").exit_code == 2
    assert [operator.outcome(good, 1), operator.outcome(bad, 2), operator.live_day()] == ["live", "scores lower", 1]
    waiting, why, live, _ = operator.site_command("models").stdout.splitlines()
    assert (waiting.split()[0], live.split()[0], "run of 2024-01-02" in waiting) == ("waiting", "live", True)
    assert "Macro-F1 on this site's validation rows, over the classes here" in why

    assert (operator.site_command("promote").exit_code, operator.live_day()) == (0, 2)
    assert (operator.outcome(good, 3), operator.live_day()) == ("live", 3)
    assert [operator.site_command("rollback") and operator.live_day() for _ in range(3)] == [2, 1, 1]
    operator.deliver(good, 3)
    assert operator.live_day() == 1
    assert operator.site_command("promote", "2024").exit_code == 2
    assert (operator.site_command("promote", "20240103").exit_code, operator.live_day()) == (0, 3)


def test_an_older_model_waits(operator, good):
    assert [operator.outcome(good, 2), operator.outcome(good, 1), operator.live_day()] == ["live", "older", 2]


def test_a_model_that_cannot_alert_waits_even_as_the_first(operator, good):
    sure = np.zeros_like(good.profile.benign_scores)
    sure[:, 0] = 500
    for day, bundle in enumerate(
        [
            good.replace(layout=good.layout.replace(benign="")),
            good.replace(profile=good.profile.replace(benign_scores=sure)),
        ]
    ):
        assert operator.outcome(bundle, day + 1) == "cannot alert"
    assert not (operator.path / "model").exists()


def test_models_of_other_classes_are_compared_on_benign_against_attack(operator, good, traffic, tmp_path):
    settings = {"task": "binary", "model": "tree", "sites": 1, "selector": "none", "top_k": 0}
    binary = fedsharc.simulate(traffic, out=tmp_path / "binary", **settings).model.bundle
    alarmist = binary.replace(model=binary.model.shifted(np.array([-30.0, 0])))
    assert [operator.outcome(bundle, day + 1) for day, bundle in enumerate([alarmist, good, alarmist])] == [
        "live",
        "live",
        "scores lower",
    ]
    assert "benign against attack" in operator.site_command("models").stdout


def test_a_site_with_a_cap_replies_the_same_whatever_it_decides(operator, good, bad):
    (operator.path / "policy.toml").write_text("most_epsilon = 10")
    replies = [operator.deliver(bundle, day, epsilon=1) for day, bundle in ((1, good), (2, bad))]
    assert (replies[0].to_bytes(), replies[0].header, operator.live_day()) == (
        replies[1].to_bytes(),
        {"outcome": "untold"},
        1,
    )


def test_a_damaged_live_model_is_replaced_and_not_gone_back_to(operator, good, bad):
    operator.deliver(good, 1)
    (operator.path / "model" / "model.onnx").write_bytes(b"")
    assert operator.outcome(bad, 2) == "live"
    assert (operator.site_command("rollback").exit_code, operator.live_day()) == (2, 2)


@pytest.mark.parametrize("benign_rows", [None, 30], ids=["private", "small"])
def test_a_model_with_few_or_no_benign_scores_alerts_by_default_under_its_name(
    operator, good, traffic_files, benign_rows
):
    scores = None
    if benign_rows:
        scores = np.zeros_like(good.profile.benign_scores)
        scores[0, 10], scores[1, 200] = 100, benign_rows
    operator.deliver(good.replace(profile=good.profile.replace(benign_scores=scores)), 1)
    result = cli("detect", operator.path / "model", traffic_files[1], "--alerts", "-")
    events = list(map(json.loads, result.stdout.splitlines()))
    assert ("Threshold for 3.23% false alarms" if benign_rows else "rate of false alarms is unknown") in result.stderr
    assert "alert" in {event["event_type"] for event in events}
    copied = fedsharc.load_model(shutil.copytree(operator.path / "model", operator.path / "copy"))
    assert {event["fedsharc"]["model"] for event in events} == {(operator.path / "model").resolve().name, copied.name}
