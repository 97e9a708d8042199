"""The sample of a dataset, and of files too large to read."""

import json
from pathlib import Path

import pytest

from preflight.rehearsal.child.rider import large_files, sampling
from preflight.rehearsal.child.rider.orders import Orders
from preflight.rehearsal.child.rider.ride import Ride
from preflight.rehearsal.transcript import read_events

ROWS = [{"text": "x" * (5000 if number == 1234 else number % 97), "number": number} for number in range(4000)]


@pytest.mark.parametrize("dump", [json.dumps, lambda rows: "\r\n".join(map(json.dumps, rows))], ids=["array", "lines"])
def test_a_large_file_is_read_in_part(tmp_path, monkeypatch, dump):
    monkeypatch.setattr(large_files, "_WINDOW_BYTES", 500)
    (tmp_path / "rows.json").write_text(dump(ROWS), encoding="utf-8")
    copy = large_files.sampled_copy([str(tmp_path / "rows.json")], str(tmp_path))
    rows = [json.loads(line) for line in Path(copy.path).read_bytes().splitlines()]
    assert all(row == ROWS[row["number"]] for row in rows) and copy.share < 0.2
    assert len(rows) / copy.share == pytest.approx(len(ROWS), rel=0.15)


@pytest.mark.parametrize(("name", "limit"), [("a.jsonl", 2**30), ("a.jsonl", 1), ("a.parquet", 1)])
def test_a_sample_has_the_longest_row_and_short_ones(tmp_path, monkeypatch, name, limit):
    datasets = pytest.importorskip("datasets")
    whole, path = datasets.Dataset.from_list(ROWS), str(tmp_path / name)
    whole.to_parquet(path) if name.endswith("parquet") else whole.to_json(path)
    monkeypatch.setattr(sampling, "_LARGEST_READ_WHOLE", limit)
    monkeypatch.setattr(sampling, "_SCAN_SECONDS", 600)
    monkeypatch.setattr(sampling, "_real_rows", [])
    given = {"path": "parquet" if name.endswith("parquet") else "json", "data_files": path, "split": "train"}
    ride = Ride(Orders(str(tmp_path), str(tmp_path), str(tmp_path)))
    sample = sampling._load(ride, datasets.load, datasets.load_dataset, {**given, "cache_dir": str(tmp_path / "cache")})
    lengths = sorted(map(len, sample["text"]))
    assert (len(sample), lengths[-1]) == (256, 5000) and lengths[0] < 3 and not sample.cache_files
    assert read_events(str(tmp_path))[-1]["rows"] == pytest.approx(4000, rel=0.01)
