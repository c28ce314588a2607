"""No row with a label may vanish from a score."""

import pandas as pd
import pytest

import fedsharc
from fedsharc.client.own_rows import OwnRows
from fedsharc.client.site_files import SiteFiles
from fedsharc.core.errors import InputError
from fedsharc.data.labels import may_be_benign
from fedsharc.data.layouts.layout import load_layout
from fedsharc.data.options import DataOptions
from tests.real_sites import Sites
from tests.tables import detect

TREE = {"model": "tree", "sites": 1, "selector": "none", "top_k": 0}


@pytest.fixture
def disguised(traffic, tmp_path):
    """400 benign rows, of which 300 carry the label of an attack that the layout lacks."""
    rows = traffic[traffic.Label == "BenignTraffic"][:400].assign(Label=["Teardrop"] * 300 + ["Benign"] * 100)
    rows.to_csv(tmp_path / "test.csv", index=False)
    return tmp_path / "test.csv"


@pytest.mark.parametrize(("task", "name"), [("binary", "Attack"), ("category", "Teardrop")])
def test_they_count_as_missed_in_a_run_and_in_detect(traffic_files, disguised, tmp_path, task, name):
    run = fedsharc.simulate(traffic_files[0], test=disguised, task=task, out=tmp_path / "run", **TREE)
    assert (run.scores.rows, run.scores.per_class[name].rows, run.scores.accuracy < 0.45) == (400, 300, True)
    unaware = fedsharc.simulate(traffic_files[0], test=traffic_files[1], task=task, out=tmp_path / "other", **TREE)
    assert detect(unaware.model, disguised, None).scores.confusion == run.scores.confusion


def test_their_training_rows_are_kept(traffic, tmp_path):
    run = fedsharc.simulate(traffic.replace("SqlInjection", "Teardrop"), out=tmp_path, **TREE)
    assert run.summary.data.rows["train"]["Teardrop"] > 20 and "Teardrop" in run.model.classes_


@pytest.mark.parametrize("label", ["Bengin", "benin", "BENIGN2", "Normal traffic", "nromal", "0", "none"])
def test_what_may_be_benign_is_not_taken_for_an_attack(traffic, tmp_path, label):
    rows = pd.concat([traffic[:3].assign(Label=label), traffic])
    with pytest.raises(InputError, match=f"'{label}' may be a misspelling of Benign"):
        fedsharc.simulate(rows, task="binary", out=tmp_path, **TREE)


@pytest.mark.parametrize("label", ["abnormal", "Not benign", "Malign", "Portmap", "Worms", "Botnet", "1"])
def test_other_words_are(label):
    assert not may_be_benign(label, load_layout("cicids2017"))


def test_a_real_site_counts_them_as_attacks_or_refuses_and_names_them_to_nobody(traffic_files, disguised):
    files = SiteFiles(data=str(traffic_files[0]), test=str(disguised))
    rows = OwnRows.read(files, DataOptions(task="binary"))
    assert (rows.classes[-400:].sum(), rows.dataset.given_layout) == (300, load_layout("ciciot2023-39"))
    with pytest.raises(InputError, match="'Teardrop' is not ciciot2023-39's"):
        OwnRows.read(files, DataOptions())


def test_a_class_that_the_noise_hides_counts_as_zero(traffic, tmp_path):
    rows = pd.concat([traffic[traffic.Label == "SqlInjection"][:12], traffic[traffic.Label.str.contains("Benign|DoS")]])
    rows.to_parquet(file := tmp_path / "rows.parquet")
    private = {
        "epsilon": 8,
        "rounds": 4,
        "fixed_features": ["Rate", "AVG"],
        "top_k": 0,
        "sites": 3,
        "model": "boosting",
    }
    simulated = fedsharc.simulate(file, out=tmp_path / "simulated", **private).summary
    assert (set(simulated.scores.per_class), simulated.scores.per_class["Web"].f1) == (
        {"Benign", "DDoS", "DoS", "Web"},
        0,
    )
    assert simulated.scores.macro_f1 == pytest.approx(sum(own.f1 for own in simulated.scores.per_class.values()) / 4)
    # Real sites' coordinator cannot tell a hidden class from an absent one.
    real = Sites(file, tmp_path).train(**private)
    assert len(real.scores.per_class) == 8
    assert any(notice.startswith("The noise hides these classes, if any site") for notice in real.notices)


@pytest.mark.parametrize(
    ("label", "is_doubtful"), [("Anomaly", False), ("no_attack", True), ("Non-Malicious", True), ("clean", True)]
)
def test_words_for_no_attack_are_doubted_and_words_for_one_are_not(label, is_doubtful):
    assert may_be_benign(label, load_layout("ciciot2023-39")) == is_doubtful
