"""The manual's commands and examples, run as a reader would."""

import doctest
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import shap
import torch

import fedsharc
from docs.generate import pages, public_objects
from tests.deployments import free_port

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def follow(page, folder):
    script = "".join(blocks(page, "sh")).replace(":8443", f":{free_port()}")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(["bash", "-ec", script], cwd=folder, env=variables, start_new_session=True) as shell:
        try:
            assert shell.wait(300) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)


def test_the_generated_pages_are_up_to_date():
    assert [path.name for path, text in pages().items() if path.read_text(encoding="utf-8") != text] == []


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8"))
    assert links
    for file, anchor in links:
        assert (ROOT / file).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (ROOT / file).read_text(encoding="utf-8").lower()


@pytest.mark.long
def test_every_public_name_has_an_example_that_runs(traffic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"fedsharc": fedsharc, "torch": torch, "shap": shap, "frame": traffic.copy()}
    for name, found in public_objects().items():
        examples = doctest.DocTestParser().get_examples(found.__doc__)
        assert examples, name
        exec("".join(example.source for example in examples), names)
    assert (names["frame"].verdict == names["run"].model.predict(traffic)).all()


@pytest.mark.long
def test_the_first_simulation(tmp_path):
    follow("tutorials/first-simulation.md", tmp_path)
    assert pd.read_csv(tmp_path / "predictions.csv").predicted.nunique() > 4
    assert '"alert"' in (tmp_path / "alerts.json").read_text()


@pytest.mark.long
def test_an_own_method_in_a_study(tmp_path):
    (own, script), (plan,) = (blocks("tutorials/own-method.md", language) for language in ("python", "toml"))
    (tmp_path / "mine.py").write_text(own)
    (tmp_path / "study.toml").write_text(plan)
    follow("tutorials/own-method.md", tmp_path)
    assert pd.read_csv(tmp_path / "study" / "results.csv").groupby("method").macro_f1.mean().nunique() == 3
    assert r"ours & 0." in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)


@pytest.mark.long
def test_protecting_three_sites(tmp_path):
    follow("tutorials/three-sites.md", tmp_path)
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["privacy"]["masked"]
    assert '"alert"' in (tmp_path / "alerts.json").read_text()


@pytest.mark.long
def test_new_files_alone_add_a_selector_a_strategy_a_network_and_a_kind_of_model(traffic_files, tmp_path):
    shutil.copytree(ROOT / "fedsharc", tmp_path / "fedsharc")
    for code in blocks("how-to/extend.md", "python"):
        (tmp_path / "fedsharc" / code.split()[1]).write_text(code)
    script = f"""
import fedsharc, pandas
rows, common = pandas.read_parquet({str(traffic_files[0])!r}), dict(model="wide", top_k=12, figure_files=False)
parts = dict(selector="variance", strategy="half-step", warm_start_steps=200, refit_steps=3, rounds=2, sites=3)
others = dict(private=dict(epsilon=50, teacher_rounds=30, sites=1), kind=dict(model="centroid", sites=3, masking=True))
for out, own in (dict(new=parts) | others).items():
    print(fedsharc.simulate(rows, out=out, **common | own).model.predict(rows).tolist().count("Mirai"))
"""
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    floods = pd.read_parquet(traffic_files[0]).Label.str.lower().str.startswith("mirai").sum()
    assert list(map(int, found)) == pytest.approx([floods] * 3, rel=0.3)
    assert "ranked the features by variance" in (tmp_path / "new" / "report.html").read_text()
