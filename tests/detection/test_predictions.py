import numpy as np
import pandas as pd
import pytest

from fedsharc.core.errors import InputError
from fedsharc.data.layouts.layout import load_layout
from tests.tables import detect


def test_column_order_and_extra_columns_change_nothing(run, traffic):
    rearranged = traffic.iloc[:, ::-1].assign(**{"rate[pkt,s]": 1})
    assert (run.model.predict_proba(rearranged) == run.model.predict_proba(traffic)).all()


def test_the_models_own_columns_are_enough(run, traffic):
    assert (run.model.predict(traffic[run.model.feature_names_in_]) == run.model.predict(traffic)).all()


def test_the_other_edition_is_refused_with_the_differences(run):
    with pytest.raises(InputError, match=r"is ciciot2023-46.*has flow_duration.*lacks Time_To_Live"):
        run.model.predict(pd.DataFrame(1.0, [0], load_layout("ciciot2023-46").columns))


def test_a_missing_column_is_named(run, traffic):
    name = run.model.feature_names_in_[0]
    with pytest.raises(InputError, match=f"lacks the model's columns {name}"):
        run.model.predict(traffic.drop(columns=name))


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300])
def test_missing_and_extreme_values_still_give_probabilities(run, value):
    probabilities = run.model.predict_proba(pd.DataFrame(value, [0], run.model.feature_names_in_))
    assert probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize(("name", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)])
def test_each_input_row_is_written_in_order_with_its_prediction(run, traffic, traffic_files, tmp_path, name, read):
    detect(run.model, traffic_files[0], tmp_path / name)
    written = read(tmp_path / name)
    pd.testing.assert_frame_equal(written.iloc[:, :-3], traffic, check_dtype=False)
    assert written.predicted.tolist() == run.model.predict(traffic).tolist()
    np.testing.assert_allclose(written.confidence, run.model.predict_proba(traffic).max(axis=1), rtol=1e-6)


def test_text_stays_text_in_a_spreadsheet(run, traffic, tmp_path):
    traffic.head(3).assign(**{"=note": ["=1+1", "-5", "@x"]}).to_parquet(tmp_path / "in.parquet")
    detect(run.model, tmp_path / "in.parquet", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["'=note"].tolist() == ["'=1+1", "-5", "'@x"]


def test_the_input_is_never_overwritten(run, traffic_files):
    with pytest.raises(InputError, match="would be overwritten"):
        detect(run.model, traffic_files[1], traffic_files[1])


def test_the_users_own_cells_pass_through_unchanged(run, traffic, tmp_path):
    cells = ["007", "1e5", "12345678901234567", "", "NA"]
    traffic.head(5).assign(flow=cells).to_csv(tmp_path / "in.csv", index=False)
    detect(run.model, tmp_path / "in.csv", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False).flow.tolist() == cells

    indexed = traffic.head(2).assign(flow=pd.array([12345678901234567, None])).set_axis(pd.Index([7, 3], name="place"))
    indexed.to_parquet(tmp_path / "in.parquet")
    detect(run.model, tmp_path / "in.parquet", tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet", dtype_backend="numpy_nullable")
    assert (written.place.tolist(), written.flow[0]) == ([7, 3], 12345678901234567)


def test_a_row_without_values_keeps_its_place_and_gets_no_prediction(run, traffic, tmp_path):
    rows = traffic[run.model.feature_names_in_].head(3).astype(float)
    rows.iloc[0, 0] = rows.iloc[1] = np.nan
    rows.to_csv(tmp_path / "in.csv")
    found = detect(run.model, tmp_path / "in.csv", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").predicted.isna().tolist() == [False, True, False]
    assert (found.incomplete, found.empty) == (1, 1)


def test_a_folders_files_share_their_columns_and_are_named(run, traffic, tmp_path):
    (tmp_path / "in").mkdir()
    traffic.head(1).to_csv(tmp_path / "in" / "a.csv", index=False)
    traffic.head(1).rename(columns=str.upper).to_csv(tmp_path / "in" / "b.csv", index=False)
    detect(run.model, tmp_path / "in", tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert written.columns.tolist() == [*traffic.columns, "source_file", "far_from_training", "predicted", "confidence"]
    assert written.source_file.tolist() == ["a.csv", "b.csv"]
