import pytest

from preflight.base import cache
from preflight.base.cache import cached, file_stamp


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFLIGHT_CACHE", str(tmp_path / "缓存"))
    return tmp_path / "缓存"


def test_a_hit_is_not_computed_and_reads_like_the_miss():
    assert cached("thing", ("key", 1), lambda: (1, None)) == [1, None]
    assert cached("thing", ("key", 1), pytest.fail) == [1, None]


def test_a_new_key_replaces_the_old_one(folder):
    assert [cached("thing", key, lambda key=key: key * 2) for key in (1, 2, 3)] == [2, 4, 6]
    assert [path.name for path in folder.iterdir()] == ["thing.json"]


def test_a_new_version_of_preflight_misses(monkeypatch):
    cached("thing", "key", lambda: "old")
    monkeypatch.setattr(cache, "__version__", "999")
    assert cached("thing", "key", lambda: "new") == "new"


@pytest.mark.parametrize("content", [b"", b'{"key": ', b"[]", b"{}", b"\xff\xfe\xfd"])
def test_a_corrupt_file_is_a_miss_and_is_rewritten(folder, content):
    folder.mkdir()
    (folder / "thing.json").write_bytes(content)
    assert cached("thing", "key", lambda: 5) == 5
    assert cached("thing", "key", pytest.fail) == 5


def test_an_unwritable_cache_is_a_miss(folder):
    folder.write_text("a file where the folder should be")
    assert [cached("thing", "key", lambda value=value: value) for value in (1, 2)] == [1, 2]


def test_a_failed_write_leaves_no_draft(folder):
    (folder / "thing.json").mkdir(parents=True)
    assert cached("thing", "key", lambda: 5) == 5
    assert [path.name for path in folder.iterdir()] == ["thing.json"]


def test_a_stamp_follows_the_file(tmp_path):
    path = tmp_path / "file"
    assert file_stamp(str(path)) is None
    path.write_text("one")
    before = file_stamp(str(path))
    path.write_text("three")
    assert file_stamp(str(path)) != before
