import gzip

import numpy as np
import pandas as pd
import pytest

from fedsharc.shared.data.layout import load_layout
from fedsharc.shared.data.rows import read_dataset
from fedsharc.shared.data.tables import find_files, read_table
from fedsharc.shared.errors import InputError


def read(*paths, task="category", keep_artefacts=False):
    return read_dataset(map(read_table, find_files(paths)), task, keep_artefacts)


@pytest.fixture
def frame(traffic):
    return traffic.iloc[::40]


def test_csv_gzip_parquet_and_reordered_columns_give_the_same_rows(frame, tmp_path):
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "b.csv.gz", index=False)
    frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "c.csv", encoding="utf-8-sig", lineterminator="\r\n"
    )
    first, *others = (read(file).rows for file in sorted(tmp_path.iterdir()))
    for rows in others:
        assert rows.hashes.tolist() == first.hashes.tolist()
        assert rows.labels.tolist() == first.labels.tolist()
    assert len(read(tmp_path, tmp_path / "c.csv").rows) == 3 * len(frame)


def test_each_fault_of_a_dirty_csv_is_counted_and_no_unknown_label_becomes_benign(frame, tmp_path):
    header, line = frame.head(1).to_csv(index=False).encode().splitlines()
    cells = line.rsplit(b",", 1)[0]
    infinite = b"Infinity," + cells.split(b",", 1)[1]
    lines = [
        cells + b",DoS\x96SYN_Flood",
        header,
        b"",
        infinite + b",XSS",
        cells + b",Teardrop",
        cells + b",",
        line[:20],
    ]
    (tmp_path / "dirty.csv").write_bytes(b"\n".join([header, *lines]))
    dataset = read(tmp_path)
    assert [dataset.classes[label] for label in dataset.rows.labels] == ["DoS", "Web"]
    assert np.isnan(dataset.rows.values).sum(axis=1).tolist() == [0, 1]
    reasons = ["repeated header", "blank line", "cut last line", "unknown label 'Teardrop'", "no label"]
    assert dataset.left_out == dict.fromkeys(reasons, 1)


def test_the_three_tasks_have_2_8_and_34_classes():
    layout = load_layout("ciciot2023-46")
    assert [len(layout.classes(task)) for task in ("binary", "category", "fine")] == [2, 8, 34]
    assert [layout.class_of_label(task)["XSS"] for task in ("binary", "category", "fine")] == ["Attack", "Web", "XSS"]


def test_artefacts_are_dropped_unless_asked_for(frame, tmp_path):
    frame.to_parquet(tmp_path / "a.parquet")
    dropped = set(read(tmp_path, keep_artefacts=True).columns) - set(read(tmp_path).columns)
    assert dropped == {"Number", "Tot sum", "ack_count", "syn_count", "fin_count", "rst_count"}


def test_the_editions_are_not_mixed(frame, tmp_path):
    frame.to_csv(tmp_path / "a.csv")
    pd.DataFrame(1.0, [0], load_layout("ciciot2023-46").columns).assign(label="XSS").to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"b\.csv: is ciciot2023-46, but the other rows are ciciot2023-39"):
        read(tmp_path)


def test_the_fine_task_refuses_category_labels(frame, tmp_path):
    frame.assign(Label="Web").to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="Use --task category"):
        read(tmp_path, task="fine")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.csv", lambda text: b"", "first line is empty"),
        ("a.csv", lambda text: text.splitlines()[0], "no usable rows"),
        ("a.csv", lambda text: b"a,b\n1,2\n", "not that of a known layout"),
        ("a.csv", lambda text: text.replace(b"Rate,", b"Speed,"), "lacks the columns Rate"),
        ("a.csv", lambda text: text.replace(b",Label", b",Kind"), "has no 'Label' column"),
        ("a.csv", lambda text: text.replace(b"\n", b"\nx", 1), "line 2: 'x.*' in column 'Header_Length'"),
        ("a.csv", lambda text: text.replace(b"\n", b"\n1,", 1), "line 2 has 41 cells"),
        ("a.csv.gz", lambda text: gzip.compress(text)[:-30], "cannot be read"),
        ("a.parquet", lambda text: text, "cannot be read"),
        ("a.xlsx", lambda text: text, "Save the table as"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause(frame, tmp_path, name, spoil, message):
    (tmp_path / name).write_bytes(spoil(frame.to_csv(index=False).encode()))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)
