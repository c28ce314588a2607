"""Files as people save them."""

import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsharc.core.errors import InputError
from fedsharc.data.readers import sources, text_tables
from fedsharc.data.readers.notation import Notation
from tests.tables import contents, inspected, read, sensor_export


@pytest.fixture
def frame(traffic):
    return traffic.iloc[::40].reset_index(drop=True)


@pytest.fixture(params=[2**23, 700], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(text_tables, "BLOCK", request.param)


def as_csv(frame, **options):
    return frame.to_csv(**{"index": False} | options).encode()


def zipped(**members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name, member in members.items():
            file.writestr(name, member)
    return archive.getvalue()


SAVED = {
    "parquet.parquet": lambda frame: frame.to_parquet(),
    "parquet of text.parquet": lambda frame: frame.astype(str).to_parquet(),
    "gzip.csv.gz": lambda frame: gzip.compress(as_csv(frame)),
    "unpacked by a browser.csv.gz": as_csv,
    "zip.zip": lambda frame: zipped(**{"x/a.csv": as_csv(frame), "__MACOSX/._a.csv": b"\0", "README.txt": b"a, b"}),
    "byte-order mark.csv": lambda frame: b"\xef\xbb\xbf" + as_csv(frame, lineterminator="\r\n"),
    "excel unicode.txt": lambda frame: frame.to_csv(index=False, sep="\t").encode("utf-16"),
    "old mac.csv": lambda frame: as_csv(frame, lineterminator="\r"),
    "doubled returns.csv": lambda frame: as_csv(frame, lineterminator="\r\r\n"),
    "decimal commas.csv": lambda frame: as_csv(frame, sep=";", decimal=","),
    "quoted decimal commas.csv": lambda frame: as_csv(frame, decimal=","),
    "thousands.csv": lambda frame: as_csv(frame, float_format=lambda value: f"{value:,.17g}"),
    "semicolons.csv": lambda frame: b"sep=;\n" + as_csv(frame, sep=";"),
    "all quoted.csv": lambda frame: as_csv(frame, quoting=csv.QUOTE_ALL),
    "padded.csv": lambda frame: as_csv(frame).replace(b",", b" , "),
    "upper case.csv": lambda frame: as_csv(frame).upper(),
    "other order.csv": lambda frame: as_csv(frame.iloc[:, ::-1]),
    "index.csv": lambda frame: as_csv(frame, index=True),
    "title.csv": lambda frame: b"Traffic, plant 2\nExported 2026-01-05\n\n" + as_csv(frame),
    "padded title.csv": lambda frame: b"Traffic" + b"," * (frame.shape[1] - 1) + b"\n" + as_csv(frame),
    "empty rows.csv": lambda frame: as_csv(frame) + (b"," * (frame.shape[1] - 1) + b"\n") * 3,
    "trailing commas.csv": lambda frame: as_csv(frame).replace(b"\n", b",\n"),
    "joined files.csv": lambda frame: as_csv(frame[:9]) + b"\xef\xbb\xbf" + as_csv(frame[9:]),
    "no last line feed.csv": lambda frame: as_csv(frame).rstrip(),
    "cut.csv": lambda frame: as_csv(frame) + b"12,3",
    "cut in quotes.csv": lambda frame: as_csv(frame) + b'12,"3',
    "notes with line breaks.csv": lambda frame: as_csv(frame.assign(note='a\n\n"b",c')),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_rows(frame, tmp_path, blocks, name):
    (tmp_path / "clean.csv").write_bytes(as_csv(frame))
    (tmp_path / name).write_bytes(SAVED[name](frame))
    assert contents(read(tmp_path / name)) == contents(read(tmp_path / "clean.csv"))


@pytest.mark.parametrize("name", [name for name in SAVED if name != "notes with line breaks.csv"])
def test_so_does_a_table_of_no_known_layout(tmp_path, name):
    (tmp_path / "clean.csv").write_bytes(as_csv(sensor_export(200)))
    (tmp_path / name).write_bytes(SAVED[name](sensor_export(200)))
    clean, saved = (read(tmp_path / file, label="verdict") for file in ("clean.csv", name))
    assert (saved.hashes.tolist(), saved.labels.tolist()) == (clean.hashes.tolist(), clean.labels.tolist())


def test_no_file_is_read_twice(frame, tmp_path):
    frame.to_csv(tmp_path / "a.csv")
    assert len(read(tmp_path, tmp_path / "a.csv").labels) == len(frame)


def test_each_fault_of_a_dirty_csv_is_counted_and_no_unknown_label_becomes_benign(frame, tmp_path, blocks):
    header, line = as_csv(frame.head(1)).splitlines()
    cells = line.rsplit(b",", 1)[0]
    rest = cells.split(b",", 1)[1]
    lines = [b"A title", header, cells + b",DoS\x96SYN_Flood", header, b"", b"Infinity," + rest + b",XSS"]
    lines += [b"," + rest + b",XSS", cells + b",Teardrop", cells + b",", line[:20]]
    (tmp_path / "dirty.csv").write_bytes(b"\n".join(lines))
    found = inspected(tmp_path)
    assert found.classes == {"DoS": 1, "Web": 2, "Teardrop": 1}
    assert found.missing == found.infinite == {"Header_Length": 1}
    reasons = ["line above the header", "repeated header", "blank line", "cut last line", "no label"]
    assert found.left_out == dict.fromkeys(reasons, 1)


def test_a_fault_deep_in_a_file_is_placed_on_its_line(frame, tmp_path, blocks):
    lines = [b"A title", b"", *as_csv(frame).splitlines()]
    lines[39] = b"x" + lines[39]
    (tmp_path / "a.csv").write_bytes(b"\r\n".join(lines))
    with pytest.raises(InputError, match=r"a\.csv, line 40: 'x.*' in column 'Header_Length' is not a number"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("shown", "cell", "value"),
    [
        ("0,5", "1,234", 1.234),
        ("0,5", "1.234", 1234),
        ("0.5", "1,234", 1234),
        ("0.5", "1.234", 1.234),
        ("7", "1.234,5", 1234.5),
        ("7", "1 234", 1234),
        ("7", "-0,25", -0.25),
        ("7", "4,58E8", 4.58e8),
        ("7", "TRUE", 1),
    ],
)
def test_a_number_is_read_as_the_files_other_numbers_show(shown, cell, value):
    assert Notation.shown_by([shown], default="").number(cell) == value


@pytest.mark.parametrize(("shown", "cell"), [(["7"], "1,234"), (["7"], "1.234"), (["0,5", "0,7", "7.0"], "1.234")])
def test_a_number_with_two_readings_is_refused(shown, cell):
    with pytest.raises(ValueError, match="decimal sign or a thousands separator"):
        Notation.shown_by(shown, default="").number(cell)


def test_a_fraction_that_excel_took_for_thousands_is_refused():
    with pytest.raises(ValueError, match="not a number"):
        Notation.shown_by(["0.5"], default="").number("3.298.071.530")


@given(st.floats(allow_nan=False))
def test_any_float_survives_either_decimal_sign(value):
    assert Notation(".").number(repr(value)) == Notation(",").number(repr(value).replace(".", ",")) == value


def test_values_past_float32_are_clipped_and_not_lost(tmp_path):
    pd.DataFrame({"x": [1e300, -1e300, -0.0], "label": "a"}).to_csv(tmp_path / "a.csv", index=False)
    dataset, largest = read(tmp_path), np.finfo(np.float32).max
    assert dataset.values(dataset.tables[0].segments[0])["x"].tobytes() == np.float32([largest, -largest, 0]).tobytes()


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.csv", lambda text: b"", "is empty"),
        ("a.csv", lambda text: text.splitlines()[0], "no usable rows"),
        ("a.csv", lambda text: b"a,b\n1,2\n", "no known layout.*--label"),
        ("a.csv", lambda text: text.split(b"\n", 1)[1], "40 columns and no header"),
        ("a.csv", lambda text: text.replace(b"Number,", b"Rate,"), "two columns are named 'Rate'"),
        ("a.csv", lambda text: text.replace(b",Label", b",Kind"), "has no 'Label' column"),
        ("a.csv", lambda text: text.replace(b"\n", b"\n1,", 1), "line 2: has 41 cells"),
        ("a.csv", lambda text: text.replace(b"\n", b'\n"', 1), "line 2: its quotes do not pair"),
        ("a.csv", lambda text: text + b"1" * 200_000, "line 48: is longer than the limit"),
        ("a.csv", lambda text: b"a," * 1500 + b"label\n" + b"1," * 1500 + b"x", "1,501 columns, and the limit"),
        ("a.csv", lambda text: b"x,label\n" + b"".join(b"1,a%d\n" % n for n in range(200)), "limit of 128"),
        ("a.csv.gz", lambda text: gzip.compress(text)[:-30], "cannot be read"),
        ("a.zip", lambda text: text, "cannot be read"),
        ("a.parquet", lambda text: text, "cannot be read"),
        ("a.xlsx", lambda text: zipped(sheet=text), "Save the table as CSV"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause(frame, tmp_path, name, spoil, message):
    (tmp_path / name).write_bytes(spoil(as_csv(frame)))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "pack"), [("a.csv.gz", gzip.compress), ("a.zip", lambda text: zipped(**{"a.csv": text}))]
)
def test_a_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch, name, pack):
    monkeypatch.setattr(sources, "FREE_EXPANSION", 2**20)
    (tmp_path / name).write_bytes(pack(b"x,label\n" + b"1,a\n" * 2**20))
    with pytest.raises(InputError, match="unpacks to over 200 times its size"):
        read(tmp_path / name)


@given(st.lists(st.tuples(st.integers(0, 400), st.binary(max_size=3), st.integers(0, 30)), min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused_with_a_message(tmp_path_factory, edits):
    text, file = as_csv(sensor_export(20)), tmp_path_factory.mktemp("fuzz") / "a.csv"
    for place, inserted, removed in edits:
        text = text[:place] + inserted + text[place + removed :]
    file.write_bytes(text)
    try:
        assert inspected(file, label="verdict").rows <= 20 + len(edits)
    except InputError as error:
        assert str(error).startswith(str(file))
