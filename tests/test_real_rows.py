"""The promises that only real CICIoT2023 rows can test."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import fedsharc
from benchmarks.memorisation import membership_auc, nearest_training_share, training_and_held_out
from fedsharc.client.detection.predictions import detect
from fedsharc.shared.data.layout import load_layout
from fedsharc.shared.data.rows import read_dataset
from fedsharc.shared.data.tables import find_files, read_table
from tests.federations import QUICK


def test_the_default_run_reaches_its_score_and_detect_reproduces_it(real_data, tmp_path):
    folder = real_data / "ciciot2023-39"
    run = fedsharc.simulate(
        folder / "train.parquet",
        test=folder / "test.parquet",
        out=tmp_path / "run",
        partition="dirichlet",
        dirichlet_alpha=0.1,
    )
    detect(run.model, folder / "test.parquet", tmp_path / "predictions.csv")
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert run.scores.macro_f1 >= 0.70
    assert run.summary.exchanges <= 120
    assert run.scores.macro_f1 == pytest.approx(f1_score(predictions.Label, predictions.predicted, average="macro"))
    assert {"Number", "Tot sum", "LLC", "Tot size"} <= run.summary.features.dropped.keys()


def test_the_publishers_class_mix_runs_to_the_end_and_names_its_tiny_class(real_data, tmp_path):
    run = fedsharc.simulate(real_data / "ciciot2023-46-csv", out=tmp_path, **QUICK)
    assert sum(rows["Web"] for rows in run.summary.data.rows.values()) == 5
    assert any("Too small to score" in notice and "Web" in notice for notice in run.summary.notices)
    assert {"IAT", "Number", "Weight", "Drate", "Srate"} <= run.summary.features.dropped.keys()


def test_per_attack_folders_take_their_labels_from_their_names(real_data):
    dataset = read_dataset(map(read_table, find_files([real_data / "ciciot2023-39-per-attack"])), "fine", False)
    counts = pd.Series(np.array(dataset.classes)[dataset.rows.labels]).value_counts()
    assert counts.to_dict() == {"Backdoor_Malware": 3218, "Recon-PingSweep": 2262, "Uploading_Attack": 1252}


def test_all_34_labels_have_their_class_in_both_spellings(real_data):
    layout, labels = load_layout("ciciot2023-46"), pd.read_csv(real_data / "ciciot2023-labels.tsv", sep="\t")
    for spelling in ("label46", "label39"):
        found = [layout.class_of_label("category")[layout.find_label(text)] for text in labels[spelling]]
        assert found == labels["class"].tolist()


@pytest.mark.parametrize("edition", ["ciciot2023-39", "ciciot2023-46"])
def test_the_mixtures_do_not_memorise(real_data, edition):
    fitted = training_and_held_out(pd.read_parquet(real_data / edition / "train.parquet"))
    assert nearest_training_share(*fitted) <= 0.55
    assert membership_auc(*fitted) <= 0.6
