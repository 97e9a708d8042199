import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.base.errors import InputError
from preflight.job.configs import read_config
from preflight.job.formats.documents import read_document
from preflight.job.formats.yaml_text import parse_yaml
from tests.setups import run_python

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)

CLEAN = "# 微调\nrun_name: 输出\nlearning_rate: 1e-4\nbf16: true\nsave_strategy: 'no'\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_save_it(save, encoding):
    path = save(CLEAN.replace("\n", "\r\n").replace("'", ""), "配置/训练.yaml", encoding)
    assert read_config(path).train_args == {
        "run_name": "输出",
        "learning_rate": 1e-4,
        "bf16": True,
        "save_strategy": "no",
    }


def test_values_stay_those_of_json(save):
    text = "run: 2024-01-02\nat: 12:30\n7: 1_000\nbase: &base {a: 1}\nmine: {<<: *base, b: ~}"
    expected = {"run": "2024-01-02", "at": "12:30", "7": 1000, "base": {"a": 1}, "mine": {"a": 1, "b": None}}
    assert read_document(save(text)) == expected


@pytest.mark.parametrize(("name", "text"), [("args", '{"a": 1}'), ("args.txt", "a: 1"), ("args.yml", "{a: 1}")])
def test_the_name_need_not_tell_the_syntax(save, name, text):
    assert read_document(save(text, name)) == {"a": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "limit of 20,000 values"),
        (MERGE_BOMB, "limit of 20,000 values"),
        ("a: &a [*a]", "limit of 20,000 values"),
        ("a: " + "[" * 50_000, "limit of 32 levels"),
        ("a: b\n" * 60_000, "limit of 256 KiB"),
        ("a: !!python/tuple [1]", "only plain values"),
        ("a: !!int x", "not valid YAML"),
        ("a: 1\n\tb: 2", "at line 2"),
        ("a: 1\n---\nb: 2", "at line 2"),
        ("a:\n\xa0\xa0b: 2", "line 2: it has a no-break space"),
        ("a: 1\nb\uff1a2", "line 2: it has a full-width colon"),
        ("just words", "key: value"),
        (" \n", "is empty"),
    ],
    ids=len,
)
def test_bad_yaml_names_the_cause(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_document(save(text))


def test_deep_json_is_refused(save):
    with pytest.raises(InputError, match="limit of 32 levels"):
        read_document(save('{"a":' * 33 + "1" + "}" * 33, "deep.json"))


def test_another_encoding_is_named_as_the_cause(save):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_document(save(CLEAN, encoding="gbk"))


def test_json_needs_no_pyyaml(save):
    code = "import sys; from preflight.job.configs import read_config; read_config(sys.argv[1]); print(*sys.modules)"
    loaded = run_python("-c", code, save('{"bf16": true}', "args.json")).stdout.split()
    assert b"json" in loaded
    assert b"yaml" not in loaded


words = st.text("abcxyz_ 输出:#-", max_size=8)
plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e20, 1e20) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=10,
)


@seeded
@given(plain)
def test_what_pyyaml_or_json_writes_is_read_back(value):
    assert parse_yaml(yaml.safe_dump(value, allow_unicode=True).encode(), "x") == value
    assert parse_yaml(json.dumps(value).encode(), "x") == value


@seeded
@given(st.text("a1e:-[]{},&*!<?|>'\"\\U #\n.", max_size=30))
def test_any_text_gives_json_values_or_one_line(text):
    try:
        json.dumps(parse_yaml(text.encode(), "x"))
    except InputError as error:
        assert "\n" not in str(error)
