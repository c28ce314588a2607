import numpy as np
import pytest
import shap

from fedsharc.core.errors import InputError
from fedsharc.detection.explanations import explain
from fedsharc.detection.lime import fit_lime
from fedsharc.detection.predictions import open_traffic
from fedsharc.reports.pages import write_explanation


def test_an_explanation_adds_up_to_the_probabilities_and_is_in_the_rows_own_units(run, traffic):
    model, rows = run.model, traffic.iloc[::300]
    found = model.explain(rows)
    assert isinstance(found, shap.Explanation)
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict_proba(rows), atol=1e-5)
    np.testing.assert_allclose(found.data, rows[found.feature_names], rtol=1e-6)
    np.testing.assert_allclose(model.explain(rows.iloc[3:4]).values[0], found.values[3], atol=1e-6)


def test_lime_finds_a_step_in_one_feature():
    quantiles = np.tile(np.arange(64.0)[:, None], 4)
    found = fit_lime(lambda rows: 0.6 * (rows[:, 2] > 48), np.array([3, 20, 60, 40]), quantiles, np.zeros(4, bool))
    np.testing.assert_allclose(found.weights, [0, 0, 0.6, 0], atol=0.002)
    assert (found.low[2], found.high[2], found.low[1], found.high[1]) == (48, np.inf, 16, 32)


def test_the_page_explains_the_chosen_row_and_keeps_text_as_text(run, traffic, tmp_path):
    model, rows = run.model, traffic.iloc[[0, 1, 2, 3]].assign(src_ip="<script>")
    rows.to_csv(tmp_path / "rows.csv")
    found = explain(model, open_traffic(model, tmp_path / "rows.csv"), [3])
    np.testing.assert_allclose(found.rows[0].shap, model.explain(rows).values[2], atol=1e-6)
    write_explanation(found, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 4 + len(found.predicted_rows) + 2
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert model.bundle.layout.descriptions[model.feature_names_in_[0]] in page
    with pytest.raises(InputError, match=r"--row 5: .* Count from 1 to 4"):
        explain(model, open_traffic(model, tmp_path / "rows.csv"), [5])
