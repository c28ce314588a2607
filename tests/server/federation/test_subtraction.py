"""An honest but curious coordinator keeps every masked total, and tries to rebuild a site's lone rows from them."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.subtraction import likeliest_bins
from fedsharc.client.real_site import RealSite
from fedsharc.client.secret_sample import SHARE, SecretSample
from fedsharc.client.site_files import SiteFiles
from fedsharc.data.row_hashes import hash_rows
from fedsharc.data.split import assign_parts
from fedsharc.features.histograms import count_cells
from fedsharc.privacy.keys import new_key
from fedsharc.server.federation.federation import Federation
from fedsharc.shared.messages.trees import GrowForest
from tests.real_sites import NAMES, Sites

COLUMNS, CLASSES = ["a", "b", "c", "d"], [f"class {index}" for index in range(20)]
SMALL = {"sites": 4, "selector": "none", "top_k": 0, "device": "cpu"}
TREE = SMALL | {"model": "tree", "leaves": 2, "shift_logits": False}
NETWORK = SMALL | {"rounds": 1, "warm_start_steps": 4, "refit_steps": 0}


def made_up(rows, seed):
    """That many rows of each class, spread over some twenty powers of two."""
    rng, labels = np.random.default_rng(seed), np.tile(np.arange(len(CLASSES)), rows)
    values = 2 ** rng.normal(labels[:, None] / 4, 4, (len(labels), len(COLUMNS)))
    return pd.DataFrame(values.astype("float32"), columns=COLUMNS).assign(label=np.array(CLASSES)[labels])


def one_training_row_of_each_class():
    rows = made_up(10, seed=9)
    is_training = assign_parts(hash_rows({name: rows[name].to_numpy() for name in COLUMNS}), 0, 0) == 0
    return rows[is_training].groupby("label").head(1).set_index("label").loc[CLASSES].reset_index()


LONE = one_training_row_of_each_class()


class Coordinator:
    """Of four masked sites. The last holds one row of each class."""

    def __init__(self, home, monkeypatch, samples):
        self.home, self.totals, self.share, self.stops_at = home, [], SHARE if samples else 1, lambda question: False
        labels = ", ".join(f'"{name}" = ["{name}"]' for name in CLASSES)
        (home / "layout.toml").write_text(f'label_column = "label"\ncolumns = {COLUMNS}\nlabels = {{{labels}}}')
        made_up(2, seed=8).to_parquet(home / "test.parquet")
        self.sites, self.keys = Sites.of(home, dict.fromkeys(NAMES)), {name: new_key() for name in NAMES}
        for seed, name in enumerate(NAMES):
            (home / name).mkdir()
            self.sites.set_policy(name, secret_sample=samples)
            self.give(name, LONE if name == "site-4" else made_up(120, seed))
        total = Federation.total

        def keep(federation, question, *arguments, **options):
            if self.stops_at(question):
                raise KeyboardInterrupt
            self.totals.append((question, total(federation, question, *arguments, **options)))
            return self.totals[-1][1]

        monkeypatch.setattr(Federation, "total", keep)

    def give(self, name, rows):
        rows.to_parquet(file := self.home / f"{name}.parquet")
        files = SiteFiles(data=str(file), test=str(self.home / "test.parquet"), layout=str(self.home / "layout.toml"))
        self.sites.sites[name] = RealSite(name, files, self.home / name, self.keys[name])

    def run(self, until, **settings):
        """The totals, from the start, up to the first question for which `until` holds."""
        self.totals, self.stops_at = [], until
        with pytest.raises(KeyboardInterrupt):
            self.sites.train(**settings)
        return self.totals

    def first_histograms(self, **settings):
        """The lone rows' cells [classes, columns], and each class's counts in the cells."""
        question, totals = self.run(lambda _: len(self.totals) == 3, **settings)[-1]
        cells = count_cells(LONE[COLUMNS].to_numpy(), np.arange(len(CLASSES)), len(CLASSES), question.grid)
        return cells.argmax(axis=2), totals["counts"]

    def advantage(self, truth, without, with_rows):
        """The share of the bins that it gets right, less that of guessing the class's commonest."""
        return np.mean(likeliest_bins(without, with_rows, self.share) == truth) - np.mean(without.argmax(-1) == truth)


def across_two_runs(coordinator):
    truth, with_rows = coordinator.first_histograms(out="second", **TREE)
    return coordinator.advantage(truth, coordinator.first_histograms(without=["site-4"], **TREE)[1], with_rows)


def from_rows_that_a_site_gains(coordinator):
    """They are not alone in their class, so only the sample covers them."""
    truth, without = coordinator.first_histograms(without=["site-4"], **TREE)
    coordinator.give("site-1", pd.concat([made_up(120, 0), LONE]))
    return coordinator.advantage(
        truth, without, coordinator.first_histograms(out="second", without=["site-4"], **TREE)[1]
    )


def from_a_trees_root(coordinator):
    def binned(values):
        return np.eye(256, dtype=int)[root.binning.bins.codes(values)]

    survey, counts = coordinator.run(lambda question: isinstance(question, GrowForest), **TREE)[-1]
    root, totals = coordinator.run(lambda _: len(coordinator.totals) == 7, resume=True, without=["site-4"])[-1]
    with_rows = np.einsum("kce,ecb->kcb", counts["counts"], binned(survey.grid.T))
    without = np.zeros_like(with_rows)
    for column, cells in zip(root.columns[0], np.split(totals["counts"][:, 1:], root.starts[1:-1]), strict=True):
        without[:, column, : len(cells)] = cells.T
    return coordinator.advantage(binned(LONE[COLUMNS].to_numpy()).argmax(axis=2), without, with_rows)


def from_the_mixtures(coordinator):
    coordinator.run(lambda _: len(coordinator.totals) == 7, **NETWORK)
    (step, before), (_, after) = coordinator.run(lambda _: len(coordinator.totals) == 8, resume=True, without="site-4")[
        6:
    ]
    ranks = np.array([before[f"first {label}"].sum(0) - after[f"first {label}"].sum(0) for label in range(20)])
    bins = step.encoding.bins
    guesses = np.abs(step.encoding.ranks[:, :-1] - ranks[:, :, None]).argmin(axis=2)
    others = bins.codes(pd.concat(made_up(120, seed) for seed in range(3))[COLUMNS].to_numpy()).reshape(-1, 20, 4)
    commonest, truth = np.eye(256)[others].sum(axis=0).argmax(axis=2), bins.codes(LONE[COLUMNS].to_numpy())
    return np.mean(guesses == truth) - np.mean(commonest == truth)


@pytest.mark.parametrize("attack", [across_two_runs, from_a_trees_root, from_the_mixtures])
@pytest.mark.parametrize("samples", [False, True], ids=["control", "default"])
def test_lone_rows_cannot_be_had_by_subtraction(tmp_path, monkeypatch, attack, samples):
    advantage = attack(Coordinator(tmp_path, monkeypatch, samples))
    assert advantage <= 0.1 if samples else advantage > 0.8


@pytest.mark.parametrize("samples", [False, True], ids=["control", "default"])
def test_nor_can_rows_that_a_site_gains_between_two_runs(tmp_path, monkeypatch, samples):
    # The bound is wider, since the sites' secrets are not seeded and these rows do count.
    advantage = from_rows_that_a_site_gains(Coordinator(tmp_path, monkeypatch, samples))
    assert advantage < 0.25 if samples else advantage > 0.8


def test_a_sample_lasts_for_its_run_and_cohort_and_holds_no_tiny_class():
    hashes, store = np.arange(10_000, dtype=np.uint64), {}
    hashes[:12], labels = np.arange(12) // 6, (np.arange(10_000) >= 12).astype(int)
    first, again, smaller, later = (
        SecretSample.of(*given).keeps(hashes, labels)
        for given in ((store, "abc"), (store, "cba"), (store, "ab"), ({}, "abc"))
    )
    assert (first == again).all() and not first[:12].any()
    assert [first.mean(), (first != smaller).mean(), (first != later).mean()] == pytest.approx(
        [0.9, 0.18, 0.18], abs=0.025
    )
