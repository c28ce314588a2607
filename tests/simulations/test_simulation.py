import gc
import json
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import f1_score

import fedsharc
from fedsharc import InputError
from fedsharc.data.layouts.layout import load_layout
from fedsharc.simulations.synthetic import synthetic_traffic
from tests.federations import BOOSTING, PLAIN, QUICK

TINY = PLAIN | {"fixed_features": ["Rate", "AVG", "HTTP"], "top_k": 0, "rounds": 1}


def weights(run):
    return (run.path / "model" / "model.safetensors").read_bytes()


def test_the_run_folder_holds_the_promised_files_and_keys(run):
    summary = json.loads((run.path / "summary.json").read_text())
    assert {path.name for path in run.path.iterdir()} == {
        "report.html",
        "settings.toml",
        "model",
        "summary.json",
        "rounds.csv",
        "partition.parquet",
        "mixtures.safetensors",
    }
    assert (summary["format"], summary["privacy"]["epsilon"]) == (1, None)
    assert summary["features"]["final"] == run.model.feature_names_in_.tolist()
    assert [len(model["features"]) for model in summary["models"]] == [len(summary["features"]["voted"]), 8]
    assert summary["exchanges"] > 2 * QUICK["rounds"]
    assert summary["seconds"]["total"] > summary["seconds"]["train"] > 0


def test_the_score_is_scikit_learns_on_the_delivered_models_predictions(run, traffic_files):
    test = pd.read_csv(traffic_files[1])
    truth = test.Label.map(load_layout("ciciot2023-39").class_of_label("category"))
    assert run.scores.macro_f1 == pytest.approx(f1_score(truth, run.model.predict(test), average="macro"))
    assert run.scores.macro_f1 > 0.7


def test_the_saved_settings_give_the_same_model_and_test_rows_play_no_part_in_it(run, traffic, tmp_path):
    again = fedsharc.simulate(config=run.path / "settings.toml", test=traffic.iloc[::3], out=tmp_path)
    assert weights(again) == weights(run)
    assert again.summary.data.origin.test_rows_in_training == len(traffic.iloc[::3])
    assert "equal a training or validation row" in " ".join(again.summary.notices)


def test_another_seed_gives_another_model(traffic, tmp_path):
    first, second = (fedsharc.simulate(traffic, out=tmp_path / str(s), training_seed=s, **TINY) for s in (0, 1))
    assert weights(first) != weights(second)


def test_duplicates_do_not_cross_the_split(traffic, tmp_path):
    rows = traffic.query("Label == 'BenignTraffic'").head(200)
    rows = rows.assign(Label=np.random.default_rng(0).choice(["BenignTraffic", "XSS"], len(rows)))
    settings = TINY | {"fixed_features": ["Rate", "AVG", "Std", "Max"], "rounds": 6, "sites": 1, "local_epochs": 2}
    run = fedsharc.simulate(pd.concat([rows] * 10), out=tmp_path, **settings)
    assert run.summary.models[0].rounds[-2].training_loss < 0.1
    assert run.scores.accuracy < 0.7


def test_a_class_without_training_rows_counts_against_the_score_and_is_named(traffic, tmp_path):
    run = fedsharc.simulate(traffic.query("Label != 'SqlInjection'"), test=traffic, out=tmp_path, **TINY)
    assert "Web" not in run.model.classes_
    assert run.scores.per_class["Web"].f1 == 0
    assert "No training rows, so never predicted: Web." in run.summary.notices


def test_kept_artefacts_are_named_as_suspect(traffic, tmp_path):
    run = fedsharc.simulate(traffic, out=tmp_path, keep_artefacts=True, task="binary", **TINY)
    assert run.model.classes_.tolist() == ["Attack", "Benign"]
    assert any("artefacts were kept (Number" in notice for notice in run.summary.notices)


def test_the_paper_recipe_runs(traffic, tmp_path):
    run = fedsharc.simulate(traffic, out=tmp_path, recipe="paper", **TINY | {"rounds": 2})
    assert run.model.bundle.model.encoding.kind == "standard"
    assert run.model.bundle.model.parameters == 535_497


def test_the_partition_and_the_rounds_are_saved(run):
    partition, rounds = pd.read_parquet(run.path / "partition.parquet"), pd.read_csv(run.path / "rounds.csv")
    held = partition.query("part == 'train'").groupby("site").size()
    assert held.to_dict() == {site.name: sum(site.training_rows.values()) for site in run.summary.sites}
    assert rounds.validation_macro_f1.tolist() == pytest.approx(
        [scores.validation_macro_f1 for model in run.summary.models for scores in model.rounds]
    )


def test_retraining_starts_from_what_was_learned(run):
    first, second = (model.rounds[0].validation_macro_f1 for model in run.summary.models)
    assert min(first, second) > 0.4


def test_the_default_recipe_keeps_every_class_with_one_at_each_site_where_fedavg_does_not(traffic, tmp_path):
    skew = {"sites": 8, "partition": "classes", "classes_per_site": 1, "top_k": 0, "rounds": 2, "local_steps": 4}
    skew["fixed_features"] = ["Rate", "AVG", "HTTP", "SSH", "DNS", "syn_flag_number", "Protocol Type", "Time_To_Live"]
    recipe, fedavg = (
        fedsharc.simulate(traffic, out=tmp_path / str(index), **base | skew)
        for index, base in enumerate((QUICK, PLAIN))
    )
    assert min(scores.recall for scores in recipe.scores.per_class.values()) > 0
    assert recipe.scores.macro_f1 > fedavg.scores.macro_f1 + 0.2


def test_boosting_goes_through_every_stage_to_a_model_that_reproduces_its_score(traffic_files, tmp_path):
    run = fedsharc.simulate(traffic_files[0], test=traffic_files[1], out=tmp_path, **BOOSTING)
    test = pd.read_csv(traffic_files[1])
    truth = test.Label.map(load_layout("ciciot2023-39").class_of_label("category"))
    assert run.scores.macro_f1 == pytest.approx(f1_score(truth, run.model.predict(test), average="macro"))
    assert run.scores.macro_f1 > 0.7
    assert [model.importance.unit for model in run.summary.models] == ["logits"] * 2


def test_a_robust_strategy_survives_a_site_that_scales_its_updates(traffic, tmp_path):
    attacked = TINY | {"sites": 5, "scaling_sites": 1, "rounds": 3}
    fedavg, median = (
        fedsharc.simulate(traffic, out=tmp_path / name, **attacked | {"strategy": name})
        for name in ("fedavg", "median")
    )
    assert median.scores.macro_f1 > fedavg.scores.macro_f1 + 0.2
    assert any("scaled their updates: site-" in notice for notice in median.summary.notices)


def test_classes_too_small_to_score_are_named_with_the_score_without_them(traffic, tmp_path):
    test = pd.concat([traffic.query("Label == 'Mirai-udpplain'"), traffic.query("Label == 'SqlInjection'").head(2)])
    run = fedsharc.simulate(traffic, test=test, out=tmp_path, **TINY)
    (notice,) = [notice for notice in run.summary.notices if notice.startswith("Too small")]
    assert "Web (2)" in notice
    assert notice.endswith(f"Without them it is {run.scores.per_class['Mirai'].f1:.4f}.")


def test_retraining_repeats(traffic, tmp_path):
    run = fedsharc.simulate(traffic, out=tmp_path, **TINY | {"top_k": [5, 2, 1]})
    assert [len(model.features) for model in run.summary.models] == [3, 2, 1]
    assert "No retraining on the top 5: the model has only 3 features." in run.summary.notices


def test_an_existing_run_folder_is_never_overwritten(run, traffic):
    before = weights(run)
    with pytest.raises(InputError, match="never overwritten"):
        fedsharc.simulate(traffic, out=run.path, **TINY)
    assert weights(run) == before


def test_wrong_settings_give_the_folder_name_back(traffic, tmp_path):
    with pytest.raises(InputError):
        fedsharc.simulate(traffic, out=tmp_path / "run", **TINY | {"fixed_features": "absent"})
    assert list(tmp_path.iterdir()) == []


def test_an_empty_list_of_files_does_not_mean_synthetic_traffic(tmp_path):
    with pytest.raises(InputError, match="names no file"):
        fedsharc.simulate(list(tmp_path.glob("*.csv")), out=tmp_path)


@pytest.mark.long
def test_a_sweep_keeps_memory_flat_and_leaves_nothing_running(tmp_path):
    frame, process, sizes = synthetic_traffic(scale=0.06), psutil.Process(), []
    children, threads = set(process.children()), threading.active_count()
    for seed in range(20):
        fedsharc.simulate(frame, out=tmp_path / str(seed), seed=seed, task="binary", **TINY)
        gc.collect()
        sizes.append(process.memory_info().rss / 2**20)
    assert min(sizes[-5:]) - max(sizes[:5]) < 30
    assert (set(process.children()), threading.active_count()) == (children, threads)
