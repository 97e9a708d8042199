import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from preflight.base.errors import InputError
from preflight.matrix.load import build_matrix, load_matrix, parse_matrix
from preflight.matrix.validate import CONDITIONS
from preflight.rules.judge import judge
from tests.rules.builders import facts

ROOT = Path(__file__).parents[2]
ENTRY = """format = 1
[[bad]]
id = "example"
title = "An example"
when = { packages = { peft = ">=0.17" }, quant = "4bit", os = "linux" }
problem = "{peft} fails on the {gpu} in {quant}."
symptom = "Boom"
install = ["peft<0.17"]
evidence = "ran"
sources = ["https://example.org"]
"""


def test_a_new_entry_needs_no_code():
    added = build_matrix(parse_matrix(ENTRY.encode(), "mine.toml"))
    (finding,) = judge(facts(quant="4bit")._replace(matrix=load_matrix()._replace(bad=added.bad))).findings
    assert finding.message == "peft 0.17.1 fails on the NVIDIA A100 in 4bit."
    assert finding.fix == 'pip install "peft<0.17"'


def test_a_bom_and_crlf_change_nothing():
    assert parse_matrix(ENTRY.replace("\n", "\r\n").encode("utf-8-sig"), "a") == parse_matrix(ENTRY.encode(), "a")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("format = 1", "format = 2", "reads format = 1"),
        ("format = 1", "", "must start with the line format = 1"),
        ("[[bad]]", "[[bad]", "line 2"),
        ("[[bad]]", "[[bads]]", "unknown table 'bads'; did you mean bad?"),
        ("[[bad]]", "[bad]", "bad must be a list"),
        ("symptom", "symptoms", "[[bad]] example: unknown key 'symptoms'; did you mean symptom?"),
        ('sources = ["https://example.org"]', "", "sources is missing"),
        ('["https://example.org"]', '"https://example.org"', "sources must be a list"),
        ('"example"', '"An_Example"', "lower case"),
        ('"example"', "7", "id must be text"),
        ('">=0.17"', '"0.17"', "not a version bound"),
        ('">=0.17"', "0.17", "peft must be text"),
        ('{ peft = ">=0.17" }', "{}", "packages is empty"),
        ('quant = "4bit"', 'quant = "4-bit"', "did you mean 4bit?"),
        ('quant = "4bit"', 'qaunt = "4bit"', "unknown condition 'qaunt'"),
        ('quant = "4bit"', 'trait = "nested_head"', "did you mean nested-head?"),
        ('quant = "4bit"', 'trains = "yes"', "true or false"),
        ('"ran"', '"guessed"', "unknown evidence"),
        ("{peft} fails", "{trl} fails", "unknown placeholder 'trl'"),
        ('install = ["peft<0.17"]', "", "either install or fix"),
        ("format = 1\n", ENTRY, "an earlier entry has this id"),
    ],
)
def test_a_fault_is_one_line_that_names_it(old, new, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)) as caught:
        parse_matrix(ENTRY.replace(old, new).encode(), "mine.toml")
    assert str(caught.value).startswith("mine.toml: ")
    assert "\n" not in str(caught.value)


def test_a_warm_load_parses_no_toml(tmp_path):
    code = (
        "import sys, preflight.matrix.load as m; m.load_matrix(); print({'tomllib', 'tomli'}.isdisjoint(sys.modules))"
    )
    env = {**os.environ, "PREFLIGHT_CACHE": str(tmp_path)}
    outputs = [subprocess.check_output([sys.executable, "-c", code], env=env, cwd=ROOT).strip() for _ in range(2)]
    assert outputs == [b"False", b"True"]


def test_the_manual_names_every_condition_and_its_example_is_valid():
    manual = (ROOT / "docs/matrix.md").read_text(encoding="utf-8")
    assert [name for name in CONDITIONS if f"`{name}`" not in manual] == []
    example = re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]
    assert parse_matrix(f"format = 1\n{example}".encode(), "example")["bad"]
