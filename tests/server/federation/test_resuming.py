"""Resumed equals unbroken."""

import resource
import signal

import pytest

import fedsharc
from fedsharc.core.errors import InputError, RunError
from fedsharc.core.progress import Progress
from tests.federations import BOOSTING, PLAIN, QUICK

FEW = {"fixed_features": ["Rate", "AVG", "HTTP", "Time_To_Live"], "top_k": 3, "rounds": 3}


class Interrupt(Progress):
    """Ctrl-C once that many exchanges have been put to the sites."""

    def __init__(self, after=-1):
        self.after, self.asked, self.replayed, self.notes = after, 0, 0, []

    def exchanged(self, seconds, is_training, is_replayed):
        self.asked, self.replayed = self.asked + (not is_replayed), self.replayed + is_replayed
        if self.asked == self.after:
            raise KeyboardInterrupt

    def note(self, text):
        self.notes.append(text)


def stopped(traffic, out, after, **settings):
    with pytest.raises(KeyboardInterrupt):
        fedsharc.simulate(traffic, out=out, progress=Interrupt(after), **settings)


def result(run):
    summary = run.summary
    return run.model.bundle.fingerprint(), summary.exchanges, summary.bytes_per_site, summary.attendance


@pytest.mark.parametrize(
    "settings",
    [QUICK | FEW, BOOSTING | FEW, PLAIN | FEW | {"strategy": "scaffold"}, PLAIN | FEW | {"strategy": "median"}],
    ids=["network", "boosting", "scaffold", "median"],
)
def test_a_run_stopped_again_and_again_equals_the_unbroken_one_and_asks_nothing_twice(traffic, tmp_path, settings):
    unbroken = fedsharc.simulate(traffic, out=tmp_path / "unbroken", **settings)
    stopped(traffic, tmp_path / "run", 8, **settings)
    stopped(traffic, tmp_path / "run", 6, resume=True)
    resumed = fedsharc.simulate(traffic, out=tmp_path / "run", resume=True, progress=(last := Interrupt()), **settings)
    assert result(resumed) == result(unbroken)
    assert (last.replayed, last.asked) == (14, unbroken.summary.exchanges - 14)
    assert {file.name for file in resumed.path.iterdir()} == {file.name for file in unbroken.path.iterdir()}


def test_a_damaged_exchange_is_asked_again(traffic, tmp_path):
    unbroken = fedsharc.simulate(traffic, out=tmp_path / "unbroken", **PLAIN | FEW)
    stopped(traffic, tmp_path / "run", 9, **PLAIN | FEW)
    file = tmp_path / "run" / "checkpoint" / "000007.exchange"
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    resumed = fedsharc.simulate(traffic, out=tmp_path / "run", resume=True, progress=(last := Interrupt()))
    assert (result(resumed), last.replayed) == (result(unbroken), 7)


def test_a_disk_that_takes_no_more_loses_nothing(traffic, tmp_path):
    class FillDisk(Progress):
        def begin(self, stage, exchanges):
            if stage == "train":
                resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with pytest.raises(RunError, match=r"cannot be written .* Make room there.\n.*--resume"):
            fedsharc.simulate(traffic, out=tmp_path, progress=FillDisk(), **PLAIN | FEW)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    run = fedsharc.simulate(traffic, out=tmp_path, resume=True, progress=(last := Interrupt()))
    assert last.replayed == run.summary.attendance["survey"].exchanges


def test_resuming_refuses_other_rows_other_settings_and_a_finished_run(traffic, run, tmp_path):
    stopped(traffic, tmp_path, 3, **QUICK)
    with pytest.raises(InputError, match="started on other rows"):
        fedsharc.simulate(traffic[1:], out=tmp_path, resume=True)
    with pytest.raises(InputError, match=r"rounds: the run in .* has 4, and cannot go on with 9"):
        fedsharc.simulate(traffic, out=tmp_path, resume=True, rounds=9)
    with pytest.raises(InputError, match="is finished"):
        fedsharc.simulate(out=run.path, resume=True)
    assert len(list(tmp_path.glob("checkpoint/*.exchange"))) == 3
