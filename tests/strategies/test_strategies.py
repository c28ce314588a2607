import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

import fedsharc
from fedsharc.core.errors import InputError
from fedsharc.core.hardware import Hardware
from fedsharc.deployment.flower.process import assume_identity
from fedsharc.models.neural.descent import Examples, LocalBatches, descend
from fedsharc.models.neural.local_work import Descent
from fedsharc.server.configuration import resolve_settings
from fedsharc.strategies import load_strategy
from fedsharc.strategies.fedprox import proximal_pull
from tests.federations import PLAIN

FIRST_UPDATE = "import fedsharc\nstrategy = fedsharc.Strategy(combine=lambda updates, rows, settings: updates[0])"
UPDATES = np.random.default_rng(0).normal(size=(3, 10, 4))  # [round, site, weight]


def ours(name, updates):
    strategy, settings, state, weights = load_strategy(name), resolve_settings({"strategy": name}), {}, 0
    for singles in updates:
        update = strategy.combine(singles, np.ones(10), settings) if strategy.combine else singles.mean(axis=0)
        change, state = strategy.step(update, state, settings)
        weights = weights + change
    return weights


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("fedavg", lambda: flower.FedAvg()),
        ("fedavgm", lambda: flower.FedAvgM(server_momentum=0.9)),
        ("fedyogi", lambda: flower.FedYogi()),
        ("median", lambda: flower.FedMedian()),
        ("trimmed-mean", lambda: flower.FedTrimmedAvg(beta=0.2)),
        ("krum", lambda: flower.Krum(num_malicious_nodes=2)),
    ],
)
def test_three_rounds_equal_flowers(name, theirs):
    assume_identity(1)
    strategy, weights = theirs(), np.zeros(4)
    for index, singles in enumerate(UPDATES, 1):
        current = ArrayRecord([weights])
        strategy.current_arrays = {"0": weights} if name == "fedyogi" else current
        contents = [
            RecordDict({"arrays": ArrayRecord([weights + update]), "metrics": MetricRecord({"num-examples": 1})})
            for update in singles
        ]
        replies = [Message(content, reply_to=Message(RecordDict(), 2, "train")) for content in contents]
        (weights,) = strategy.aggregate_train(index, replies)[0].to_numpy_ndarrays()
    # Flower starts Yogi's variance at 0, and the paper at tau squared.
    np.testing.assert_allclose(ours(name, UPDATES), weights, rtol=0.02 if name == "fedyogi" else 1e-9)


def test_fedadam_by_hand():
    # After one update of 1: mean 0.1, variance 0.99e-6 + 0.01.
    assert ours("fedadam", np.ones((1, 1, 1))) == pytest.approx(0.01 * 0.1 / (np.sqrt(0.01000099) + 0.001))


def test_fedprox_on_two_weights_by_hand():
    module = torch.nn.Linear(1, 2, bias=False)
    module.weight.data.zero_()
    batch = Examples(torch.ones(1, 1), torch.zeros(1, dtype=torch.long))
    descent = Descent(optimiser="sgd", learning_rate=1, focal_alpha=(1, 1), focal_gamma=0, clip_norm=0)
    descend(
        module,
        LocalBatches(batch, [np.array([0])] * 2),
        descent,
        Hardware(),
        corrections=[partial(proximal_pull, 0.4)],
    )
    # Step 1 gives (0.5, -0.5). Step 2 adds 1 - sigmoid(1), less mu times the distance.
    moved = 0.5 + 1 / (1 + np.e) - 0.4 * 0.5
    assert module.weight.flatten().tolist() == pytest.approx([moved, -moved])


def test_the_strategy_in_the_docs_runs_from_a_file_of_its_own(traffic, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "how-to" / "write-a-strategy.md").read_text(encoding="utf-8")
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    settings = PLAIN | {"fixed_features": ["Rate", "AVG", "HTTP"], "top_k": 0, "sites": 5, "scaling_sites": 1}
    run = fedsharc.simulate(traffic, out=tmp_path / "run", **settings | {"strategy": str(tmp_path / "mine.py")})
    assert run.scores.macro_f1 > 0.3


@pytest.mark.parametrize(("text", "message"), [("x = 1", "defines no strategy"), ("x =", "SyntaxError")])
def test_a_faulty_strategy_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.py: .*{message}"):
        load_strategy(str(tmp_path / "mine.py"))


@pytest.mark.parametrize("part", [{"pooled_share": 0.5}, {"refit_steps": 1}, {"control_variates": True}])
@pytest.mark.parametrize("strategy", ["median", "own.py"])
def test_no_plain_sum_may_bypass_a_strategy_that_combines(traffic, tmp_path, monkeypatch, strategy, part):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(FIRST_UPDATE)
    with pytest.raises(InputError, match=f"{next(iter(part))}: .* bypass the strategy {strategy}"):
        fedsharc.simulate(traffic, out="run", strategy=strategy, **part)
    assert not Path("run").exists()


def test_the_report_says_when_a_strategy_read_each_update_in_spite_of_masking(traffic, tmp_path):
    (tmp_path / "own.py").write_text(FIRST_UPDATE)
    settings = PLAIN | {"fixed_features": ["Rate"], "top_k": 0, "rounds": 1, "sites": 3, "masking": True}
    run = fedsharc.simulate(traffic, out=tmp_path / "run", **settings | {"strategy": str(tmp_path / "own.py")})
    page = run.report.read_text()
    assert run.summary.privacy.single_updates
    assert "read each site's own update" in page and "only their totals" not in page
