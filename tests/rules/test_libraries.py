import pytest

from preflight.machine.record import Machine, UnmetRequirement
from tests.rules.builders import A100, CHATGLM1, OF_2023, found, machine, severities, skipped


@pytest.mark.parametrize(
    ("removed", "given", "severity"),
    [
        ("bitsandbytes", {}, None),
        ("bitsandbytes", {"quant": "4bit"}, "error"),
        ("peft", {}, "warning"),
        ("peft", {"method": "lora"}, "error"),
        ("peft", {"lora_rank": 4}, "error"),
        ("peft", {"quant": "4bit"}, "error"),
        ("peft", {"method": "full"}, None),
        ("flash-attn", {"attn": "flash_attention_2"}, "error"),
        ("deepspeed", {"strategy": "zero2"}, "error"),
    ],
)
def test_a_missing_library_is_as_severe_as_the_need_for_it(removed, given, severity):
    assert severities(machine({removed: None}), **given).get("missing-library") == severity


def test_flash_attn_is_not_offered_without_a_gpu():
    finding = found(machine()._replace(gpus=()), attn="flash_attention_2")["missing-library"]
    assert "sdpa" in finding.fix and "install" not in finding.fix


def test_the_trainer_needs_accelerate_from_4_29():
    bare = {**OF_2023, "peft": None, "accelerate": None}
    assert severities(machine(bare), method="full") == {"missing-library": "error"}
    assert severities(machine({**bare, "transformers": "4.28.1"}), method="full") == {}
    assert severities(machine(bare), method="inference") == {}


def test_chatglm_does_its_own_prefix_tuning():
    assert severities(machine({**OF_2023, "peft": None}), CHATGLM1, method="prefix") == {}


def test_a_bare_machine_gets_one_finding_with_the_torch_for_its_driver():
    bare = Machine(os="linux", python="3.11.7", driver="535.104.05", gpus=(A100,), packages_complete=True)
    (finding,) = found(bare, quant="4bit").values()
    assert finding.severity == "error"
    assert finding.fix == (
        "pip install torch==2.11.0+cu128 transformers==5.17.0 peft==0.21.0 accelerate==1.15.0 bitsandbytes==0.50.2"
        " --extra-index-url https://download.pytorch.org/whl/cu128"
    )


def test_a_partial_list_proves_nothing_missing():
    partial = machine({"bitsandbytes": None}, packages_complete=False)
    assert severities(partial, quant="4bit") == {}
    assert "bitsandbytes" in skipped(partial, quant="4bit")["missing-library"]


def test_two_copies_matter_where_they_differ_and_are_imported():
    def with_copies(**copies):
        return severities(machine(interpreter="python", package_copies=copies))

    assert with_copies(transformers=("4.57.6", "4.31.0")) == {"duplicate-package": "warning"}
    assert with_copies(transformers=("4.57.6", "4.57.6"), six=("1.16", "1.15")) == {}


def test_an_unmet_requirement_is_a_warning_with_a_quoted_fix():
    unmet = (UnmetRequirement("transformers", "tokenizers", ">=0.22,<0.24", "0.19.1"),)
    finding = found(machine(unmet_requirements=unmet))["unmet-requirement"]
    assert (finding.severity, finding.fix) == ("warning", 'pip install "tokenizers>=0.22,<0.24"')
    assert severities(machine(unmet_requirements=(UnmetRequirement("flask", "jinja2", ">=3", "2.0"),))) == {}
