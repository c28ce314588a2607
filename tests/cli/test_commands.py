import io
import json
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from fedsharc.cli.main import app
from tests.tables import sensor_export


def fedsharc(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_with_no_data_the_screen_and_the_report_say_synthetic(tmp_path):
    options = [
        "--sites",
        2,
        "--rounds",
        1,
        "--top-k",
        1,
        "--partition",
        "dirichlet",
        "--alpha",
        3,
        "--set",
        'fixed_features=["Rate", "AVG"]',
    ]
    result = fedsharc("simulate", "--out", tmp_path, *options, "--set", "optimiser=rmsprop", "--strategy", "fedavg")
    assert result.exit_code == 0
    assert "synthetic test rows" in result.stdout
    assert "train: " in result.stderr
    assert "on synthetic traffic</h1>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    settings = tomllib.loads((tmp_path / "settings.toml").read_text())
    assert [settings[name] for name in ("sites", "top_k", "dirichlet_alpha", "optimiser")] == [2, [1], 3, "rmsprop"]
    assert "synthetic" in fedsharc("detect", tmp_path / "model", _one_row(tmp_path)).stderr


def _one_row(folder):
    (folder / "row.csv").write_text("Rate,AVG\n10,60\n")
    return folder / "row.csv"


def test_detect_writes_to_standard_output_by_default(run, traffic_files):
    result = fedsharc("detect", run.path / "model", traffic_files[1])
    assert pd.read_csv(io.StringIO(result.stdout)).shape == (730, 43)
    assert result.stderr.startswith("730 rows: ")
    assert f"Macro-F1 {run.scores.macro_f1:.4f}, accuracy {run.scores.accuracy:.4f}" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "[red]absent.csv"], "[red]absent.csv: no such file"),
        (["simulate", "--sites", "0"], "sites: should be greater than or equal to 1"),
        (["simulate", "--task", "coarse"], "'binary', 'category' or 'fine'"),
        (["simulate", "--config", "absent.toml"], "absent.toml: cannot be read"),
        (["simulate", "--set", "rounds"], "NAME=VALUE"),
        (["simulate", "--strategy", "fedavg", "--set", "fixed_features=Number"], "Number was dropped"),
        (["detect", "absent", "absent.csv"], "is not a model folder"),
    ],
)
def test_wrong_input_gives_one_message_and_status_2(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = fedsharc(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr.splitlines()[-1]
    assert list(tmp_path.rglob("*.*")) == []


def test_a_failed_run_gives_status_1(traffic_files, tmp_path):
    diverging = ["--strategy", "fedavg", "--set", "learning_rate=1e9", "--set", "fixed_features=Rate"]
    assert fedsharc("simulate", traffic_files[0], "--out", tmp_path, *diverging).exit_code == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_says_how_to_go_on(traffic_files, tmp_path, stop):
    command = [sys.executable, "-m", "fedsharc", "simulate", traffic_files[0], "--out", tmp_path / "run"]
    # A test run in the background would otherwise pass on its ignored SIGINT.
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)
    ) as process:
        next(line for line in process.stderr if line.startswith("survey"))
        process.send_signal(stop)
        assert process.stderr.read().endswith(f"Continue with --resume --out {tmp_path / 'run'}\n")
    assert process.returncode == 130
    assert "holds an unfinished run" in fedsharc("simulate", traffic_files[0], "--out", tmp_path / "run").stderr


def test_inspect_prints_a_summary_or_json(tmp_path):
    sensor_export().rename(columns={"noise": "[bold]noise"}).to_csv(tmp_path / "rows.csv")
    text = fedsharc("inspect", tmp_path, "--label", "verdict").stdout
    assert all(said in text for said in ("900 rows", "normal (benign)", "[bold]noise", "looks like a row number"))
    found = json.loads(fedsharc("inspect", tmp_path, "--label", "verdict", "--json").stdout)
    assert (found["layout"], found["rows"], sum(found["classes"].values())) == ("custom", 900, 900)
    assert (found["features"], list(found["dropped"])) == (["service", "size", "[bold]noise"], ["Unnamed: 0"])


def test_detect_spoils_neither_its_benign_rows_nor_another_file(run, traffic_files, tmp_path):
    own = tmp_path / "own.csv"
    own.write_bytes(before := traffic_files[1].read_bytes())
    for options in (
        ["--benign", own, "--out", own],
        ["--alerts", own],
        ["--alerts", tmp_path / "a.csv", "--out", tmp_path / "x" / ".." / "a.csv"],
    ):
        assert fedsharc("detect", run.path / "model", traffic_files[0], *options).exit_code == 2
    assert own.read_bytes() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("command", ["predictions", "alerts", "help"])
def test_a_full_disk_under_standard_output_gives_one_line(run, traffic_files, command):
    detect = ["detect", run.path / "model", traffic_files[1]]
    arguments = {"predictions": detect, "alerts": [*detect, "--alerts", "-"], "help": ["--help"]}[command]
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([sys.executable, "-m", "fedsharc", *arguments], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(b"Error: The output cannot be written: No space left")
    assert b"Traceback" not in done.stderr


def test_a_lightgbm_without_openmp_gives_the_remedy(tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('Library not loaded: @rpath/libomp.dylib')")
    done = subprocess.run([sys.executable, "-m", "fedsharc", "simulate"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "brew install libomp" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
