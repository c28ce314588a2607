"""A user's own network, loss and selector."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from torch import nn

import fedsharc
from fedsharc import InputError, TorchModel
from tests.federations import QUICK
from tests.real_sites import Sites
from tests.server.federation.test_resuming import FEW, result, stopped

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = QUICK | FEW | {"top_k": 0}
OWN_FILE = """
from sklearn.feature_selection import SelectKBest
import fedsharc
from layers import build

model, selector = fedsharc.TorchModel(build), SelectKBest(k=5)
"""
LAYERS = """
from torch import nn

def build(features, classes):
    return nn.Sequential(nn.Linear(features, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, classes))
"""


class Lstm(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 8, batch_first=True), nn.Linear(8 * features, classes)

    def forward(self, rows):
        return self.head(self.lstm(rows[:, :, None])[0].flatten(1))


class Centred(nn.Linear):
    def forward(self, rows):
        return super().forward(rows - rows.mean(dim=0))


def with_batch_norm(features, classes):
    return nn.Sequential(nn.BatchNorm1d(features), nn.Linear(features, classes))


@pytest.fixture
def own_file(tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS)
    (tmp_path / "mine.py").write_text(OWN_FILE)
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (TorchModel(Lstm), {}),
        (TorchModel(loss=nn.CrossEntropyLoss(reduction="none")), {"width": 0.5, "dropout": 0.1, "weight_decay": 0.01}),
        (TorchModel(nn.Linear), {"epsilon": 20, "rounds": 10, "teacher_rounds": 20}),
        (EXAMPLES / "transformer.py", {"masking": True, "sites": 3}),
    ],
    ids=["lstm", "loss", "private", "transformer"],
)
def test_they_keep_the_contract(model, settings):
    assert fedsharc.testing.check_model(model, **settings) is None


def test_the_contract_fails_a_model_that_cannot_learn():
    def blind(features, classes):
        return nn.Sequential(nn.Hardtanh(100, 101), nn.Linear(features, classes))

    with pytest.raises(AssertionError, match="does not learn"):
        fedsharc.testing.check_model(TorchModel(blind), top_k=0)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model": TorchModel(Centred)}, "with its batch"),
        ({"model": TorchModel(lambda features, classes: nn.Linear(features, 3))}, r"returns \[3, 3\]"),
        ({"model": TorchModel(nn.Linear, nn.CrossEntropyLoss())}, "not one for each row"),
        ({"model": TorchModel(nn.Linear(4, 8))}, "finished module"),
        ({"model": TorchModel(nn.Linear, nn.NLLLoss(reduction="none"))}, "no lower bound"),
        ({"model": TorchModel(lambda *shape: nn.Sequential(nn.Linear(*shape), nn.Softmax(1)))}, "probabilities"),
        ({"strategy": fedsharc.Strategy(step=lambda update, state: 0)}, "must take 3 arguments"),
        ({"model": nn.Linear(4, 8)}, "is no model"),
        ({"model": TorchModel(nn.Linear), "width": 2}, "width: it shapes the built-in"),
        ({"model": TorchModel(with_batch_norm), "epsilon": 3}, "BatchNorm1d mixes the rows"),
        ({"model": TorchModel(nn.Linear), "engine": "deployment"}, r"in a \.py file"),
        ({"selector": SelectKBest(lambda values, labels: 1 / 0)}, "division by zero"),
        ({"selector": "missing.py"}, "cannot be read"),
    ],
)
def test_what_cannot_work_is_refused_before_training_and_leaves_no_folder(traffic, tmp_path, settings, reason):
    with pytest.raises(InputError, match=reason):
        fedsharc.simulate(traffic, out=tmp_path / "run", sites=3, on_round=pytest.fail, **settings)
    assert not (tmp_path / "run").exists()


def test_the_focal_loss_as_an_own_one_gives_the_built_in_result(traffic, tmp_path):
    def focal(logits, labels):
        log_p = logits.log_softmax(dim=1).gather(1, labels[:, None])[:, 0]
        return -((1 - log_p.exp()) ** 2) * log_p

    def trained(name, loss):
        run = fedsharc.simulate(traffic, out=tmp_path / name, model=TorchModel(nn.Linear, loss), **SMALL)
        return run.model.predict_proba(traffic)

    built_in = trained("built-in", None)
    np.testing.assert_allclose(trained("focal", focal), built_in, atol=5e-3)
    assert np.abs(trained("hinge", nn.MultiMarginLoss(reduction="none")) - built_in).max() > 0.02


def test_a_file_resumes_to_the_unbroken_run_and_its_model_needs_neither_it_nor_torch(traffic, own_file, tmp_path):
    settings = QUICK | {"model": own_file, "selector": own_file, "top_k": 3, "masking": True, "sites": 3}
    unbroken = fedsharc.simulate(traffic, out=tmp_path / "unbroken", **settings)
    stopped(traffic, tmp_path / "run", 19, **settings)
    torch.manual_seed(1)
    assert result(fedsharc.simulate(traffic, out=tmp_path / "run", resume=True))[0] == result(unbroken)[0]
    assert len(unbroken.summary.features.voted) == 5
    assert str(tmp_path) not in unbroken.report.read_text()

    own_file.unlink()
    traffic.head(20).to_csv(tmp_path / "rows.csv", index=False)
    script = (
        "import sys, fedsharc, pandas; model = fedsharc.load_model('run/model');"
        "print(len(model.predict(pandas.read_csv('rows.csv'))), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == ["20", "False"]


def test_an_objects_name_is_the_same_in_every_process_and_follows_all_its_code(tmp_path):
    script = """
import functools, layers
from fedsharc.core.own_code import adopt
class Wide(layers.Base):
    def width(self): return 2 * super().width() if "a" in {"a", "b"} else 0
parts = Wide, functools.partial(layers.Base, 1), lambda: layers.Base()
print(*(adopt(part, "model").split()[1] for part in parts))
"""

    def names(width, comment=""):
        (tmp_path / "layers.py").write_text(f"{comment}\nWIDTH = {width}\nclass Base:\n def width(self): return WIDTH")
        return subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, text=True).split()

    assert (first := names(4)) == names(4, "# a comment")
    assert not set(first) & set(names(64))


def test_a_pipeline_that_scales_first_selects_as_its_last_step(traffic, tmp_path):
    selectors = SelectKBest(k=4), make_pipeline(MinMaxScaler(), SelectKBest(k=4))
    small = {"model": "tree", "sites": 1, "top_k": 0}
    runs = [fedsharc.simulate(traffic, out=tmp_path / str(id(each)), selector=each, **small) for each in selectors]
    assert set(runs[0].summary.features.voted) == set(runs[1].summary.features.voted)


def test_an_edited_neighbour_counts_in_the_next_run(traffic, own_file, tmp_path):
    def parameters(out):
        return fedsharc.simulate(traffic, out=tmp_path / out, model=own_file, **SMALL).summary.delivered.cost.parameters

    before = parameters("before")
    own_file.with_name("layers.py").write_text(LAYERS.replace("16", "17"))
    assert parameters("after") - before == 4 + 1 + 2 + 8


def test_a_real_site_runs_only_the_very_file_that_its_policy_lists(traffic_files, own_file, tmp_path):
    sites, settings = Sites(traffic_files[0], tmp_path), SMALL | {"sites": 3, "model": str(own_file)}
    for name in sites.enrolled:
        (tmp_path / name / "mine.py").write_text(OWN_FILE)
        (tmp_path / name / "layers.py").write_text(LAYERS + "# edited" * (name == "site-2"))
        sites.set_policy(name, code=["mine.py"])
    with pytest.raises((InputError, fedsharc.RunError), match=r"site-2.*lists no mine\.py"):
        sites.train(out="refused", **settings)

    (tmp_path / "site-2" / "layers.py").write_text(LAYERS)
    sites.train(**settings)
    fedsharc.simulate(traffic_files[0], out=tmp_path / "simulated", **settings)
    assert sites.model("site-2") == sites.model("simulated")


@pytest.mark.long
@pytest.mark.parametrize("engine", ["ray", "flwr", "deployment"])
def test_files_give_the_same_model_in_every_engine(traffic_files, own_file, tmp_path, engine):
    settings = QUICK | {"model": own_file, "selector": own_file, "strategy": EXAMPLES / "fedbn.py", "top_k": 0}
    local = fedsharc.simulate(traffic_files[0], out=tmp_path / "local", **settings)
    command = ["simulate", "--config", local.path / "settings.toml", "--engine", engine, "--out", tmp_path / "run"]
    subprocess.run([sys.executable, "-m", "fedsharc", *command], check=True)
    assert (
        fedsharc.load_run(tmp_path / "run").model.bundle.model.fingerprint() == local.model.bundle.model.fingerprint()
    )
