import pytest

from preflight.model.sources.catalogue import look_up
from tests.rules.builders import LLAMA, OF_2023, found, machine, skipped

IDS = {"helper-missing", "sentencepiece-missing", "tiktoken-missing"}
QWEN_HELPERS = {"einops": "0.8.0", "transformers-stream-generator": "0.0.5"}


def helper_findings(model, packages, **fields):
    findings = found(machine({**OF_2023, **packages}, **fields), look_up(model) if isinstance(model, str) else model)
    return {name: (finding.severity, finding.wants) for name, finding in findings.items() if name in IDS}


@pytest.mark.parametrize(
    ("model", "others", "package", "finding_id"),
    [
        ("chatglm2-6b", {}, "sentencepiece", "sentencepiece-missing"),
        ("Baichuan2-7B-Chat", {}, "sentencepiece", "sentencepiece-missing"),
        ("glm-4-9b-chat", {}, "tiktoken", "tiktoken-missing"),
        ("chatglm2-6b-int4", {}, "cpm-kernels", "helper-missing"),
        ("Qwen-7B", QWEN_HELPERS, "transformers-stream-generator", "helper-missing"),
        ("Mistral-7B-Instruct-v0.3", {"transformers": "4.44.2"}, "protobuf", "helper-missing"),
        (LLAMA._replace(tokenizer_format="sentencepiece"), {}, "sentencepiece", "sentencepiece-missing"),
    ],
)
def test_a_missing_package_is_an_error_until_it_is_installed(model, others, package, finding_id):
    assert helper_findings(model, {**others, package: None}) == {finding_id: ("error", (package,))}
    assert helper_findings(model, {**others, package: "1.0"}) == {}


def test_several_missing_packages_are_one_finding():
    wants = ("einops", "tiktoken", "transformers-stream-generator")
    assert helper_findings("Qwen-7B", {"tiktoken": None}) == {"tiktoken-missing": ("error", wants)}


def test_a_package_that_another_depends_on_is_there():
    assert helper_findings("Qwen-7B", {**QWEN_HELPERS, "einops": None, "flash-attn": "2.5.8"}) == {}


def test_a_tokenizer_json_needs_no_sentencepiece():
    assert helper_findings(LLAMA._replace(tokenizer_format="json"), {"sentencepiece": None}) == {}
    assert helper_findings("Mistral-7B-Instruct-v0.3", {"sentencepiece": None, "transformers": "5.3.0"}) == {}


def test_code_that_a_built_in_class_can_replace_is_a_warning():
    model = LLAMA._replace(custom_code=True, code_may_not_run=True, helper_packages=frozenset(["einops"]))
    assert helper_findings(model, {}) == {"helper-missing": ("warning", ("einops",))}


def test_a_plan_or_a_machine_without_a_gpu_misses_nothing_of_its_kind():
    assert helper_findings("Qwen-7B", {}, gpu_assumed=True) == {}
    assert helper_findings("chatglm2-6b-int4", {}, gpus=()) == {}


def test_a_partial_list_is_a_skip():
    on = machine({"tiktoken": None}, packages_complete=False)
    assert "tiktoken" in skipped(on, look_up("glm-4-9b"))["helper-missing"]
    assert not IDS.intersection(found(on, look_up("glm-4-9b")))
