import preflight
from preflight.explain.knowledge import load_knowledge
from preflight.explain.ranking import explain_log
from preflight.report.brief import brief_text, crash_text
from tests.explain.logs import plain
from tests.setups import NO_GPU, WORKING, write_json

ASSERT = plain("RuntimeError: CUDA error: device-side assert triggered")


def check(tmp_path, machine, **flags):
    return preflight.check("chatglm2-6b", machine=write_json(tmp_path / "machine.json", machine), **flags)


def test_a_card_that_is_left_alone_is_not_called_unusable(tmp_path):
    unused = {**WORKING, "env": {"CUDA_VISIBLE_DEVICES": ""}}
    assert brief_text(check(tmp_path, unused), []).endswith("on the CPU")
    assert brief_text(check(tmp_path, unused, method="inference"), []).endswith("into host RAM")
    assert brief_text(check(tmp_path, NO_GPU), []).endswith("with no usable NVIDIA GPU")


def test_a_script_is_not_told_to_add_a_flag(tmp_path):
    report = check(tmp_path, NO_GPU)
    text = brief_text(report, report.findings)
    assert "--assume-gpu" in str(report)
    assert "[no-gpu]" in text and "--assume-gpu" not in text


def test_a_vague_crash_is_answered_with_the_errors_found_before_it(tmp_path):
    failing, vague = check(tmp_path, WORKING, method="full"), explain_log(ASSERT, load_knowledge())
    assert "[out-of-memory]" in crash_text(vague, failing)
    assert "[index-outside-embedding]" in crash_text(vague, check(tmp_path, WORKING, quant="4bit"))
    clear = explain_log(plain("OSError: [Errno 28] No space left on device"), load_knowledge())
    assert "[disk-full]" in crash_text(clear, failing)
