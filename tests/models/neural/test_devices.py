"""Whole runs on a GPU where there is one, and everywhere on a stand-in that keeps a GPU's rules."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

import fedsharc
from fedsharc.core import hardware
from fedsharc.core.hardware import choose_hardware
from fedsharc.simulations.engines import local_engine
from tests.federations import QUICK
from tests.networks import ON_CUDA
from tests.stand_in_device import StandInDevice

SMALL = QUICK | {"fixed_features": ["Rate", "AVG", "HTTP", "TCP", "UDP", "Std"], "top_k": 4}
RUNS = {
    "default": SMALL,
    "scaffold": SMALL | {"strategy": "scaffold", "rounds": 8, "top_k": 0},
    "private": {name: SMALL[name] for name in ("sites", "rounds", "fixed_features")}
    | {"epsilon": 50, "teacher_rounds": 10, "top_k": 0},
    "own layers": SMALL | {"model": fedsharc.TorchModel(nn.Linear), "personalise": "finetune", "top_k": 0},
}


@pytest.fixture
def on_stand_in(monkeypatch):
    """As MPS, whose rules are CUDA's and one more."""

    def pool(workers):
        return ThreadPoolExecutor(workers, initializer=StandInDevice("mps").__enter__)

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: nullcontext())
    monkeypatch.setattr(local_engine, "ThreadPoolExecutor", pool)
    with StandInDevice("mps"):
        yield


@pytest.mark.parametrize("name", RUNS)
def test_a_run_keeps_a_devices_rules(on_stand_in, traffic, tmp_path, name):
    shorter = {"teacher_rounds": 1} if name == "private" else {"local_steps": 2, "warm_start_steps": 4}
    run = fedsharc.simulate(traffic[::3], out=tmp_path, **RUNS[name] | shorter | {"device": "mps", "rounds": 2})
    assert "mps, float32" in (run.path / "summary.json").read_text()


@pytest.mark.parametrize(
    "fault",
    [
        lambda there: there + torch.ones(2),
        lambda there: there.numpy(),
        lambda there: there.double(),
        lambda there: torch.ones(2)[there > 0],
        lambda there: nn.Linear(2, 2)(there),
        lambda there: torch.as_tensor(np.ones(2), device=there.device),
    ],
)
def test_the_stand_in_catches_what_a_device_would(fault):
    with StandInDevice("mps"):
        there = torch.ones(2).to("mps")
        assert nn.Linear(2, 2).to("mps")(there * 2).cpu().detach().numpy().shape == (2,)
        with pytest.raises((RuntimeError, TypeError), match=r"(?i)mps"):
            fault(there)


@pytest.mark.parametrize("name", [pytest.param(name, marks=ON_CUDA) for name in RUNS])
def test_a_run_on_cuda_scores_as_on_the_cpu(traffic, tmp_path, name):
    on_cpu, on_cuda = (
        fedsharc.simulate(traffic, out=tmp_path / device, **RUNS[name] | {"device": device}).scores.macro_f1
        for device in ("cpu", "cuda")
    )
    assert on_cuda == pytest.approx(on_cpu, abs=0.1)


def test_auto_does_not_trust_a_device_whose_step_fails_or_differs(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    step = hardware._one_step
    for on_cuda, expected in (
        (lambda: step("cpu"), "cuda"),
        (lambda: 1.1 * step("cpu"), "cpu"),
        (lambda: 1 / 0, "cpu"),
    ):
        hardware._is_sound.cache_clear()
        monkeypatch.setattr(
            hardware, "_one_step", lambda device, own=on_cuda: step("cpu") if device == "cpu" else own()
        )
        assert choose_hardware("auto", "float32", 1).device == expected
    hardware._is_sound.cache_clear()
    assert caplog.text.count("so the CPU is used") == 2
