import numpy as np
import pandas as pd
import pytest

from tests.tables import inspected, read, sensor_export

FRAME = sensor_export()
CLASS, RNG = pd.factorize(FRAME.verdict)[0], np.random.default_rng(1)
ROWS = len(FRAME)


def with_column(folder, cells, name="extra"):
    FRAME.assign(**{name: cells}).to_csv(folder / "a.csv", index=False)
    return folder


@pytest.mark.parametrize(
    ("cells", "looks_like"),
    [
        (8.3e7 + 1000 * CLASS + RNG.normal(0, 100, ROWS), "a clock"),
        (8.3e7 + 1000 * CLASS, "a clock"),
        (1.7e12 + RNG.random(ROWS) * 1e9, "a clock"),
        (pd.date_range("2026-01-01", periods=ROWS, freq="s").strftime("%d/%m/%Y %I:%M:%S %p"), "a clock"),
        (np.arange(ROWS) * 7, "a row number"),
        (RNG.permutation(ROWS), "a row number"),
        (RNG.choice(["192.168.100.147", "192.168.100.149"], ROWS), "an address"),
        (RNG.choice(["aa:bb:cc:00:11:22", "fe80::1"], ROWS), "an address"),
        ([f"C{number:x}z" for number in RNG.integers(2**40, size=ROWS)], "an identifier"),
        ((FRAME.verdict != "normal").astype(int), "a copy of the label"),
        (CLASS * 10.5, "a copy of the label"),
        (FRAME.verdict + RNG.choice(["-a", "-b"], ROWS), "a copy of the label"),
        (CLASS * 2 + RNG.integers(2, size=ROWS), "a copy of the label"),
    ],
)
def test_a_column_that_gives_the_label_away_is_named_and_dropped(tmp_path, cells, looks_like):
    found = inspected(with_column(tmp_path, cells), label="verdict")
    assert found.suspects == found.dropped == {"extra": f"looks like {looks_like}"}
    dataset = read(tmp_path, label="verdict", keep_artefacts=True)
    assert dataset.columns == ("service", "size", "noise")
    assert f"extra looks like {looks_like}" in dataset.notes[1]


@pytest.mark.parametrize(
    "cells",
    [
        (FRAME.verdict == "scan").astype(int),
        np.exp(RNG.normal(15, 4, ROWS)),
        RNG.integers(2**32, size=ROWS),
        RNG.choice([64, 128, 255], ROWS),
    ],
    ids=["one attack's flag", "a huge rate", "large and unordered", "few values"],
)
def test_a_feature_is_not_suspected(tmp_path, cells):
    assert inspected(with_column(tmp_path, cells), label="verdict").suspects == {}


def test_a_quantity_that_tells_the_label_is_named_but_kept(tmp_path):
    found = inspected(with_column(tmp_path, CLASS * 50 + RNG.random(ROWS)), label="verdict")
    assert (list(found.suspects), found.dropped) == (["extra"], {})


def test_duplicates_conflicts_and_useless_columns_by_hand(tmp_path):
    x = [0.5, 0.5, 0.5, 1.5, 1.5, 2.5, 3.5, 4.5]
    pd.DataFrame({"x": x, "same": x, "one": 1, "label": [*"aabaaabb"]}).to_csv(tmp_path / "a.csv", index=False)
    found = inspected(tmp_path)
    assert (found.duplicate_share, found.conflict_share) == (3 / 8, 3 / 8)
    assert (found.features, found.dropped) == (["x"], {"same": "equal to x in every row", "one": "constant"})
