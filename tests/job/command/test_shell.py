import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.base.errors import InputError
from preflight.job.command.options import read_arguments
from preflight.job.command.shell import LENGTH_LIMIT, UNKNOWN
from preflight.job.command.shell.follow import commands_in
from tests.job.reading import write_files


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


def ways(text):
    """The last word of `show`, on each way to it."""
    return {command.words[-1] for command in commands_in(text, {}) if command.words[:1] == ("show",)}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("N=1; if true; then N=2; fi", {"2"}),
        ("N=1; if nvidia-smi; then N=2; fi", {"1", "2"}),
        ("N=1; [ -f x ] && N=2", {"1", "2"}),
        ("N=1; mkdir out && N=2", {"2"}),
        ("N=1; [ -d x ] || exit 1", {"1"}),
        ('if [ -z "$N" ]; then N=5; fi', {"5"}),
        ("K=$(ask); case $K in a|b) ;; *) exit;; esac; case $K in a) N=1;; b) N=2;; esac", {"1", "2"}),
        ('K=$(ask); N=0; [ "$K" = a ] && N=1; [ "$K" = a ] && N=$((N + 10))', {"0", "10", "11"}),
        ("N=1; for x in $(ls); do N=$((N + 1)); done", {"1", UNKNOWN}),
        ("N=1; until ask; do N=$((N + 1)); done", {"1", UNKNOWN}),
        ("N=1; while :; do N=$((N + 1)); done", {UNKNOWN}),
        ("N=1; (N=2); N=3 | cat; N=4 &\nN=5 other", {"1"}),
        ("read N < file", {UNKNOWN}),
        ("source absent.sh; N=${N:-4}", {UNKNOWN}),
        ("export $(cat .env); N=${N:-4}", {UNKNOWN}),
        ('source ~/.bashrc; eval "$(conda shell.bash hook)"; [ -f .env ] && . .env; N=${N:-4}', {"4"}),
        ("N=$(echo 4)", {UNKNOWN}),
        ("N=<your_number>", {UNKNOWN}),
        ("N=$((1 / 0))", {UNKNOWN}),
        ("P=4; N=$(expr 16 / $P + 1)", {"5"}),
        ("N=$(expr 16 / $P)", {UNKNOWN}),
        ("N=$(expr 16/4)", {UNKNOWN}),
        ("N=1\ncat > notes.txt <<EOF\nN=2\nshow 'it\nEOF", {"1"}),
    ],
)
def test_a_branch_that_cant_be_decided_is_followed_both_ways(text, values):
    assert ways(f"{text}\nshow $N") == values


def test_many_undecided_branches_become_unknown_values():
    text = "".join(f"V{number}=a; ask && V{number}=b\n" for number in range(40))
    assert ways(f"K=7\n{text}show $K") == {"7"}
    assert UNKNOWN in ways(f"{text}show $V39")


def test_a_script_knows_its_own_folder_and_sources_its_neighbours(tmp_path):
    write_files(tmp_path, {"jobs/common.sh": "N=$1; return; N=0", "jobs/b.json": "", "jobs/a.json": ""})
    text = 'HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd); . "$HERE/common.sh" 3; cd `dirname $0`; show $N *.json'
    (command,) = commands_in(text, {}, script="jobs/run.sh")
    assert (command.words, command.folder) == (("show", "3", "a.json", "b.json"), "jobs")


@pytest.mark.parametrize(
    ("expression", "value"),
    [("16 / $N", "5"), (r"2 + $N \* 4", "14"), ("16 / 0", UNKNOWN), ("16/$N", UNKNOWN), ("16 / $(nproc)", UNKNOWN)],
)
def test_expr_is_worked_out_on_whole_numbers(expression, value):
    assert ways(f"N=3; show $(expr {expression})") == {value}


def test_only_exported_variables_reach_a_command():
    (command,) = commands_in("A=1; export B=2; C=3; export C; cd x; cd y; run", {})
    assert (command.variables, command.folder.replace("\\", "/")) == ({"B": "2", "C": "3"}, "x/y")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a 'b", "never closed"),
        ("a\nif b; then c\n", "no `fi`"),
        ("a\ndone", r"`done`.*line 2"),
        ("a" * (LENGTH_LIMIT + 1), "limit"),
        ("A=xx;" + "A=$A$A;" * 40, "limit"),
        ("A=(x);" + 'A+=("${A[@]}");' * 40, "limit"),
        ("for a in {1..99}; do for b in {1..99}; do for c in {1..99}; do :; done; done; done", "steps"),
        ("f() { f; }; f", "nested"),
        ("a " + "$(( " * 24 + ") " * 47, "parenthesis"),
        ("a " + "$(b " * 5000, "nested"),
    ],
    ids=["quote", "fi", "done", "long", "doubling", "array", "loops", "recursion", "subshells", "deep"],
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
