"""A user's own method, at the sites and at the coordinator."""

import copy

import numpy as np
import pytest
import torch

import fedsharc
from fedsharc import InputError, RunError, Strategy
from tests.federations import PLAIN
from tests.own_code.test_own_models import EXAMPLES, Lstm
from tests.server.federation.test_resuming import FEW, result, stopped
from tests.test_manual import blocks

SMALL = PLAIN | FEW | {"top_k": 0, "sites": 3, "precision": "float32"}


def ends_in_log_softmax(features, classes):
    return torch.nn.Sequential(torch.nn.Linear(features, classes), torch.nn.LogSoftmax(1))


@pytest.fixture
def weights(traffic, tmp_path_factory):
    def trained(**settings):
        run = fedsharc.simulate(traffic, out=tmp_path_factory.mktemp("run"), **SMALL | settings)
        return run.model.bundle.model.vector()

    return trained


def test_a_pull_written_as_local_is_fedprox(weights):
    def local(site):
        site.train(correct=lambda gradient, moved: gradient + site.params["mu"] * moved)

    own = weights(strategy=Strategy(local=local, params={"mu": 0.0}), params={"mu": 0.5})
    np.testing.assert_array_equal(own, weights(strategy="fedprox", proximal_mu=0.5))
    assert not np.allclose(own, weights())


@pytest.mark.parametrize("build", [Lstm, torch.nn.Linear, ends_in_log_softmax])
@pytest.mark.long
def test_local_gets_the_module_as_written_and_leaves_nothing_on_it(weights, build):
    def usual(site):
        assert site.model.state_dict().keys() == build(4, 8).state_dict().keys()
        site.model = copy.deepcopy(site.model)
        site.train()

    def meddling(site):
        site.model.register_forward_hook(lambda module, inputs, logits: 0.5 * logits)
        next(site.model.parameters()).requires_grad_(False)
        site.train()

    model = fedsharc.TorchModel(build)
    fedavg = weights(model=model)
    assert not np.allclose(weights(model=model, strategy=Strategy(local=meddling)), fedavg)
    np.testing.assert_allclose(weights(model=model, strategy=Strategy(local=usual)), fedavg, atol=1e-5)


def test_moon_without_its_weight_is_fedavg(weights):
    fedavg = weights()
    np.testing.assert_allclose(weights(strategy=EXAMPLES / "moon.py", params={"mu": 0}), fedavg, atol=1e-4)
    assert np.abs(weights(strategy=EXAMPLES / "moon.py") - fedavg).max() > 1e-3


def test_fedbn_resumes_with_each_sites_own_layers(traffic, tmp_path):
    settings = SMALL | {"model": EXAMPLES / "fedbn.py", "strategy": EXAMPLES / "fedbn.py", "rounds": 5}
    unbroken = fedsharc.simulate(traffic, out=tmp_path / "unbroken", **settings)
    stopped(traffic, tmp_path / "run", 9, **settings)
    assert result(fedsharc.simulate(traffic, out=tmp_path / "run", resume=True)) == result(unbroken)
    fedavg = fedsharc.simulate(traffic, out=tmp_path / "fedavg", **settings | {"strategy": "fedavg"})
    assert result(fedavg)[0] != result(unbroken)[0]


def test_state_sums_and_broadcasts_arrive_under_masking(weights):
    seen = []

    def local(site):
        site.state["visits"] = site.state.get("visits", 0) + 1
        return {"visits": site.state["visits"], "heard": site.shared.get("told", torch.zeros(1))}

    def step(update, state, settings, round):
        seen.append((round.index, round.sites, round.sums["visits"][0], round.sums["heard"][0]))
        return update, {"told": np.array([10.0 * (round.index + 1)])}

    sums = {"visits": 1, "heard": 1}
    weights(strategy=Strategy(step, local=local, sums=lambda *_: sums, broadcast=["told"]), masking=True)
    names = ("site-1", "site-2", "site-3")
    assert seen == [(0, names, 3, 0), (1, names, 6, 30), (2, names, 9, 60)]


@pytest.mark.long
def test_the_manuals_strategies_train(traffic, tmp_path):
    for index, code in enumerate(blocks("how-to/write-a-strategy.md", "python")):
        (file := tmp_path / f"strategy_{index}.py").write_text(code)
        rounds = fedsharc.simulate(traffic, out=tmp_path / file.stem, **SMALL | {"strategy": file}).rounds
        assert rounds.validation_loss.is_monotonic_decreasing


def test_faults_name_their_cause(weights):
    with pytest.raises(InputError, match=r"params\.nu: the strategy moon\.py has mu, temperature"):
        weights(strategy=EXAMPLES / "moon.py", params={"nu": 1})
    with pytest.raises(RunError, match=r"`local` failed .*ZeroDivisionError"):
        weights(strategy=Strategy(local=lambda site: 1 / 0))
    with pytest.raises(RunError, match=r"has no gradient.*test_own_strategies\.py, line"):
        weights(strategy=Strategy(local=lambda site: site.train(penalty=lambda *_: site.vector().square().sum())))


def test_a_round_is_scored_at_all_sites_whichever_trained(traffic, tmp_path):
    skewed = SMALL | {"partition": "dirichlet", "dirichlet_alpha": 0.1}
    all_sites, some = (
        fedsharc.simulate(traffic, out=tmp_path / str(share), participation=share, **skewed).rounds
        for share in (1, 0.34)
    )
    assert some.validation_loss[0] == all_sites.validation_loss[0]
    assert some.bytes_per_site.is_monotonic_increasing
    assert some.bytes_per_site.iloc[-1] <= all_sites.bytes_per_site.iloc[-1]


def test_the_examples_are_short():
    assert max(len(file.read_text().splitlines()) for file in EXAMPLES.glob("*.py")) < 60
