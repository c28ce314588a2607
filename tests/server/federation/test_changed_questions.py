"""Resuming where the coordinator's own work would come out differently, as on a GPU or after an upgrade."""

import json
import shutil

import numpy as np
import pytest

import fedsharc
from fedsharc.client.ledger import Ledger
from fedsharc.core.atomic import FolderStore
from fedsharc.core.errors import RunError
from fedsharc.models.neural.descent import ServerAdam
from fedsharc.server.training.warm_start import warm_start
from tests.federations import QUICK
from tests.real_sites import Sites
from tests.server.federation.test_resuming import FEW, Interrupt, result, stopped

PRIVATE = FEW | {"epsilon": 8, "sites": 2, "rounds": 12, "teacher_rounds": 0, "top_k": 0, "device": "cpu"}
MASKED = QUICK | FEW | {"sites": 4, "top_k": 0}


def another_machine(monkeypatch):
    def nudged(work):
        def run(*arguments):
            network = work(*arguments)
            return network.with_vector(np.nextafter(network.vector(), np.float32(1)))

        return run

    monkeypatch.setattr("fedsharc.server.training.network.warm_start", nudged(warm_start))
    monkeypatch.setattr(
        "fedsharc.server.dp.training.ServerAdam", type("Other", (ServerAdam,), {"step": nudged(ServerAdam.step)})
    )


def forget_own_results(out):
    """As in a checkpoint of another version."""
    for file in out.glob("checkpoint/*.result"):
        file.unlink()


def stop_in_training(sites, after):
    def exchanged(seconds, is_training, is_replayed):
        Sites.exchanged(sites, seconds, is_training, is_replayed)
        trained.extend([True] * is_training)
        if len(trained) == after:
            raise KeyboardInterrupt

    trained, sites.exchanged = [], exchanged
    with pytest.raises(KeyboardInterrupt):
        sites.train(**MASKED)
    del sites.exchanged


def test_a_warm_start_that_differs_in_its_last_bit_changes_nothing(traffic, tmp_path, monkeypatch):
    unbroken = fedsharc.simulate(traffic, out=tmp_path / "unbroken", **MASKED)
    stopped(traffic, tmp_path / "run", asked := unbroken.summary.exchanges - 9, **MASKED)
    another_machine(monkeypatch)
    resumed = fedsharc.simulate(traffic, out=tmp_path / "run", resume=True, progress=(seen := Interrupt()))
    assert (result(resumed), seen.replayed, seen.notes) == (result(unbroken), asked, [])


def test_a_step_whose_question_changed_is_not_unmasked_for_fewer_sites(traffic_files, tmp_path, monkeypatch):
    stop_in_training(sites := Sites(traffic_files[0], tmp_path, count=4, masking=True), after=2)
    another_machine(monkeypatch)
    forget_own_results(tmp_path / "run")
    stored = {file: file.read_bytes() for file in tmp_path.glob("run/checkpoint/*.exchange")}
    with pytest.raises(RunError, match="site-4 is in a total that may be unmasked"):
        sites.train(resume=True, without=["site-4"])
    assert {file: file.read_bytes() for file in stored} == stored

    # A coordinator that has lost the rounds, and its record of them, still gets no help from the sites.
    careless = shutil.copytree(tmp_path / "run", tmp_path / "careless") / "checkpoint"
    for file in [*sorted(careless.glob("*.exchange"))[-2:], careless / "pledge"]:
        file.unlink()
    with pytest.raises(RunError, match="has helped to unmask this step for site-1, site-2, site-3, site-4"):
        sites.train(resume=True, out="careless")

    sites.train(resume=True, without=[])
    assert any("asked again, from train.network in the stage 'train'" in note for note in sites.notes)


def test_a_round_that_a_site_missed_is_asked_again_without_it(traffic_files, tmp_path, monkeypatch):
    sites = Sites(traffic_files[0], tmp_path, count=4, masking=True)
    sites.lose = lambda name, kind: name == "site-4" and kind and kind.message_type == "train.network"
    stop_in_training(sites, after=1)
    sites.lose = lambda name, kind: False
    another_machine(monkeypatch)
    forget_own_results(tmp_path / "run")
    train = sites.train(resume=True).attendance["train"]
    assert train.answered["site-4"] == train.exchanges - 1


def test_a_private_run_replays_all_that_it_paid_for_on_another_machine(traffic, tmp_path, monkeypatch):
    stopped(traffic, tmp_path, 12, **PRIVATE)
    another_machine(monkeypatch)
    run = fedsharc.simulate(traffic, out=tmp_path, resume=True, progress=(seen := Interrupt()))
    assert (seen.replayed, "asked again" in run.summary.privacy.by_stage) == (12, False)


def test_a_private_total_is_not_used_for_another_question_and_still_counts(traffic, tmp_path, monkeypatch):
    class Watch(Interrupt):
        def begin(self, stage, exchanges):
            self.spent = Ledger(FolderStore(tmp_path / "checkpoint" / "site-0"), "").spent(1e-6)

    stopped(traffic, tmp_path, 12, **PRIVATE)
    another_machine(monkeypatch)
    forget_own_results(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fedsharc.simulate(traffic, out=tmp_path, resume=True, progress=(first := Interrupt(2)))
    assert (first.replayed, first.notes[0][:53]) == (6, "The checkpoint's exchanges 7 to 12 are asked again, f")
    privacy = fedsharc.simulate(traffic, out=tmp_path, resume=True, progress=(last := Watch())).summary.privacy
    assert (last.replayed, last.notes) == (8, [])
    assert privacy.by_stage["asked again"] > 1
    assert 7.5 < last.spent == pytest.approx(privacy.epsilon) and privacy.epsilon <= 8


def test_a_private_run_whose_budget_is_gone_stops_and_keeps_its_totals(traffic, tmp_path, monkeypatch):
    exchanges = fedsharc.simulate(traffic, out=tmp_path / "unbroken", **PRIVATE).summary.exchanges
    stopped(traffic, out := tmp_path / "run", exchanges, **PRIVATE)
    forget_own_results(out)
    with monkeypatch.context() as patch, pytest.raises(RunError, match="too little is left"):
        another_machine(patch)
        fedsharc.simulate(traffic, out=out, resume=True)
    assert len(list(out.glob("checkpoint/*.exchange"))) == exchanges
    assert json.loads((out / "checkpoint" / "run.json").read_text())["format"] == 2
    fedsharc.simulate(traffic, out=out, resume=True, progress=(seen := Interrupt()))
    assert seen.asked == 0
