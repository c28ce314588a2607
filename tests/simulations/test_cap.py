"""The cap on each class's training rows."""

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations import population
from fedsharc.simulations.assignment import assign
from tests.federations import BOOSTING, QUICK, sites_of

# The column says nothing, so the right probability of a flood is 0.9 for every row.
FRAME = pd.DataFrame({"x": np.random.default_rng(0).random(20_000), "label": ["flood"] * 18_000 + ["benign"] * 2_000})


def pooled(part, **changes):
    """The hashes that all the sites hold of a part."""
    return np.sort(np.concatenate([site.rows[part].hashes for site in sites_of(FRAME, **changes)])).tolist()


def test_the_cap_thins_only_the_training_rows_of_large_classes():
    (capped,), (whole,) = sites_of(FRAME, sites=1, class_cap=2000), sites_of(FRAME, sites=1, class_cap=0)
    benign, floods = np.bincount(whole.rows.train.labels)
    assert np.bincount(capped.rows.train.labels).tolist() == [benign, pytest.approx(2000, rel=0.05)]
    assert (np.bincount(capped.rows.train.labels) + capped.rows.set_aside).tolist() == [benign, floods]
    for part in ("validation", "test"):
        assert capped.rows[part].hashes.tolist() == whole.rows[part].hashes.tolist()


def test_the_kept_rows_do_not_depend_on_who_holds_them():
    assert pooled("train", class_cap=2000, sites=1) == pooled("train", class_cap=2000, sites=4, partition="dirichlet")


@pytest.mark.parametrize("method", [QUICK, BOOSTING], ids=["network", "boosting"])
def test_the_probabilities_are_corrected_for_the_cap_and_the_run_says_so(method, tmp_path):
    method = method | {"fixed_features": "x", "top_k": 0, "balance": 0, "shift_logits": False}
    run = fedsharc.simulate(FRAME, out=tmp_path, class_cap=2000, **method)
    assert run.model.predict_proba(FRAME)[:, 1].mean() == pytest.approx(0.9, abs=0.015)
    assert any("capped at about 2,000" in notice and "% of flood" in notice for notice in run.summary.notices)


def test_a_site_alone_and_rows_in_a_mapped_file_equal_the_usual_ones(monkeypatch):
    settings = resolve_settings({"data": "frame", "sites": 3, "class_cap": 2000})
    assignment = assign(settings, FRAME)
    usual = population.populate(assignment, settings).only(1)
    monkeypatch.setattr("fedsharc.data.row_groups._MAX_BYTES_IN_MEMORY", 0)
    alone = population.populate(assignment, settings, only=1)
    assert alone.fingerprint() == usual.fingerprint()
    assert (alone.sites["site-2"].test.values == usual.sites["site-2"].test.values).all()
