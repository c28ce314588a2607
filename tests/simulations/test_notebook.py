"""The Python calls, with DataFrames going in and coming out."""

import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, f1_score, get_scorer, log_loss, recall_score

import fedsharc
from fedsharc import InputError
from tests.federations import BOOSTING
from tests.own_code.test_own_models import EXAMPLES
from tests.tables import sensor_export
from tests.test_manual import blocks

TREE = {"model": "tree", "selector": "none", "top_k": 0}


def sites_of_rows(run):
    return pd.read_parquet(run.path / "partition.parquet")


def test_each_frame_is_a_site_and_its_scores_are_scikit_learns(traffic, tmp_path):
    is_flood = traffic.Label.str.contains("DOS|BENIGN", case=False)
    frames = {"10.0.0.0/24": traffic[is_flood], "lab.csv": traffic[~is_flood]}
    tests = {name: frame[::2] for name, frame in frames.items()}
    run = fedsharc.simulate(
        {name: own[1::2] for name, own in frames.items()}, test=tests, out=tmp_path, leaves=6, **TREE
    )
    assert list(run.sites.index) == list(frames)
    for site in run.summary.sites:
        true, predicted = run.model.classes_of(tests[site.name].Label), run.model.predict(tests[site.name])
        row, held = run.sites.loc[site.name], np.unique(true)
        assert row.macro_f1 == pytest.approx(f1_score(true, predicted, average="macro"))
        assert row.held_class_f1 == pytest.approx(f1_score(true, predicted, average="macro", labels=held))
        assert row.detection_rate == pytest.approx(recall_score(true != "Benign", predicted != "Benign"))
        recalls = recall_score(true, predicted, labels=held, average=None)
        assert [row[f"recall_{name}"] for name in held] == pytest.approx(recalls)
        counted = [[site.confusion[name].get(other, 0) for other in held] for name in held]
        assert counted == confusion_matrix(true, predicted, labels=held).tolist()
    assert (run.sites.macro_f1 < run.sites.held_class_f1).any()


@pytest.mark.parametrize(
    ("data", "settings", "fault"),
    [
        (lambda frame: [frame, frame], {"sites": 5}, "the 2 DataFrames are the sites"),
        (lambda frame: [frame, "rows.csv"], {}, "site-2 is a str"),
        (lambda frame: {}, {}, "at least one"),
        (lambda frame: {"a": frame, "b": frame.drop(columns="Rate")}, {}, "b: lacks the columns Rate"),
    ],
)
def test_wrong_frames_are_named(traffic, tmp_path, data, settings, fault):
    with pytest.raises(InputError, match=fault):
        fedsharc.simulate(data(traffic), out=tmp_path, **settings)


def test_a_flower_partitioner_decides_the_sites(traffic, traffic_files, tmp_path):
    partitioners = pytest.importorskip("flwr_datasets.partitioner")
    partitioner = partitioners.LinearPartitioner(3)
    for name, data in {"frame": traffic, "file": traffic_files[0]}.items():
        run = fedsharc.simulate(data, partition=partitioner, out=tmp_path / name, **TREE)
        assert sites_of_rows(run).groupby("site").size().tolist() == pytest.approx(len(traffic) * np.r_[1:4] / 6, abs=3)
    with pytest.raises(InputError, match="DirichletPartitioner fails"):
        fedsharc.simulate(traffic, partition=partitioners.DirichletPartitioner(3, "nothing", 0.5))


def test_rounds_reach_the_callback_the_table_tensorboard_and_mlflow(traffic, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    mlflow = pytest.importorskip("mlflow")
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    tracking, heard = runpy.run_path(EXAMPLES / "tracking.py"), []
    callbacks = heard.append, tracking["to_tensorboard"]("logs"), tracking["to_mlflow"]
    with mlflow.start_run() as tracked:
        run = fedsharc.simulate(
            traffic, out="run", on_round=lambda scores: [each(scores) for each in callbacks], **BOOSTING
        )
    losses = run.rounds.validation_loss.tolist()
    assert [scores["validation_loss"] for scores in heard] == losses
    first, key = losses[: len(run.summary.models[0].rounds)], "train/validation_loss"
    assert [each.value for each in events.EventAccumulator("logs").Reload().Scalars(key)] == pytest.approx(first)
    assert [each.value for each in mlflow.MlflowClient().get_metric_history(tracked.info.run_id, key)] == first


def test_a_run_opens_again_and_its_costs_add_up(run, tmp_path):
    loaded = fedsharc.load_run(run.path)
    pd.testing.assert_frame_equal(loaded.rounds, pd.read_csv(run.path / "rounds.csv"))
    assert loaded.rounds.seconds.is_monotonic_increasing and loaded.rounds.bytes_per_site.is_monotonic_increasing
    assert loaded.stages.bytes_sent.sum() == pytest.approx(run.summary.bytes_per_site["sent"], rel=0.001)
    assert loaded.confusion.sum(axis=1).tolist() == loaded.per_class.rows.tolist()
    with pytest.raises(InputError, match="has no summary"):
        fedsharc.load_run(tmp_path)


def test_scikit_learns_scorers_give_the_runs_own_scores(run, traffic_files):
    frame, model = pd.read_csv(traffic_files[1]), pickle.loads(pickle.dumps(run.model))
    classes = model.classes_of(frame.Label)
    assert get_scorer("f1_macro")(model, frame, classes) == pytest.approx(run.scores.macro_f1)
    assert get_scorer("roc_auc_ovr")(model, frame, classes) == pytest.approx(run.scores.roc_auc, abs=0.005)
    assert model.score(frame, frame.Label) == pytest.approx(run.scores.accuracy)
    of_true = model.predict_proba(frame)[model.classes_ == classes[:, None]]
    assert log_loss(classes, model.predict_proba(frame)) == pytest.approx(-np.log(of_true).mean(), rel=1e-3)
    assert model.classes_of(["BenignTraffic", "ddos-syn_flood", "new"]).tolist() == ["Benign", "DDoS", "new"]


def test_another_datasets_test_rows_are_scored_on_the_shared_columns(traffic, tmp_path):
    theirs = traffic[["Rate", "AVG", "HTTP", "Label"]].rename(columns={"Label": "class", "AVG": " avg"}).assign(more=1)
    theirs["class"] = theirs["class"].replace({"BENIGN": "normal"})
    with pytest.raises(InputError, match="--shared-columns"):
        fedsharc.simulate(traffic, test=theirs, out=tmp_path, **TREE)
    run = fedsharc.simulate(traffic, test=theirs, shared_columns=True, out=tmp_path, **TREE)
    assert set(run.summary.features.surveyed) == {"Rate", "AVG", "HTTP"}
    assert run.scores.accuracy == pytest.approx(run.model.score(theirs, traffic.Label))
    with pytest.raises(InputError, match="shares no column"):
        fedsharc.simulate(traffic, test=sensor_export(), shared_columns=True, **TREE)


def test_the_manuals_notebook_runs(traffic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("how-to/use-a-notebook.md", "python")), names := {"frame": traffic})
    assert list(names["run"].sites.index) == ["office", "plant"]
