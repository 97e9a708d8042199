"""Figures that are another model's never cause an error, and never hide a failure."""

import json

import pytest

import preflight
from preflight.cli import main
from preflight.model.sources import catalogue
from tests.pinned.cases import FOUR_CARDS
from tests.setups import RTX_4090, write_json

MACHINE = {**FOUR_CARDS, "gpus": [RTX_4090]}
OWN, RELATIVE, COPY = "meta-llama/Meta-Llama-3-8B", "OpenRLHF/Llama-3-8b-sft-mixture", "LLM-Research/Meta-Llama-3-8B"
SMALL_JOB = {"method": "lora", "dtype": "bf16", "batch_size": 1, "seq_len": 256, "lora_targets": "q_proj"}


@pytest.fixture
def check(tmp_path, env, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)

    def check(model, packages=None, **settings):
        """The report as JSON. Judged again from that, it must have the same verdict."""
        machine = {**MACHINE, "packages": {**MACHINE["packages"], **(packages or {})}}
        path = write_json(tmp_path / "machine.json", machine)
        report = preflight.check(model, machine=path, **{**SMALL_JOB, **settings}).to_dict()
        assert preflight.check(machine=write_json(tmp_path / "report.json", report)).verdict == report["verdict"]
        return report

    return check


def finding(report, finding_id):
    return next(found for found in report["findings"] if found["id"] == finding_id)


@pytest.mark.parametrize(
    ("settings", "finding_id"),
    [({"method": "full"}, "out-of-memory"), ({"lora_targets": "query_key_value"}, "lora-targets-not-found")],
)
@pytest.mark.parametrize(("model", "guess"), [(RELATIVE, "sizes of its relative"), (COPY, f"same model as {OWN}")])
def test_an_error_about_the_shape_becomes_a_warning(model, guess, settings, finding_id, check):
    assert finding(check(OWN, **settings), finding_id)["severity"] == "error"
    report = check(model, **settings)
    assert (report["verdict"], finding(report, finding_id)["severity"]) == ("unknown", "warning")
    assert guess in finding(report, finding_id)["fails_if"]


def test_so_does_a_matrix_entry_about_positions(check):
    job = {"seq_len": 2048, "lora_targets": "c_attn"}
    assert check("openai-community/gpt2", **job)["verdict"] == "no-go"
    assert check("AI-ModelScope/gpt2", **job)["verdict"] == "unknown"


def test_so_do_token_ids_unless_they_are_negative(check, tmp_path):
    def severity(model, token):
        (tmp_path / "rows.jsonl").write_text(json.dumps({"input_ids": [1, token], "labels": [1, 2]}) + "\n")
        return finding(check(model, data="rows.jsonl"), "data-ids-outside-embedding")["severity"]

    assert (severity(OWN, 130000), severity(RELATIVE, 130000), severity(RELATIVE, -5)) == ("error", "warning", "error")


def test_the_model_type_is_certain_for_a_relative_and_not_for_a_copy(check):
    old = {"transformers": "4.50.0"}
    assert catalogue.look_up("Qwen3-Reranker-4B").figures_from == "relative"
    assert finding(check("Qwen/Qwen3-Reranker-4B", old), "model-type-unknown")["severity"] == "error"
    assert finding(check("unsloth/Qwen3-4B", old), "model-type-unknown")["fails_if"]


@pytest.mark.parametrize("model", [RELATIVE, COPY])
def test_an_error_about_the_machine_stays(model, check):
    assert check(model, {"torch": "2.0.1+cu117"})["verdict"] == "no-go"


def test_the_quantization_in_a_copys_name_is_certain(check):
    report = check("unsloth/Qwen2.5-Coder-7B-bnb-4bit", method="full")
    assert report["verdict"] == "no-go"


def test_a_mirrors_copy_can_be_go_and_a_namesake_can_not(check):
    report = check(COPY)
    assert (report["verdict"], report["job"]["model"], report["model"]["copy_of"]) == ("go", COPY, OWN)
    assert check(RELATIVE)["verdict"] == "go"
    assert [reason["id"] for reason in check("someone/Meta-Llama-3-8B")["reasons"]] == ["model"]


def test_a_dynamic_copy_needs_room_for_its_16_bit_layers(check):
    assert check("unsloth/Qwen3-8B-unsloth-bnb-4bit")["verdict"] == "go"
    assert check("unsloth/Qwen3-14B-bnb-4bit")["verdict"] == "go"
    (reason,) = check("unsloth/Qwen3-14B-unsloth-bnb-4bit")["reasons"]
    assert "keeps in 16 bits" in reason["reason"]


@pytest.mark.usefixtures("check")
@pytest.mark.parametrize(
    ("model", "method", "status"),
    [(OWN, "full", 1), (COPY, "full", 3), (COPY, "lora", 0), ("someone/Meta-Llama-3-8B", "lora", 3)],
)
def test_fit_is_as_certain_as_check(model, method, status, tmp_path):
    machine = write_json(tmp_path / "machine.json", MACHINE)
    with pytest.raises(SystemExit) as caught:
        main(["fit", "--model", model, "--method", method, "--machine", machine])
    assert caught.value.code == status
