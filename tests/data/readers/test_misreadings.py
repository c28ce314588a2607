"""Inputs that could be read without complaint, and wrongly."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import load_layout
from tests.federations import BOOSTING
from tests.tables import contents, detect, inspected, read, sensor_export


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="rows.csv", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(tmp_path / name, **{"index": False} | options)
        return tmp_path / name

    return save


def test_another_word_for_benign_is_no_attack_and_new_labels_are_named(traffic, saved):
    found = inspected(saved(traffic[:90].assign(Label=["Normal", "DDoS", "Worm"] * 30)), label="Label", task="binary")
    assert found.classes == {"Attack": 60, "Benign": 30}
    assert "count as attacks: Worm." in found.notes[0]


def test_a_folders_name_gives_way_to_what_the_file_says(traffic, saved):
    unlabelled = traffic.drop(columns="Label")
    assert "from their name" in inspected(saved(unlabelled, "benign/monday.csv")).notes[0]
    with pytest.raises(InputError, match="its name suggests DDoS"):
        read(saved(unlabelled, "benign/DDoS-NewFlood.pcap.csv"))
    with pytest.raises(InputError, match="labels seem to be in 'Kind'"):
        read(saved(traffic.rename(columns={"Label": "Kind"}), "ddos/train.csv"))
    assert len(inspected(saved(traffic.rename(columns={"Label": "Attack"}), "ddos/train.csv")).classes) == 8


def test_a_sensors_own_alerts_are_copies_of_the_label(saved):
    rows, rng = sensor_export(), np.random.default_rng(0)
    is_attack = rows.verdict != "normal"
    rows["sid"] = rng.choice([2001219, 2010935, 2100498], len(rows)) * is_attack
    rows["severity"] = pd.Series(rng.integers(1, 4, len(rows))).where(is_attack)
    assert inspected(saved(rows), label="verdict").features == ["service", "size", "noise"]


def test_extending_a_layout_keeps_what_it_drops(tmp_path):
    (tmp_path / "own.toml").write_text('extends = "ciciot2023-46"\nartefacts.rate = "why"\nidentifiers.Std = "why"')
    kept = load_layout(str(tmp_path / "own.toml")).kept_columns(keep_artefacts=False)
    assert set(load_layout("ciciot2023-46").kept_columns(keep_artefacts=False)) - set(kept) == {"Rate", "Std"}
    assert "IAT" not in kept


def test_a_header_in_a_layout_leaves_the_screening_on(saved, tmp_path):
    rows = sensor_export().assign(id=range(900), more=0.5 * np.arange(900) % 7)
    (tmp_path / "own.toml").write_text(f'label_column = "verdict"\nheader = {list(rows)}')
    assert list(inspected(saved(rows, header=False), layout=str(tmp_path / "own.toml")).dropped) == ["id"]


def test_names_that_differ_only_in_punctuation_are_not_swapped(saved):
    rows = sensor_export().rename(columns={"size": "bytes>", "noise": "bytes<"})
    first, second = (
        read(saved(frame, f"{index}.csv"), label="verdict") for index, frame in enumerate((rows, rows.iloc[:, ::-1]))
    )
    assert contents(first) == contents(second)


def test_labels_that_a_wrong_encoding_makes_alike_are_refused(saved):
    rows = sensor_export().assign(verdict=["\u041d\u043e\u0440\u043c\u0430", "\u0410\u0442\u0430\u043a\u0430"] * 450)
    with pytest.raises(InputError, match="not in UTF-8"):
        read(saved(rows, encoding="cp1251"), label="verdict")


def test_two_editions_joined_into_one_table_are_refused(traffic, saved):
    other = pd.DataFrame(1.0, range(5), load_layout("ciciot2023-46").columns).assign(Label="XSS")
    with pytest.raises(InputError, match="has the columns of both"):
        read(saved(pd.concat([traffic[:5], other])))


def test_each_file_of_a_folder_is_read_once_or_named(traffic, saved, tmp_path):
    with zipfile.ZipFile(saved(traffic[:30], "download/CSV/a.csv").parents[1] / "CSV.zip", "w") as archive:
        archive.write(tmp_path / "download/CSV/a.csv", "CSV/a.csv")
    saved(traffic[30:40], "download/b.csv.bz2")
    (tmp_path / "download/linked").symlink_to(saved(traffic[40:45], "elsewhere/c.csv").parent)
    (tmp_path / "elsewhere/circle").symlink_to(tmp_path / "download")
    found = inspected(tmp_path / "download")
    assert (found.rows, sorted(note.split(":")[0] for note in found.notes)) == (
        35,
        ["Passed over a.csv", "Passed over b.csv.bz2"],
    )


def test_a_column_that_starts_empty_gets_its_type_from_later_rows(saved):
    rows = sensor_export()
    rows.loc[:599, ["service", "noise"]] = None
    found = inspected(saved(rows), label="verdict")
    assert (found.features, found.categorical) == (["service", "size", "noise"], ["service"])


def test_true_and_false_read_as_one_and_zero(saved):
    rows = sensor_export().assign(flag=np.arange(900) % 7 == 0)
    assert contents(read(saved(rows), label="verdict")) == contents(
        read(saved(rows.astype({"flag": int})), label="verdict")
    )


def test_a_rare_label_that_starts_another_is_cut_only_in_the_last_row(saved):
    rows = sensor_export()
    rows.loc[[10, 899], "verdict"] = ["sc", "flo"]
    found = inspected(saved(rows), label="verdict")
    assert (found.labels["sc"], found.left_out) == (1, {"unknown label 'flo'": 1})


def test_numbered_columns_beside_a_label_are_a_header(saved):
    rows = pd.DataFrame(np.random.default_rng(0).random((90, 4))).assign(label=["normal", "scan"] * 45)
    assert inspected(saved(rows)).features == ["0", "1", "2", "3"]


def test_nsl_kdd_is_known_with_an_index_an_empty_column_or_no_difficulty(real_data, saved):
    rows = pd.read_csv(real_data / "nsl-kdd/KDDTest+.txt.gz", header=None, nrows=200)
    clean = contents(read(saved(rows, header=False)))
    for frame, index in ((rows, True), (rows.assign(empty=""), False), (rows.iloc[:, :-1], False)):
        assert contents(read(saved(frame, header=False, index=index))) == clean


def test_detect_counts_unseen_values_and_agrees_with_a_frame_on_missing_ones(saved, tmp_path):
    run = fedsharc.simulate(sensor_export(), label="verdict", out=tmp_path / "run", **BOOSTING | {"top_k": 0})
    rows = sensor_export(50).assign(service=["N/A"] * 10 + ["17"] * 30 + ["dns"] * 10)
    found = detect(run.model, file := saved(rows), tmp_path / "out.parquet")
    assert found.rare == {"service": 30}
    confidence = run.model.predict_proba(pd.read_csv(file)).max(axis=1)
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out.parquet").confidence, confidence)
