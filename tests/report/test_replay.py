"""A saved report, judged again with nothing else available."""

import copy
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import preflight
from preflight.explain.knowledge import load_knowledge
from preflight.explain.ranking import explain_log
from preflight.job.live import Collation, Live
from preflight.rehearsal.record import Failure, Frame
from preflight.report.explanation import explanation_to_json
from tests.report.cases import NAMES
from tests.report.schema import faults_in
from tests.rules.test_rehearsal import UNQUANTIZED, causes_of, failed, judged, measured
from tests.setups import BROKEN, ROOT, WORKING, write_json

CRASH = "CUDA error: device-side assert triggered\nin /home/bob/train.py"
FRAME = Frame("transformers/gpt2.py", 7, "forward", "self.wpe(ids)")
SAME = ("verdict", "findings", "ignored", "skipped", "passed", "memory", "stack", "hinges", "model", "data", "machine")


@pytest.fixture
def again(tmp_path):
    return lambda content, **flags: preflight.check(machine=write_json(tmp_path / "report.json", content), **flags)


@pytest.mark.parametrize("name", NAMES)
def test_a_report_meets_the_schema_and_is_judged_the_same(name, report_of, again):
    first = report_of(name).to_dict()
    assert faults_in(first) == []
    second = again(first).to_dict()
    assert {key: second[key] for key in SAME} == {key: first[key] for key in SAME}
    assert {**second["job"], "data": None} == {**first["job"], "data": None}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_whole_comment_is_read_back(encoding, report_of, tmp_path):
    report = report_of("script")
    comment = f'It fails.\n```json\n{{"a": 1}}\n```\n{report.to_markdown()}\n\nAny idea?'
    (tmp_path / "comment.md").write_bytes(comment.replace("\n", "\r\n").encode(encoding))
    assert preflight.check(machine=tmp_path / "comment.md").findings == report.findings


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("axolotl", {"batch_size": 1, "seq_len": 512, "ignore": "missing-library"}),
        (
            "script",
            {"quant": "4bit", "batch_size": 1, "seq_len": 512, "lora_targets": "q_proj", "ignore": "argument-removed"},
        ),
        ("own-matrix", {"ignore": "our-peft-is-patched"}),
        ("strict", {"quant": "4bit"}),
    ],
)
def test_a_maintainer_can_try_a_fix(name, flags, report_of, again):
    first = report_of(name)
    fixed = again(first.to_dict(), **flags)
    assert (first.verdict, fixed.verdict, fixed.reasons) == ("no-go", "go", ())


REHEARSALS = {
    "raised": failed(
        Failure("train", "exception", "RuntimeError", CRASH, FRAME, True, causes_of(f"RuntimeError: {CRASH}"))
    ),
    "silent": failed(UNQUANTIZED),
    "too-large": measured(50_000),
    "passed": measured(5_000),
}


@pytest.mark.parametrize("name", REHEARSALS)
def test_a_rehearsal_stands_until_the_job_changes(name, tmp_path, again):
    report = judged(tmp_path, WORKING, {"model": "chatglm2-6b", "quant": "4bit", "batch_size": 1}, REHEARSALS[name])
    first = report.to_dict()
    assert faults_in(first) == [] and first["verdict"] == ("go" if name == "passed" else "no-go")
    assert again(first).to_dict() == first
    assert "Trial" in report.to_markdown() and "bob" not in report.to_markdown()
    changed = again(first, seq_len=256)
    assert changed.verdict == "go" and "rehearsal" in [skip.id for skip in changed.skipped]


def test_a_hooked_runs_findings_crash_and_peak_come_back(tmp_path, again):
    flags = {"model": "chatglm2-6b", "quant": "4bit", "mixed_precision": "fp16"}
    collation = Collation("DataCollatorWithPadding", ("input_ids",), lacks_pad_token=True)
    live = Live(0, 2, "lora_A.weight", "fp16", has_scaler=True, is_frozen=True, collation=collation)
    report = judged(tmp_path, WORKING, flags, None, live=live)
    log = f"""Traceback (most recent call last):\n  File "/home/bob/a.py", line 1\nRuntimeError: {CRASH}"""
    crash = explanation_to_json(explain_log(log, load_knowledge(())))
    report = report.with_outcome(
        {"crash": crash, "measured": {"peak_allocated_mib": 2048, "predicted_peak_allocated_mib": None}}
    )
    first = report.to_dict()
    assert faults_in(first) == [] and "not-quantized" in [finding["id"] for finding in first["findings"]]
    assert again(first).to_dict() == first
    block = again(first).to_markdown()
    assert "the script crashed" in block and "Crash    RuntimeError" in block and "Measured 2.0 GiB" in block
    assert "bob" not in block
    assert again(first, batch_size=1).to_dict().keys().isdisjoint({"live", "crash", "measured"})


def test_a_saved_plan_takes_another_number_of_cards(report_of, again):
    report = again(report_of("assume-gpu").to_dict(), gpus=4)
    assert (len(report.gpus), report.verdict) == (4, "go") and report.planned_with


def test_the_saved_cut_off_outlives_the_datas_length(report_of, again):
    first = report_of("data").to_dict()
    assert first["job"]["seq_len"] == 31
    assert again(first, model="qwen2.5-7b").job.seq_len == 512


def test_an_edited_report_is_judged_anew(check, again):
    content = check(BROKEN, batch_size=2).to_dict()
    content["machine"]["packages"]["transformers"] = "4.30.2"
    content["job"]["batch_size"] = 1
    report = again(content)
    assert (content["verdict"], report.verdict, report.job.batch_size) == ("no-go", "go", 1)


def test_a_report_needs_only_its_job_model_and_machine(check, again):
    content = check(BROKEN).to_dict()
    report = again({key: content[key] for key in ("verdict", "job", "job_origins", "model", "machine")})
    assert [finding.id for finding in report.findings] == [finding["id"] for finding in content["findings"]]


def test_a_later_releases_keys_and_ids_are_passed_over(check, again):
    content = check(BROKEN).to_dict()
    content["request"]["said"]["warp"] = {"kind": "flag", "value": 9}
    content["request"]["ignore"] = ["not-yet-written"]
    assert again({**content, "later": 1}).to_dict()["findings"] == content["findings"]


def test_a_pipe_carries_the_job_too(check):
    report = check(BROKEN)
    command = [sys.executable, "-m", "preflight", "check", "--machine", "-", "--json"]
    done = subprocess.run(command, input=report.to_markdown().encode(), capture_output=True, cwd=ROOT, timeout=60)
    assert (done.returncode, json.loads(done.stdout)["findings"]) == (1, report["findings"])


def test_a_paste_that_was_cut_short_says_so(check, tmp_path):
    (tmp_path / "cut.md").write_text(check().to_markdown()[:-500], encoding="utf-8")
    with pytest.raises(preflight.InputError, match=r"the report in .*cut\.md is not valid JSON"):
        preflight.check(machine=tmp_path / "cut.md")


def places(value, path=()):
    yield path
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(item, (*path, key))


@pytest.mark.parametrize("name", ["own-matrix", "llamafactory", "fsdp", "script"])
def test_a_damaged_report_is_read_or_refused(name, report_of, again):
    content = report_of(name).to_dict()
    paths = [path for path in places(content) if path[:1] in (("request",), ("job",), ("configs",))]

    @settings(derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
    @given(
        path=st.sampled_from(paths), value=st.sampled_from([None, True, -1, 1e99, "", "x\n", [], [[]], {}, {"a": 1}])
    )
    def damage(path, value):
        damaged = parent = copy.deepcopy(content)
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = value
        try:
            report = again(damaged)
        except preflight.InputError as error:
            assert "report.json" in str(error)
        else:
            assert report.verdict.upper() in str(report) and report.verdict.upper() in report.to_markdown()

    damage()
