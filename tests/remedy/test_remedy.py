import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import preflight
from preflight.base.versions import dotted
from preflight.libraries.facts import releases, requirements, requires_python
from preflight.matrix.ranges import in_range
from tests.setups import RTX_4090, write_json

LORA = {"model": "llama-2-7b-hf", "lora_targets": "q_proj,v_proj"}
MID_2024 = {"torch": "2.4.1+cu121", "transformers": "4.44.2", "peft": "0.12.0", "accelerate": "0.34.2"}
TOKENIZER = {"sentencepiece": "0.2.0", "protobuf": "4.25.3"}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    path = tmp_path_factory.mktemp("remedy") / "machine.json"

    def with_packages(packages, job=LORA, **fields):
        machine = {"os": "linux", "python": "3.11.7", "driver": "580.65.06", "gpus": [RTX_4090], **fields}
        return preflight.check(machine=write_json(path, {**machine, "packages": {**TOKENIZER, **packages}}), **job)

    return with_packages


def errors(report):
    return {finding.id for finding in report.findings if finding.severity == "error"}


def applied(packages, report):
    return {**packages, **{name: wanted.lstrip("=") for name, wanted in report.stack.install.items()}}


def test_a_working_stack_gets_no_command(check):
    assert check(MID_2024).stack.command == ""


def test_one_package_moves_where_one_is_enough(check):
    report = check({**MID_2024, "transformers": "4.45.2", "accelerate": "0.33.0"})
    assert report.stack.command == "pip install accelerate==0.34.2"


def test_several_findings_share_one_command_that_is_printed_once(check):
    report = check({**MID_2024, "transformers": "4.38.2", "accelerate": "1.6.0", "peft": "0.15.2"})
    fixes = {finding.fix for finding in report.findings if finding.severity == "error"}
    assert len(errors(report)) > 1
    assert fixes == {report.stack.command}
    assert str(report).count(report.stack.command) == 1


def test_what_the_new_version_declares_moves_with_it(check):
    packages = {**MID_2024, "transformers": "4.40.2", "tokenizers": "0.19.1", "huggingface-hub": "0.22.2"}
    fixed = applied(packages, check(packages, {**LORA, "model": "llama-3.1-8b"}))
    assert in_range(fixed["transformers"], "==4.43.*")
    assert in_range(fixed["huggingface-hub"], ">=0.23.2")
    assert fixed["tokenizers"] == "0.19.1"


def test_torch_stays_where_another_package_can_move(check):
    report = check({"torch": "2.1.2+cu121", "transformers": "4.57.6", "peft": "0.17.1", "accelerate": "1.9.0"})
    assert errors(report)
    assert list(report.stack.install) == ["transformers"]


def test_a_new_build_of_torch_takes_torchvision_along(check):
    packages = {**MID_2024, "torchvision": "0.19.1", "flash-attn": "2.6.3"}
    report = check(packages, driver="520.61.05")
    assert report.stack.install == {"torch": "==2.4.1+cu118", "torchvision": "==0.19.1+cu118"}
    assert report.stack.command.endswith("--extra-index-url https://download.pytorch.org/whl/cu118")
    assert "reinstall flash-attn" in report.findings[0].fix


def test_no_command_where_no_release_for_this_python_would_do(check):
    packages = {**MID_2024, "transformers": "4.46.3"}
    job = {**LORA, "model": "qwen3.5-0.8b"}
    assert in_range(applied(packages, check(packages, job))["transformers"], ">=5")
    too_old = check(packages, job, python="3.8.18")
    assert errors(too_old)
    assert too_old.stack.command == ""


def versions_of(package, allowed):
    return st.sampled_from([dotted(version) for version in releases(package) if in_range(version, allowed)])


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.fixed_dictionaries(
        {
            "torch": st.sampled_from(["2.1.2+cu121", "2.5.1+cu124", "2.8.0+cu128", "2.13.0+cu130"]),
            "transformers": versions_of("transformers", ">=4.30"),
            "peft": versions_of("peft", ">=0.4"),
            "accelerate": versions_of("accelerate", ">=0.20"),
            "bitsandbytes": versions_of("bitsandbytes", ">=0.41"),
        }
    ),
    st.sampled_from(["llama-2-7b-hf", "qwen2.5-7b", "qwen3-8b"]),
    st.sampled_from(["none", "4bit"]),
)
def test_any_mix_of_releases_is_mended_within_what_they_declare(check, packages, model, quant):
    job = {**LORA, "model": model, "quant": quant}
    report = check(packages, job)
    mended = applied(packages, report)
    assert not errors(check(mended, job))
    for name in report.stack.install:
        assert in_range("3.11.7", requires_python(name, mended[name]) or ">=0")
        for needed, allowed in requirements(name, mended[name]).items():
            assert needed not in mended or in_range(mended[needed], allowed or ">=0")
