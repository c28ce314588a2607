import shutil
import stat
import tomllib

import pytest

from fedsharc.client.policy import DEFAULT_POLICY, Policy, read_policy
from fedsharc.deployment.checks import judge_clock
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.enrolment import Invitation
from fedsharc.deployment.site_folder import SiteFolder
from tests.deployments import Deployment, cli


@pytest.fixture
def deployment(tmp_path, traffic_files):
    """Nothing is started."""
    made = Deployment(tmp_path)
    made.add_site("a", traffic_files[0])
    return made


def test_keys_are_private_and_stay_out_of_the_files_that_travel(deployment):
    keys = list(deployment.home.rglob("*.key"))
    assert [stat.S_IMODE(path.stat().st_mode) for key in keys for path in (key, key.parent)] == [0o600, 0o700] * 2
    assert [file for file in deployment.home.rglob("*.toml") if "PRIVATE" in file.read_text()] == []


def test_the_written_policy_is_the_default(deployment):
    # `Deployment` turns the sample off, so that runs can be compared.
    assert read_policy(deployment.home / "a") == Policy(secret_sample=False)
    assert Policy(**tomllib.loads(DEFAULT_POLICY)) == Policy()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("coordinator init host --folder coordinator", "never overwritten"),
        ("coordinator init https://host --folder new", "should be HOST or HOST:PORT"),
        ("coordinator init host:70000 --folder new", "ADDRESS: Port out of range"),
        ("coordinator init 0.0.0.0 --folder new", "no site can connect"),
        ("coordinator enrol a/request.toml --fingerprint 0000", "does not have that fingerprint"),
        ("coordinator enrol a/site.toml --fingerprint 0000", "a/site.toml: public_key"),
        ("coordinator revoke b", "The sites are: a"),
        ("coordinator train", "is not being served"),
        ("coordinator train --without b", "b is not enrolled"),
        ("coordinator train --set data=rows.csv", "data: is a setting of simulations"),
        ("coordinator status --folder a", "has no coordinator.toml"),
        ("site init b . --invitation a/invitation.toml --fingerprint 0000", "is not from the coordinator"),
        ("site check", "Run `fedsharc site init`"),
    ],
)
def test_a_mistake_gets_its_remedy_and_changes_nothing(deployment, monkeypatch, command, message):
    def files():
        return {
            file: file.read_bytes() for file in deployment.home.rglob("*") if file.is_file() and file.suffix != ".lock"
        }

    monkeypatch.chdir(deployment.home)
    before, result = files(), cli(*command.split())
    assert (result.exit_code, message in result.stderr, files()) == (2, True, before), result.output


def test_a_name_cannot_be_taken_by_a_second_key(deployment, traffic_files):
    invited = deployment.folder / "invitation.toml", deployment.fingerprint.upper().replace("-", " ")
    twin = SiteFolder.create(deployment.home / "twin", "a", *invited, [traffic_files[0]])
    result = cli(
        "coordinator", "enrol", twin.request_file, "--fingerprint", twin.fingerprint, "--folder", deployment.folder
    )
    assert "a is enrolled with another key" in result.stderr


def test_a_second_certificate_in_an_invitation_is_not_trusted(deployment):
    real, other = CoordinatorFolder(deployment.folder), CoordinatorFolder.create(deployment.home / "other", "host")
    both = real.invitation.certificate + other.invitation.certificate
    assert Invitation(address="host", certificate=both).certificate == real.invitation.certificate


def test_renewing_keeps_the_fingerprint_and_the_sites(deployment):
    coordinator = CoordinatorFolder(deployment.folder)
    before = coordinator.invitation
    assert (
        deployment.fingerprint
        in cli("coordinator", "init", "new.example:9", "--renew", "--folder", deployment.folder).stdout
    )
    shutil.copy(coordinator.invitation_file, deployment.home / "a")
    renewed = SiteFolder(deployment.home / "a").invitation
    assert (renewed.address, coordinator.listen, list(coordinator.sites())) == ("new.example:9", "0.0.0.0:9", ["a"])
    assert renewed.authority.serial_number != before.authority.serial_number


def test_check_names_every_local_fault_with_its_fix(deployment, traffic):
    site = deployment.home / "a"
    (site / "site.key").chmod(0o644)
    (site / "policy.toml").write_text('refuse = ["mixture"]')
    traffic.drop(columns=["Rate", "AVG"]).to_csv(site / "rows.csv", index=False)
    SiteFolder(site).config.replace(data=("rows.csv",)).write(site / "site.toml")
    result = cli("site", "check", "--folder", site)
    assert result.exit_code == 2
    for said in ("chmod 600", "not 'mixture'", "but lacks Rate, AVG"):
        assert said in result.stdout


def test_check_says_when_nothing_answers(deployment):
    result = cli("site", "check", "--folder", deployment.home / "a")
    assert (result.exit_code, "Check that `fedsharc coordinator serve` runs" in result.stdout) == (1, True)


@pytest.mark.parametrize(("ahead", "blamed"), [(0, False), (-200, False), (6, True), (-400, True)])
def test_a_refusal_is_put_down_to_the_clock_where_flower_would_refuse_that_clock(ahead, blamed):
    assert judge_clock(ahead, is_refused=True).passed != blamed
