import pytest

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.machine.record import Machine
from preflight.matrix.load import load_matrix
from preflight.model.record import Model
from preflight.rules.index import all_rules
from preflight.rules.judge import finding_ids, judge
from preflight.rules.registry import RULES
from tests.rules.builders import CHATGLM2, FITS, OF_2023, facts, machine, report_on
from tools import write_rule_docs

TOO_BIG = FITS._replace(load_peak_mib=11937, peak_allocated_mib=26419, required_mib=27648, fit="no", load_fit="no")
UNQUANTIZED = facts(machine({**OF_2023, "transformers": "4.31.0"}), CHATGLM2, TOO_BIG, quant="4bit")


def test_a_known_good_stack_is_go_with_nothing_to_say():
    report = report_on(facts(quant="4bit"))
    assert (report.verdict, report.findings, report.stack.status) == ("go", (), "known-good")
    assert {"driver-too-old", "bitsandbytes-no-binary", "known-bad"} <= {passed.id for passed in report.passed}


def test_an_untested_stack_is_still_go():
    report = report_on(facts(machine({"transformers": "4.56.2"})))
    assert (report.verdict, report.stack.status) == ("go", "untested")
    assert report.stack.nearest_known_good["transformers"] == "4.57.6"


def test_the_environment_alone_needs_no_estimate():
    assert report_on(facts(model=None)).verdict == "go"


@pytest.mark.parametrize(
    "unjudged",
    [
        facts(machine(gpus=())),
        facts(machine(gpus=None)),
        facts(Machine(gpus=(), packages_complete=True), quant="4bit"),
        facts(machine()._replace(packages={}, packages_complete=False)),
        facts(Machine()),
        facts(estimate=None),
        facts(estimate=FITS._replace(fit="unknown", available_mib=None)),
        facts(model=Model("a/b"), estimate=None),
    ],
)
def test_what_could_not_be_judged_is_unknown(unjudged):
    assert report_on(unjudged).verdict == "unknown"


def test_skips_from_gathering_are_kept_and_no_skip_is_a_pass():
    model = Model("a/b", skipped=(Skip("hub", "unreachable"),))
    judgement = judge(facts(Machine(skipped=(Skip("gpus", "hung"),)), model, None))
    assert judgement.skipped[:2] == (Skip("gpus", "hung"), Skip("hub", "unreachable"))
    assert not {skip.id for skip in judgement.skipped} & {passed.id for passed in judgement.passed}


def test_an_entry_that_explains_memory_is_the_one_error_and_gives_the_figures():
    report = report_on(UNQUANTIZED)
    (finding,) = report.findings
    assert (finding.id, report.verdict, report.stack.status) == ("quantization-skipped", "no-go", "known-bad")
    assert "11.7 GiB to load and 27.0 GiB in all; 11.0 GiB is free" in finding.message
    assert report.stack.nearest_known_good["transformers"] == "4.30.2"


def test_ignoring_a_finding_sets_it_aside_and_leaves_the_stack_known_bad():
    report = report_on(UNQUANTIZED._replace(estimate=FITS), ignore=["quantization-skipped"])
    assert (report.verdict, report.findings, report.stack.status) == ("go", (), "known-bad")
    assert [finding.id for finding in report.ignored] == ["quantization-skipped"]


def test_ignoring_a_cause_lets_the_rules_behind_it_run():
    broken = facts(machine({"torch": "2.8.0+cu129", "bitsandbytes": "0.46.0"}, driver="470.82"), quant="4bit")
    assert [finding.id for finding in judge(broken).findings] == ["driver-too-old"]
    assert [finding.id for finding in judge(broken, ["driver-too-old"]).findings] == ["bitsandbytes-no-binary"]


def test_a_mistyped_id_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean driver-too-old"):
        judge(facts(), ignore=["driver-to-old"])


def test_ids_are_unique_and_every_reference_resolves():
    matrix = load_matrix()
    ids = finding_ids(matrix)
    assert len(ids) == len(set(ids))
    referred = [name for rule in RULES for name in rule.blocked_by] + [
        n for e in matrix.bad for n in (*e.explains, *e.blocked_by)
    ]
    assert set(referred) <= set(ids)


def test_every_registered_rule_is_run_and_documented():
    assert len(all_rules()) == len(RULES)
    assert all(rule.check.__doc__ for rule in RULES)


def test_the_reference_page_is_current():
    page = write_rule_docs.PAGE.read_text(encoding="utf-8")
    assert page == write_rule_docs.render(), "run: python -m tools.write_rule_docs"
