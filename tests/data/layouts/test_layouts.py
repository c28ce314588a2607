import numpy as np
import pandas as pd
import pytest

from fedsharc.core.errors import InputError
from fedsharc.core.progress import Progress
from fedsharc.data.layouts.layout import built_in_layouts, load_layout
from fedsharc.server.configuration import resolve_settings
from fedsharc.simulations.assignment import assign
from fedsharc.simulations.inputs import inspect_inputs
from tests.tables import contents, inspected, read, sensor_export


def made_up(name, rows=60):
    """Random rows with all of a layout's columns and labels."""
    layout, rng = load_layout(name), np.random.default_rng(0)
    frame = pd.DataFrame({column: rng.random(rows) for column in (*layout.columns, *layout.identifiers)})
    frame = frame.assign(
        **{column: rng.choice(values or [6, 17], rows) for column, values in layout.categorical.items()}
    )
    return frame.assign(**{layout.label_column[0]: np.resize(layout.classes("fine"), rows)})


@pytest.mark.parametrize("layout", built_in_layouts(), ids=lambda layout: layout.name)
def test_each_layout_is_told_from_the_others_and_no_identifier_reaches_a_model(layout, tmp_path):
    made_up(layout.name).to_csv(tmp_path / "rows.csv", index=False)
    dataset = read(tmp_path, keep_artefacts=True)
    assert (dataset.layout.name, dataset.left_out, dataset.columns) == (layout.name, {}, layout.columns)
    assert dataset.dropped == layout.identifiers
    assert read(tmp_path).dropped == layout.identifiers | layout.artefacts
    assert {*layout.artefacts, *layout.categorical} <= set(layout.columns)


def test_the_three_tasks_have_2_8_and_34_classes():
    layout = load_layout("ciciot2023-46")
    assert [len(layout.classes(task)) for task in ("binary", "category", "fine")] == [2, 8, 34]
    assert [layout.class_of_label(task)["XSS"] for task in ("binary", "category", "fine")] == ["Attack", "Web", "XSS"]


@pytest.mark.parametrize("dash", ["\ufffd", "\u2013", "-", "\u00ef\u00bf\u00bd", "\u00e2\u20ac\u201c"])
def test_a_label_is_found_whatever_an_encoding_made_of_its_dash(dash):
    assert load_layout("cicids2017").find_labels([f"Web Attack {dash} XSS"]) == ["Web Attack - XSS"]


def test_the_editions_are_not_mixed(tmp_path):
    made_up("ciciot2023-39").to_csv(tmp_path / "a.csv")
    made_up("ciciot2023-46").to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"b\.csv: is ciciot2023-46, but the other rows are ciciot2023-39"):
        read(tmp_path)


def test_the_fine_task_refuses_category_labels(tmp_path):
    made_up("ciciot2023-39").assign(Label="Web").to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="Use --task category"):
        assign(resolve_settings({"data": str(tmp_path), "task": "fine"}))


def test_a_file_without_a_header_reads_as_its_copies_with_one(tmp_path):
    frame = made_up("nsl-kdd")[list(load_layout("nsl-kdd").header)]
    frame.to_csv(tmp_path / "bare.txt", header=False, index=False)
    frame.rename(columns={"label": "class", "difficulty": "level"}).to_csv(tmp_path / "named.csv", index=False)
    pd.read_csv(tmp_path / "bare.txt", header=None).to_csv(tmp_path / "numbered.csv")
    bare, *copies = (contents(read(file)) for file in sorted(tmp_path.iterdir()))
    assert len(bare[0]) == len(frame)
    assert copies == [bare, bare]


def test_a_download_gives_its_official_split_and_its_other_files_are_passed_over(tmp_path):
    frame = made_up("nsl-kdd")[list(load_layout("nsl-kdd").header)]
    for name, rows in {"KDDTrain+": frame[:40], "KDDTest+": frame[40:], "KDDTest-21": frame[50:]}.items():
        rows.to_csv(tmp_path / f"{name}.txt", header=False, index=False)
    (tmp_path / "README.txt").write_text("Train on one, test on the other.\n")
    dataset = read(tmp_path)
    assert (dataset.first_given_test_row, len(dataset.labels)) == (40, 60)
    assert [note.split(":")[0] for note in dataset.notes[:2]] == [
        "Passed over KDDTest-21.txt",
        "Passed over README.txt",
    ]


def test_a_test_file_inside_the_data_folder_gives_no_training_rows(tmp_path):
    made_up("unsw-nb15", 40).to_csv(tmp_path / "a.csv")
    made_up("unsw-nb15", 20).to_csv(tmp_path / "b.csv")
    assert read(tmp_path, test=str(tmp_path / "b.csv")).first_given_test_row == 40


def test_another_label_column_of_a_known_layout_takes_the_first_ones_place(tmp_path):
    made_up("unsw-nb15").assign(label=[0, 1, 1] * 20).to_csv(tmp_path / "a.csv")
    found = inspected(tmp_path, label="label")
    assert (found.layout, found.classes, found.benign) == ("unsw-nb15", {"0": 20, "1": 40}, "0")
    assert {"attack_cat", "id"} <= found.dropped.keys()


def test_a_copy_that_lacks_columns_keeps_what_its_layout_knows(tmp_path):
    made_up("ciciot2023-46").drop(columns="Rate").to_csv(tmp_path / "a.csv")
    assert "IAT" in inspected(tmp_path).dropped


def test_a_users_layout_groups_labels_and_drops_columns(tmp_path):
    sensor_export().replace("flood", "FLD").to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "plant.toml").write_text(
        'label_column = "Verdict"\nbenign = "Fine"\nidentifiers.noise = "a serial number"\nspellings.FLD = "flood"\n'
        '[labels]\nFine = "normal"\nBad = ["flood"]'
    )
    found = inspected(tmp_path, layout=str(tmp_path / "plant.toml"))
    counts = sensor_export().verdict.value_counts()
    assert (found.layout, found.features, found.dropped) == ("plant", ["service", "size"], {"noise": "a serial number"})
    assert found.classes == {"Fine": counts["normal"], "Bad": counts["flood"], "scan": counts["scan"]}
    assert "These labels are not in the layout plant, and count as attacks: scan." in found.notes


def test_a_saved_layout_reads_the_same_and_is_never_overwritten(tmp_path):
    sensor_export().to_csv(tmp_path / "a.csv")
    changes, file = {"data": str(tmp_path / "a.csv"), "label": "verdict"}, tmp_path / "saved.toml"
    inspect_inputs(changes, Progress(), file)
    assert contents(read(tmp_path, layout=str(file))) == contents(read(tmp_path, label="verdict"))
    with pytest.raises(InputError, match="Choose another name"):
        inspect_inputs(changes, Progress(), file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('label = "verdict"', "label_column: is missing"),
        ('label_column = "verdict"\ndrop = ["noise"]', "drop: no such key"),
        ('label_column = "verdict"\nidentifiers.nose = "typo"', "has no column 'nose'"),
        ('label_column = "verdict"\nbenign = "good"', "no row is labelled 'good'"),
        ('label_column = "verdict"\ncolumns = ["size", "verdict"]', "also the label"),
        ('label_column = "verdict"\ncolumns = ["service"]', "'.*' in column 'service' is not a number"),
        ('label_column = "verdict"\nlabels = {a = "scan", b = "Scan"}', "listed twice"),
    ],
)
def test_a_faulty_layout_is_refused(tmp_path, text, message):
    sensor_export().to_csv(tmp_path / "a.csv")
    (tmp_path / "plant.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path, layout=str(tmp_path / "plant.toml"))


@pytest.mark.parametrize(
    ("labels", "classes", "benign"),
    [
        (["Normal", "normal ", "Normal", "Scan"], {"Normal": 30, "Scan": 10}, "Normal"),
        (["1", "-1", "1.0", "-1"], {"1": 20, "-1": 20}, None),
        (["0", "1", "2", "2"], {"0": 10, "1": 10, "2": 20}, None),
        (["正常", "攻击", "攻击", ""], {"正常": 10, "攻击": 20}, None),
    ],
)
def test_labels_that_no_layout_knows_become_classes_and_benign_only_without_doubt(tmp_path, labels, classes, benign):
    pd.DataFrame({"x": np.sin(range(40)), "label": labels * 10}).to_csv(tmp_path / "a.csv")
    found = inspected(tmp_path)
    assert (found.classes, found.benign) == (classes, benign)


def test_a_label_that_the_files_end_cut_is_no_class(tmp_path):
    (tmp_path / "a.csv").write_text(sensor_export().to_csv(index=False) + "dns,90,0.5,flo")
    assert inspected(tmp_path, label="verdict").left_out == {"unknown label 'flo'": 1}
