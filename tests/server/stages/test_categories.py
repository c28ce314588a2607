"""Categorical columns, from the survey to `detect`."""

import numpy as np
import pandas as pd
import pytest

import fedsharc
from fedsharc.data.readers.categories import CODES, UNUSED_CODE, category_codes
from fedsharc.features.category_encoder import NO_PLACE, fit_category_order
from fedsharc.simulations.site_files import split_into_files
from tests.federations import BOOSTING, QUICK, sites_of, surveyed
from tests.tables import sensor_export


def counts_of(by_code):
    counts = np.zeros((2, CODES), int)
    counts[:, list(by_code)] = np.array(list(by_code.values())).T
    return counts


def test_a_code_ignores_case_padding_and_how_a_number_is_written():
    codes = category_codes([" TCP", "udp", "17", "17.0", "7,178", "7.178", "gre", "GRE", ""], ["udp", "tcp"])
    assert codes[:4].tolist() == [1, 0, 256 + 17, 256 + 17]
    assert codes[4] == codes[5] != codes[6] == codes[7] >= 512
    assert np.isnan(codes[8])


def test_values_are_ordered_by_their_mix_of_classes_and_the_rare_ones_share_a_place():
    places, codes = fit_category_order(counts_of({0: (100, 0), 1: (0, 100), 2: (70, 30), 3: (3, 9), 4: (3, 9)}))
    assert codes.tolist() in ([0, 2, UNUSED_CODE, 1], [1, UNUSED_CODE, 2, 0])
    assert places[3] == places[4] == places[999] == places[UNUSED_CODE]


def test_too_few_rare_rows_have_no_place():
    places, codes = fit_category_order(counts_of({0: (100, 0), 1: (0, 100), 3: (3, 9)}))
    assert (sorted(codes), places[3], places[999]) == ([0, 1], NO_PLACE, NO_PLACE)


def test_the_order_does_not_depend_on_which_site_saw_which_value():
    frame, skew = sensor_export(), {"partition": "classes", "classes_per_site": 1, "sites": 3}
    pooled, skewed = (surveyed(sites_of(frame, label="verdict", **how))[1] for how in ({"sites": 1}, skew))
    assert skewed.distribution.fingerprint() == pooled.distribution.fingerprint()
    drawn = pooled.distribution.draw(pooled.classes.index("scan"), 1000, np.random.default_rng(0))[:, 0]
    assert np.isin(drawn, category_codes(["ssh", "telnet"], pooled.layout.categorical["service"])).mean() > 0.9


@pytest.mark.parametrize(
    "method",
    [QUICK, BOOSTING, QUICK | {"encoding": "standard", "smote": True, "warm_start_steps": 200}],
    ids=["network", "boosting", "z-scores"],
)
def test_a_categorical_column_works_through_every_stage(method, tmp_path):
    test = sensor_export(300, seed=1)
    test.loc[:4, "service"] = "never seen"
    skew = {"partition": "classes", "classes_per_site": 1, "sites": 3, "top_k": 2}
    run = fedsharc.simulate(sensor_export(), test=test, label="verdict", out=tmp_path, **method | skew)
    assert set(run.summary.models[-1].features) == {"service", "size"}
    assert run.scores.macro_f1 > 0.85
    assert np.mean(run.model.predict(test) == test.verdict) == pytest.approx(run.scores.accuracy)
    rows = pd.DataFrame({"service": ["TELNET ", "new", "other", None], "size": 100, "noise": 0})
    assert run.model.predict(rows)[0] == "scan"
    np.testing.assert_allclose(*run.model.predict_proba(rows)[1:3], atol=1e-6)


def test_the_files_of_a_split_reproduce_a_simulation_of_an_unknown_layout(tmp_path):
    sensor_export().to_csv(tmp_path / "rows.csv")
    method = BOOSTING | {"fixed_features": ["service", "size"], "top_k": 0, "class_cap": 150}
    first = fedsharc.simulate(tmp_path / "rows.csv", label="verdict", out=tmp_path / "first", **method)
    split_into_files({}, first.path / "settings.toml", sites := tmp_path / "sites")
    files = {"test": sites / "test", "layout": str(sites / "layout.toml"), "partition": "files"}
    again = fedsharc.simulate(sites / "train", out=tmp_path / "again", **files, **method)
    assert again.model.bundle.model.fingerprint() == first.model.bundle.model.fingerprint()
