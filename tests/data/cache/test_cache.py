import os
import stat

import pytest

from fedsharc.core.errors import InputError
from fedsharc.data.readers import text_tables
from tests.tables import contents, read


@pytest.fixture
def file(traffic, tmp_path):
    traffic.iloc[::10].to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr("fedsharc.data.cache.parser.CACHED_FROM_BYTES", 0)
    monkeypatch.setattr(text_tables, "BLOCK", 5000)


def written(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.*")}


def test_a_small_input_leaves_nothing_on_disk_and_a_cached_one_reads_the_same(file, cache, request):
    file.write_text(file.read_text() + "\n1,2")
    in_memory = read(file)
    assert not cache.exists()
    request.getfixturevalue("all_are_large")
    first, after_first = read(file), written(cache)
    second = read(file)
    assert len(after_first) > 5
    assert written(cache) == after_first
    assert contents(first) == contents(second) == contents(in_memory)
    assert first.left_out == second.left_out == {"blank line": 1, "cut last line": 1}
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(file, cache, all_are_large):
    before, dates = read(file), file.stat()
    file.write_text(file.read_text().replace("SqlInjection", "XSS         "))
    os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert set(contents(before)[1]) - set(contents(read(file))[1]) == {"SqlInjection"}
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize("pattern", ["1.arrow", "index.json", "*.npy"])
def test_a_damaged_entry_is_made_again(file, cache, all_are_large, pattern):
    before = contents(read(file))
    damaged = next(cache.rglob(pattern))
    damaged.write_bytes(damaged.read_bytes()[:50])
    assert contents(read(file)) == before


def test_a_deleted_files_rows_leave_the_cache(file, cache, all_are_large):
    read(file)
    read(file.rename(file.with_name("b.csv")))
    assert len(list(cache.iterdir())) == 1


def test_a_fault_is_still_one_when_it_comes_from_the_cache(file, cache, all_are_large):
    file.write_text(file.read_text() + "x" + ",1" * 39 + "\n")
    for _ in range(2):
        with pytest.raises(InputError, match="is not a number"):
            read(file)
        assert len(list(cache.iterdir())) == 1


def test_a_cache_that_cannot_be_written_is_named(file, all_are_large, monkeypatch):
    monkeypatch.setenv("FEDSHARC_CACHE", str(file))
    with pytest.raises(InputError, match="set FEDSHARC_CACHE to another folder"):
        read(file)
