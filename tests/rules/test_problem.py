import ast

from preflight.base.findings import Finding
from preflight.explain.knowledge import load_knowledge
from preflight.explain.reference import build_reference, find_section
from preflight.rules.index import all_rules
from preflight.rules.problem import Problem
from tests.setups import ROOT

PROBLEM = Problem("an-id", "The cause.", "The fix.", "For a log.", ("a source",))


def test_a_finding_has_the_declared_words():
    assert PROBLEM.finding("error") == Finding("an-id", "error", "The cause.", "The fix.", ("a source",))


def test_more_exact_words_replace_them():
    finding = PROBLEM.finding("info", "This case.", "Its fix.", sources=("another",))
    assert finding == Finding("an-id", "info", "This case.", "Its fix.", ("another",))
    assert PROBLEM.finding("info", fix="").fix == ""


def test_wanted_versions_leave_the_fix_to_the_judge():
    assert PROBLEM.finding("error", wants=("peft",))[3:6] == ("", ("a source",), ("peft",))


def test_the_docs_give_each_cause_once():
    reference = build_reference(load_knowledge())
    for problem in (problem for rule in all_rules() for problem in rule.problems):
        assert find_section(reference, problem.id).body.count(problem.cause) == 1, problem.id


def test_no_declared_text_is_written_twice():
    trees = [ast.parse(path.read_bytes()) for path in (ROOT / "preflight" / "rules").glob("*.py")]
    constants = [node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    source = " ".join(" ".join(text.split()) for text in constants if isinstance(text, str))
    declared = {text for rule in all_rules() for one in rule.problems for text in (one.cause, one.fix, one.log_advice)}
    assert [text for text in declared if text and source.count(text) > 1] == []
