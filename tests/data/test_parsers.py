import csv
import gzip
import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.data.scanner import json_rows as json_module
from preflight.data.scanner.json_rows import json_rows
from preflight.data.scanner.rows import ROW_LIMIT, Flaw, RefusedError, UnreadableError
from preflight.data.scanner.text_rows import plain_rows, table_rows
from tests.data.samples import lines_of, places, scanned, write

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
rows_of_json = st.lists(st.fixed_dictionaries({"text": st.text(), "x": scalars | st.lists(scalars)}), min_size=1)
ROWS = [{"prompt": "你好", "completion": "hello"}, {"prompt": "b", "completion": ""}]
TEXTS = {
    "训练.jsonl": lines_of(ROWS),
    "训练.json": "[" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS) + "]",
    "训练.csv": "prompt,completion\n你好,hello\nb,\n",
    "训练.tsv": "prompt\tcompletion\n你好\thello\nb\t\n",
}


def read_json(text, chunk=7):
    with patch.object(json_module, "CHUNK", chunk):
        return list(json_rows(io.StringIO(text)))


@seeded
@given(rows_of_json, st.integers(1, 40), st.sampled_from([None, 2]), st.booleans())
def test_every_form_of_json_gives_its_rows_wherever_a_chunk_ends(rows, chunk, indent, escapes):
    def dump(value):
        return json.dumps(value, indent=indent, ensure_ascii=escapes)

    holder = {"type": "text_only", "instances": rows, "tags": ["a"], "version": 12345}
    with patch.object(json_module, "_HEAD", 70):
        for text in (dump(rows), dump(holder), "\n".join(map(dump, rows))):
            assert [row for _, row in read_json(text, chunk)] == rows


@seeded
@given(rows_of_json, st.data())
def test_a_cut_line_is_named_and_the_others_are_read(rows, data):
    lines = [json.dumps(row) for row in rows]
    cut = data.draw(st.integers(0, len(lines) - 1))
    lines[cut] = lines[cut][: data.draw(st.integers(1, len(lines[cut]) - 1))]
    with patch.object(json_module, "_HEAD", 20):
        read = dict(read_json("\n".join(lines)))
    assert isinstance(read.pop(cut + 1), Flaw)
    assert read == {number: row for number, row in enumerate(rows, 1) if number != cut + 1}


@seeded
@given(st.text('[]{}",:\\ 1ae', max_size=20))
def test_an_array_is_read_only_if_it_is_json(rest):
    def accepts(parse, error):
        try:
            parse("[" + rest)
        except error:
            return False
        return True

    assert accepts(read_json, UnreadableError) == accepts(json.JSONDecoder(strict=False).decode, ValueError)


@seeded
@given(st.lists(st.tuples(*[st.text('ab中,"\t\n ;')] * 2)), st.sampled_from(",\t"))
def test_a_table_gives_what_was_written(rows, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([("a", "b"), *rows])
    file.seek(0)
    assert [(row["a"], row["b"]) for _, row in table_rows(file, delimiter)] == rows


@seeded
@given(st.lists(st.text("a中 \u2028", max_size=4)))
def test_plain_text_keeps_its_line_numbers(lines):
    expected = [(number, {"text": line}) for number, line in enumerate(lines, 1) if line.strip()]
    assert list(plain_rows(io.StringIO("\n".join(lines)))) == expected


@pytest.mark.parametrize("name", TEXTS)
def test_files_as_people_save_them_read_as_clean_ones(tmp_path, name):
    text = TEXTS[name]
    clean = scanned(write(tmp_path / name, text))
    assert (clean.rows, clean.layout, list(clean.faults)) == (2, "prompt/completion", ["empty"])
    marked = scanned(write(tmp_path / name, text.encode("utf-8-sig")))
    assert bool(marked.faults.pop("marked-array", None)) == text.startswith("[")
    assert marked == clean
    for content in (text.replace("\n", "\r\n"), text.replace("\n", "\r"), text + "\n\n"):
        assert scanned(write(tmp_path / name, content)) == clean
    assert scanned(write(tmp_path / f"{name}.gz", gzip.compress(text.encode()))) == clean
    redirected = scanned(write(tmp_path / name, text.encode("utf-16")))
    assert redirected.faults["encoding"].detail == "UTF-16"
    assert (redirected.rows, redirected.faults["empty"]) == (2, clean.faults["empty"])


def test_rows_that_hold_lists_of_objects_are_not_taken_for_a_holder(tmp_path):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}]
    assert scanned(write(tmp_path / "a.jsonl", lines_of([{"messages": turns}]))).rows == 1
    assert scanned(write(tmp_path / "a.jsonl", lines_of([{"dialogue": turns}] * 2))).rows == 2
    assert scanned(write(tmp_path / "a.json", json.dumps({"test": ROWS[:1], "train": ROWS}))).rows == 2


GOOD = '{"text": "a"}\n'
LOADER_CASES = [
    ("a.jsonl", GOOD + "\n" + GOOD + GOOD.strip() + '{\n"text": "b"\n}', None),
    ("a.json", '\ufeff[{"text": "a\tb"}]', None),
    ("a.csv", 'text,n\n"a"b,1\nshort\n', None),
    ("a.jsonl", GOOD + '{"text": "a\tb"}\n', "line 2"),
    ("a.jsonl", GOOD + GOOD.replace("}", "},"), "line 2"),
    ("a.jsonl", GOOD + "\ufeff" + GOOD, "line 2"),
    ("a.jsonl", GOOD + '"text"\n', "line 2"),
    ("a.jsonl", GOOD + '{"text": "\\ud83d"}\n', "line 2"),
    ("a.jsonl", (GOOD + '{"text": "中文"}\n').encode("gbk"), "line 2"),
    ("a.jsonl", GOOD.encode("utf-16"), "a.jsonl"),
    ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "a.jsonl"),
    ("a.jsonl.gz", gzip.compress(GOOD.encode() * 99)[:-12], "a.jsonl.gz"),
    ("a.json", '[\n{"text": "a"},\n{"text": ', "line 3"),
    ("a.csv", "text,n\na,1\nb,2,3\n", "line 3"),
    ("a.csv", 'text,n\na,1\n"b,2\nc,3\n', "line 3"),
]


@pytest.mark.parametrize(("name", "content", "place"), LOADER_CASES, ids=range(len(LOADER_CASES)))
def test_a_file_is_unreadable_exactly_where_datasets_fails(tmp_path, name, content, place):
    path = write(tmp_path / name, content)
    faults = places(scanned(path))
    assert (faults.get("unreadable") or faults.get("encoding") or faults.get("not-object")) == (
        [place] if place else None
    )

    datasets = pytest.importorskip("datasets")
    load = datasets.Dataset.from_csv if name.endswith("csv") else datasets.Dataset.from_json
    if place:
        with pytest.raises((datasets.exceptions.DatasetGenerationError, ValueError, EOFError)):
            load(path, cache_dir=str(tmp_path / "cache"))
    else:
        assert len(load(path, cache_dir=str(tmp_path / "cache"))) == scanned(path).rows


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "中文"}\n'.encode("gbk"), "not-utf8"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "lfs-pointer"),
        ("a.jsonl.gz", gzip.compress(GOOD.encode() * 99)[:-12], "cut-short"),
        ("a.json", '[{"text": "a"}', "cut-short"),
        ("a.json", '[{"text": "a"},', "cut-short"),
        ("a.json", '[{"text": "a"} {"text": "b"}]', "bad-row"),
        ("a.jsonl", GOOD + "{text}\n", "bad-row"),
        ("a.jsonl", '{"text": "\\ud83d"}\n', "bad-row"),
        ("a.csv", "text,n\nb,2,3\n", "bad-row"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_has_a_cause(tmp_path, name, content, cause):
    assert scanned(write(tmp_path / name, content)).faults["unreadable"].cause == cause


@pytest.mark.parametrize(
    ("name", "start", "filler", "complaint"),
    [("a.jsonl", '{"text": "', "a", "longer than"), ("a.txt", "", "a", "longer than"), ("a.json", "", "[", "nested")],
)
def test_input_past_a_limit_is_refused(tmp_path, name, start, filler, complaint):
    with pytest.raises(RefusedError, match=f"{name}: line 1 .*{complaint}"):
        scanned(write(tmp_path / name, start + filler * (ROW_LIMIT + 100)))


def test_lines_that_are_arrays_are_valid_json_but_no_rows(tmp_path):
    assert places(scanned(write(tmp_path / "a.jsonl", lines_of([ROWS, ROWS])))) == {"not-object": ["line 1", "line 2"]}


def test_a_file_of_nonsense_is_not_read_to_its_end(tmp_path):
    data = scanned(write(tmp_path / "a.jsonl", "{'text': 1}\n" * 5000))
    assert (data.complete, data.faults["unreadable"].rows) == (False, 1000)
