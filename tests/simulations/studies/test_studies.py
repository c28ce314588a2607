import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.core.progress import Progress
from fedsharc.reports.study_tables import latex_table, means_over_seeds
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.studies.plan import plan_study
from tests.deployments import cli
from tests.tables import sensor_export

TIMINGS = ["seconds", "training_seconds", "one_row_ms"]
STUDY = """
title = "A <small> study"
seeds = [0]

[settings]
data = "rows.parquet"
sites = 4
partition = "classes"
rounds = 2
top_k = 0
features = 6
warm_start_steps = 0

[grid]
method = [{ name = "=FedAvg", strategy = "fedavg" }, { strategy = "fedprox" }]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, traffic):
    """A study's file, its rows, and its finished folder `out`."""
    folder = tmp_path_factory.mktemp("study")
    traffic.to_parquet(folder / "rows.parquet")
    (folder / "study.toml").write_text(STUDY)
    fedsharc.study(folder / "study.toml", out=folder / "out")
    return folder


def plan(tmp_path, text):
    (tmp_path / "study.toml").write_text(text)
    return plan_study(tmp_path / "study.toml", {})


def test_the_results_hold_each_run_and_the_three_controls(folder):
    results = pd.read_csv(folder / "out" / "results.csv")
    assert results.method.tolist() == ["'=FedAvg", "fedprox", "pooled", *["each site alone"] * 4, "pooled LightGBM"]
    for run in results.dropna(subset="exchanges").itertuples():
        summary = json.loads((folder / "out" / run.folder / "summary.json").read_text())
        assert (run.macro_f1, run.exchanges) == pytest.approx((summary["scores"]["macro_f1"], summary["exchanges"]))
    by_kind = results.groupby("kind").macro_f1.mean()
    assert by_kind["alone"] < 0.25 < by_kind["pooled"]
    assert "A &lt;small&gt; study" in (folder / "out" / "report.html").read_text(encoding="utf-8")


def test_gains_are_listed_for_the_attacks_that_a_site_never_saw(folder):
    results, unseen = (pd.read_csv(folder / "out" / name) for name in ("results.csv", "unseen.csv"))
    # Four sites of two classes each lack six, and three of them lack Benign, which is no attack.
    assert unseen.groupby("method").size().tolist() == [4 * 6 - 3] * 2
    alone = results.set_index("site")
    assert {alone.loc[row.site, f"recall_{row.attack}"] for row in unseen.itertuples()} == {0}


def test_an_interrupted_study_runs_only_what_is_missing_and_reuses_the_vote(folder):
    before = pd.read_csv(folder / "out" / "results.csv")
    lost = folder / "out" / before.folder[0]
    asked = json.loads((lost / "summary.json").read_text())
    lost.rename(lost.with_name(f"{lost.name}.partial"))
    cached = {file: file.stat().st_mtime_ns for file in (folder / "out" / "cache").rglob("query.vote*")}

    assert fedsharc.study(folder / "study.toml", out=folder / "out").skipped == 4
    after, reused = pd.read_csv(folder / "out" / "results.csv"), json.loads((lost / "summary.json").read_text())
    pd.testing.assert_frame_equal(*(table.drop(columns=TIMINGS) for table in (after, before)))
    assert reused["vote"] == asked["vote"]
    assert len(cached) == 2  # one for the four sites, one for the pooled rows
    assert {file: file.stat().st_mtime_ns for file in cached} == cached


@pytest.mark.long
def test_changed_rows_are_not_taken_as_done_and_a_failed_run_does_not_stop_the_rest(folder, traffic, tmp_path):
    text = 'seeds = [0]\n[settings]\ndata = "rows.parquet"\nsites = 1\nrounds = 1\ntop_k = 0\nstrategy = "fedavg"\n'
    (tmp_path / "study.toml").write_text(text + 'warm_start_steps = 0\n[grid]\nfixed_features = ["Rate", "Number"]')
    for rows in (traffic, traffic.iloc[1:]):
        rows.to_parquet(tmp_path / "rows.parquet")
        found = fedsharc.study(tmp_path / "study.toml", out=tmp_path / "out")
        assert found.skipped == 0
    assert "fixed_features Number, IID, seed 0: fixed_features: Number was dropped" in found.failures[0]
    assert "fixed_features Rate" in set(found.results.method)
    assert not found.results.method.str.contains("Number").any()


def test_another_folder_is_not_touched(folder):
    with pytest.raises(InputError, match="never overwritten"):
        fedsharc.study(folder / "study.toml", out=folder)


@pytest.mark.long
@pytest.mark.skipif(find_spec("ray") is None, reason="Ray is not installed")
def test_runs_spread_over_ray_give_the_same_results(folder, tmp_path):
    before = pd.read_csv(folder / "out" / "results.csv")
    out = shutil.copytree(folder / "out", tmp_path / "out")
    for run in before.folder[:2]:
        shutil.rmtree(out / run)
    subprocess.run(
        [sys.executable, "-m", "fedsharc", "study", folder / "study.toml", "--out", out, "--ray", "local"], check=True
    )
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv").drop(columns=TIMINGS), before.drop(columns=TIMINGS))


def test_controls_are_shared_by_the_runs_that_they_serve(tmp_path):
    trials = plan(
        tmp_path, 'seeds = [0, 1]\n[grid]\nstrategy = ["fedavg", "krum"]\npartition = ["iid", "dirichlet"]'
    ).trials
    assert pd.Series(trial.kind for trial in trials).value_counts().to_dict() == {
        "federated": 8,
        "alone": 4,
        "pooled": 2,
        "lightgbm": 2,
    }


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parents[3] / "studies").glob("*.toml")), ids=lambda file: file.stem
)
def test_each_shipped_study_names_its_runs_apart(file):
    trials = plan_study(file, {}).trials
    assert len({(trial.method, trial.skew, trial.settings.seed) for trial in trials}) == len(trials) > 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\nrounds = 3", "grid.rounds: should be a valid list"),
        ("[grid]\nrounds = [3, -1]", "at .*rounds: should be greater"),
        ("[grid]\nrounds = []", "the list is empty"),
        ("[settings]\nseed = 1", "`seeds`"),
        ("sites = 3", "sites: no such key"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_runs(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"study\.toml.*{message}"):
        plan(tmp_path, text)


def test_means_intervals_and_latex_by_hand():
    results = pd.DataFrame(
        {
            "method": "a_b & 5%",
            "skew": "IID",
            "seed": [0, 0, 1, 2],
            "macro_f1": [0.4, 0.6, 0.6, 0.7],
            "synthetic": True,
            "injected": False,
        }
    )
    row = means_over_seeds(results, "macro_f1").iloc[0]
    assert row.tolist() == pytest.approx([0.6, 0.1, 4.3027 * 0.1 / 3**0.5, 3], abs=1e-4)
    assert r"a\_b \& 5\% & 0.600 $\pm$ 0.248 \\" in latex_table(results)
    assert "on synthetic traffic" in latex_table(results)


def planned(tmp_path, text):
    (tmp_path / "study.toml").write_text(f"seeds = [0]\n{text}")
    return plan_study(tmp_path / "study.toml", {}).trials


def test_the_controls_have_the_columns_and_the_split_of_their_run(tmp_path):
    sensor_export().assign(gateway=[1.5, 2.5] * 450).to_csv(tmp_path / "rows.csv", index=False)
    text = '[settings]\ndata = "rows.csv"\nlabel = "verdict"\npartition = "column"\nsite_column = "gateway"'
    found = [assign(trial.settings) for trial in planned(tmp_path, text)]
    assert len({(each.dataset.columns, each.parts.tobytes()) for each in found}) == 1 < len(found)


def test_runs_that_differ_are_never_averaged_under_one_name(tmp_path):
    with pytest.raises(InputError, match=r"both be called 'own\.py'"):
        planned(tmp_path, '[grid]\nstrategy = ["a/own.py", "b/own.py"]')


def test_a_baseline_with_a_part_of_the_recipe_says_so(tmp_path):
    trials = planned(tmp_path, '[settings]\nwarm_start_steps = 40\n[grid]\nstrategy = ["default", "fedavg"]')
    assert [trial.method for trial in trials[:3]] == ["default", "fedavg, warm_start_steps 40", "pooled"]
    assert trials[2].settings.warm_start_steps == 40


def test_the_report_counts_the_sites_that_could_not_train(folder):
    untrained = int((pd.read_csv(folder / "out" / "results.csv").trained == 0).sum())
    counted = re.findall(r"In (\S+) cases", (folder / "out" / "report.html").read_text())
    assert counted == [str(untrained)] * bool(untrained)


OWN_STUDY = """seeds = [0]
controls = []
settings = { data = "rows.parquet", sites = 1, rounds = 1, top_k = 0, fixed_features = ["Rate"], strategy = "own.py" }
"""
OWN_STRATEGY = """import pathlib, fedsharc, study_helper
factor = float(pathlib.Path(__file__).with_name("factor.txt").read_text())

def step(update, state, settings):
    import study_late
    return update * factor * study_helper.scale * study_late.scale, state

strategy = fedsharc.Strategy(step=step)
"""


@pytest.mark.long
def test_a_strategy_is_run_again_when_what_it_imports_or_reads_changes(traffic, tmp_path, monkeypatch):
    def run():
        found = fedsharc.study(tmp_path / "study.toml", out=tmp_path / "out")
        return found.skipped, (tmp_path / "out" / found.results.folder[0] / "model" / "model.onnx").read_bytes()

    monkeypatch.syspath_prepend(tmp_path)
    traffic.to_parquet(tmp_path / "rows.parquet")
    files = {"study.toml": OWN_STUDY, "own.py": OWN_STRATEGY, "study_helper.py": "from study_inner import scale"}
    edited = {"study_inner.py": "scale = 1", "study_late.py": "scale = 1", "factor.txt": "1"}
    for name, text in (files | edited).items():
        (tmp_path / name).write_text(text)
    runs = [run()]
    assert run() == (1, runs[0][1])
    for name, text in edited.items():
        (tmp_path / name).write_text(text + ".5")
        runs.append(run())
    assert (len(set(runs)), {skipped for skipped, _ in runs}) == (4, {0})


def test_a_stopped_study_advises_the_same_command(folder, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "exchanged", stop)
    result = cli("study", folder / "study.toml", "--out", tmp_path)
    assert (result.exit_code, "same command again" in result.stderr, "--resume" in result.stderr) == (130, True, False)
