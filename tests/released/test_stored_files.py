"""What each release stored must open whole. `record.py` made the archives, from synthetic rows."""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.client.ledger import Ledger
from fedsharc.client.real_site import RealSite
from fedsharc.core.atomic import FolderStore
from fedsharc.core.toml_files import read_toml
from fedsharc.deployment.certificates import certify_authority
from fedsharc.deployment.coordinator_folder import CoordinatorFolder
from fedsharc.deployment.site_folder import SiteFolder
from fedsharc.privacy import keys
from fedsharc.server.configuration import resolve_settings
from fedsharc.server.run_folder import read_summary
from tests.deployments import NAMES, cli
from tests.real_sites import Sites
from tests.server.federation.test_resuming import Interrupt

SOUND = 0.95  # macro-F1; the classes lie four deviations apart


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda file: file.name[:-7])
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def deployed(stored):
    """The coordinator and its sites, with new keys where the archive has placeholders."""
    made = {name: keys.write_new_key(stored / name / "site.key") for name in NAMES}
    authority = keys.write_new_key(stored / "coordinator" / "authority.key")
    certificate = certify_authority(authority)
    for file in stored.rglob("*.toml"):
        text = file.read_text().replace("<CERTIFICATE>", certificate)
        for name, key in made.items():
            text = text.replace(f'{name} = "<FINGERPRINT>', f'{name} = "{keys.fingerprint(key.public_key())}')
            text = re.sub(rf"(?s)({name}\b[^<]*)<PUBLIC KEY>", rf"\1{keys.public_pem(key.public_key())}", text, count=1)
        file.write_text(text.replace("<FINGERPRINT>", keys.fingerprint(authority.public_key())))
    folders = {name: SiteFolder(stored / name) for name in NAMES}
    return Sites.of(stored, {name: RealSite(name, site.files, site.path, site.key) for name, site in folders.items()})


def spent(folder):
    return Ledger(FolderStore(folder), run="").spent(1e-6)


def exact_accuracy(stored, model):
    rows = pd.read_parquet(stored / "rows.parquet")
    return (fedsharc.load_model(model).predict(rows) == rows.label).mean()


@pytest.mark.parametrize("name", ["network", "boosting"])
def test_a_model_gives_the_predictions_that_it_gave_and_raises_alerts(stored, name):
    rows, model = pd.read_parquet(stored / "rows.parquet")[:200], fedsharc.load_model(stored / name / "model")
    np.testing.assert_allclose(model.predict_proba(rows), np.load(stored / f"{name}-probabilities.npy"), atol=1e-5)
    assert model.explain(rows[:2]).values.shape == (2, 4, 3)
    result = cli("detect", stored / name / "model", stored / "rows.parquet", "--alerts", "-")
    assert {"scan", "flood"} <= {json.loads(line)["fedsharc"].get("class") for line in result.stdout.splitlines()}


@pytest.mark.parametrize("name", ["network", "boosting"])
def test_a_summary_and_a_settings_file_keep_every_value(stored, name):
    def holds(now, before):
        if isinstance(before, list):
            return len(now) == len(before) and all(map(holds, now, before))
        return all(holds(now[key], before[key]) for key in before) if isinstance(before, dict) else now == before

    summary = json.loads((stored / name / "summary.json").read_text())
    assert holds(read_summary(stored / name).model_dump(mode="json"), summary)
    written = read_toml(stored / name / "settings.toml")
    settings = resolve_settings({}, stored / name / "settings.toml").model_dump()
    for key in written.keys() - {"data", "layout", "implied"}:
        assert settings[key] == (tuple(written[key]) if isinstance(written[key], list) else written[key]), key
    assert Path(settings["data"][0]).samefile(stored / "rows.parquet")


def test_an_unfinished_run_keeps_its_survey_and_finishes(stored):
    run = fedsharc.simulate(out=stored / "unfinished", resume=True, progress=(seen := Interrupt()))
    assert seen.replayed >= run.summary.attendance["survey"].exchanges
    assert (seen.replayed < 19) == any("asked again" in note for note in seen.notes)
    assert run.scores.macro_f1 > SOUND


def test_an_unfinished_private_run_finishes_within_its_budget(stored):
    out, ledger_totals = stored / "unfinished-private", []

    class Watch(Interrupt):
        def begin(self, stage, exchanges):
            ledger_totals.append(spent(out / "checkpoint" / "site-0"))

    run = fedsharc.simulate(out=out, resume=True, progress=(seen := Watch()))
    assert (seen.replayed < 7) == any("asked again" in note for note in seen.notes)
    assert 0 < ledger_totals[0] < ledger_totals[-1] == pytest.approx(run.summary.privacy.epsilon)
    assert run.summary.privacy.epsilon <= 8
    assert exact_accuracy(stored, out / "model") > 0.9


def test_the_folders_of_a_deployment_keep_their_keys_peers_models_and_ledgers(stored, deployed):
    coordinator, site = CoordinatorFolder(stored / "coordinator"), SiteFolder(stored / "site-1")
    assert coordinator.sites() == {name: SiteFolder(stored / name).key.public_key() for name in NAMES}
    assert (site.invitation, coordinator.listen) == (coordinator.invitation, "127.0.0.1:8443")
    assert spent(site.path) == pytest.approx(4.4263, abs=1e-4)
    assert exact_accuracy(stored, site.path / "model") > 0.9

    summary = deployed.train(resume=True, out="unfinished-deployment")
    assert spent(site.path) == pytest.approx(summary.privacy.epsilon)
    assert summary.privacy.epsilon <= 8
    assert exact_accuracy(stored, stored / "unfinished-deployment" / "model") > 0.9
    listed = cli("site", "models", "--folder", site.path).stdout.splitlines()
    newest, first = (line.split()[1] for line in listed if not line.startswith(" "))
    for arguments, live in ((["promote", newest], newest), (["rollback"], first)):
        assert cli("site", *arguments, "--folder", site.path).exit_code == 0
        assert fedsharc.load_model(site.path / "model").name == live


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("boosting", {"model": "network"}),
        ("boosting", {"epsilon": 3}),
        ("network", {"strategy": "fedavg"}),
    ],
)
def test_what_a_settings_file_only_implied_follows_a_new_choice(stored, name, changes):
    found, fresh = (
        resolve_settings(changes, stored / name / "settings.toml"),
        resolve_settings({"model": name} | changes),
    )
    assert (found.learning_rate, found.pooled_share > 0) == (fresh.learning_rate, fresh.pooled_share > 0)
