import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.base.errors import InputError
from preflight.job.command.options import read_arguments
from preflight.job.command.shell import LENGTH_LIMIT, UNKNOWN, commands_in


def split(text, **environment):
    return [list(command.words) for command in commands_in(text, environment)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a 'b c' \"d e\" f\\ g ''", ["a", "b c", "d e", "f g", ""]),
        ("a \\\r\n  --b 1 \\ \n --c # note", ["a", "--b", "1", "--c"]),
        ("a --n 2 > log 2>&1 &", ["a", "--n", "2"]),
        ("a &> log --n 2", ["a", "--n", "2"]),
        ('N=4; F="--x 1"; a $N ${N}k $F "$F" \'$N\'', ["a", "4", "4k", "--x", "1", "--x 1", "$N"]),
        ("a ${ABSENT:-7} $ABSENT $(date +%s) `id`", ["a", "7", UNKNOWN, UNKNOWN, UNKNOWN]),
        (r"a D:\models\模型 x#y", ["a", r"D:\models\模型", "x#y"]),
    ],
)
def test_words(text, words):
    assert split(text) == [words]


def test_a_variable_set_under_a_condition_is_unknown():
    assert split("N=1\nif true; then N=2; fi\na $N")[-1] == ["a", UNKNOWN]


def test_only_exported_variables_reach_a_command():
    (command,) = commands_in("A=1; export B=2; C=3; export C; cd x; cd y; run", {})
    assert (command.variables, command.folder.replace("\\", "/")) == ({"B": "2", "C": "3"}, "x/y")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a 'b", "never closed"), ("a" * (LENGTH_LIMIT + 1), "limit"), ("A=xx;" + "A=$A$A;" * 40, "limit")],
    ids=["quote", "long", "doubling"],
)
def test_refusals(text, cause):
    with pytest.raises(InputError, match=cause):
        split(text)


@settings(derandomize=True, database=None)
@given(
    st.lists(st.text(st.characters(blacklist_characters="\0\r", blacklist_categories=["Cs"]), max_size=8), max_size=5)
)
def test_quoted_words_come_back(words):
    assert split(shlex.join(["run", *words])) == [["run", *words]]


@settings(derandomize=True, database=None)
@given(st.dictionaries(st.from_regex(r"[a-z][a-z_]{0,8}", fullmatch=True), st.integers(-(10**9), 10**9)), st.booleans())
def test_options_come_back_in_either_form(values, with_equals):
    pairs = [(f"--{name.replace('_', '-')}", str(value)) for name, value in values.items()]
    words = [word for pair in pairs for word in (["=".join(pair)] if with_equals else pair)]
    assert read_arguments(words).values == values


def test_values_are_typed():
    values = read_arguments(["--a", "--b", "False", "--c", "1e-4", "--d", "q", "v", "e=null", "--f", "['x']"]).values
    assert values == {"a": True, "b": False, "c": 1e-4, "d": ["q", "v"], "e": None, "f": ["x"]}
