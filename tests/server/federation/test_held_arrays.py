import numpy as np

import fedsharc
from fedsharc.client import app
from fedsharc.shared.envelope import Envelope
from fedsharc.shared.held_arrays import HeldArrays, SentArrays
from tests.federations import QUICK
from tests.server.federation.test_resuming import FEW, result

CONSTANT = np.arange(1000.0)


def test_only_what_all_the_asked_sites_were_sent_is_left_out():
    sent, held = SentArrays(), HeldArrays()
    first, second = (Envelope(arrays={"constant": CONSTANT, "weights": CONSTANT + turn}) for turn in (1, 2))
    sent.note(first, "ab")
    assert sent.shortened(second, "abc").size == 16_000
    assert (short := sent.shortened(second, "ab")).size == 8000
    assert held.completed(short) is None
    held.completed(first)
    assert held.completed(short).to_bytes() == second.to_bytes()


def test_sites_that_forget_every_array_give_the_same_run(traffic, tmp_path, monkeypatch):
    class Forgetful(HeldArrays):
        def completed(self, envelope):
            missed.append(bool(envelope.held))
            return HeldArrays().completed(envelope)

    settings, missed = QUICK | FEW | {"sites": 3, "masking": True}, []
    usual = fedsharc.simulate(traffic, out=tmp_path / "usual", **settings)
    monkeypatch.setattr(app, "_held", Forgetful())
    assert result(fedsharc.simulate(traffic, out=tmp_path / "forgetful", **settings)) == result(usual)
    assert any(missed)
