import json

import pytest

from preflight.job.formats.first_rows import first_rows

ROWS = [{"prompt": "Grüße,\nyou", "answer": "b"}, {"prompt": "c", "answer": "d"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.json", json.dumps(ROWS, indent=2)),
        ("rows.json", json.dumps([*ROWS, {"prompt": "long" * 2**19}])),
        ("rows.JSONL", "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("rows.csv", 'prompt,answer\r\n"Grüße,\nyou",b\r\nc,d\r\n'),
    ],
    ids=["array", "long array", "lines", "table"],
)
def test_the_first_whole_rows_are_read(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert first_rows(str(tmp_path / name)) == ROWS


@pytest.mark.parametrize(("name", "content"), [("a.parquet", b"{}"), ("a.json", b"[1]"), ("a.json", b"\xff\xfe{")])
def test_any_other_file_has_no_rows(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert first_rows(str(tmp_path / name)) == []
