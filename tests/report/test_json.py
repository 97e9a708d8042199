import json

import pytest

import preflight
from preflight.base.privacy.scrub import scrubbed, scrubbed_text
from tests.setups import BROKEN, RTX_2080_TI, WORKING, write_json

TOKEN = "hf_" + "aB3" * 11


@pytest.fixture
def user(monkeypatch, tmp_path):
    def become(name):
        for variable in ("USER", "LOGNAME", "USERNAME"):
            monkeypatch.setenv(variable, name)
        for variable in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(variable, str(tmp_path / name))
        (tmp_path / name).mkdir()
        return tmp_path / name

    return become


def test_the_public_keys(check):
    content = check(BROKEN, batch_size=4, parallel="device-map").to_dict()
    assert json.loads(json.dumps(content)) == content
    assert (content["schema"], content["verdict"], content["stack"]["status"]) == (1, "no-go", "known-bad")
    assert content["findings"][0].keys() == {"id", "severity", "message", "fix", "sources", "wants", "fails_if"}
    assert content["memory"]["peak_allocated_mib"] > content["memory"]["available_mib"] == 11000
    assert (content["job"]["batch_size"], content["job"]["parallel"]) == (4, "device-map")
    assert content["job_origins"]["batch_size"] == {"kind": "flag", "where": "", "key": "--batch-size"}
    assert content["machine"]["packages"]["transformers"] == "4.31.0"


def test_nested_records_are_objects(check):
    assert check(batch_size=64)["memory"]["advice"][0].keys() == {"settings", "required_mib"}


def test_a_saved_report_is_judged_the_same_and_flags_override_it(check, tmp_path):
    config = write_json(tmp_path / "args.json", {"per_device_train_batch_size": 2})
    first = check({**BROKEN, "gpus": [RTX_2080_TI] * 2}, config=config, gpus=2)
    saved = write_json(tmp_path / "report.json", first.to_dict())
    again = preflight.check(machine=saved)
    assert (again.findings, again.memory, again["job"]) == (first.findings, first.memory, first["job"])
    changed = preflight.check(machine=saved, batch_size=1, gpus=1).job
    assert (changed.batch_size, changed.quant, changed.strategy) == (1, "4bit", None)


def test_a_flag_replaces_a_saved_device_map(check, tmp_path):
    saved = write_json(tmp_path / "report.json", check(parallel="device-map").to_dict())
    job = preflight.check(machine=saved, parallel="ddp").job
    assert (job.device_map, job.strategy) == (False, "ddp")


def test_nothing_private_is_left_in_a_whole_report(check, user):
    home = user("zhangsan")
    model = home / "tiny"
    model.mkdir()
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    write_json(model / "config.json", {"model_type": "llama", "vocab_size": 100, **shape})
    config = {
        "output_dir": "/scratch/zhangsan/out",
        "run_name": "ZhangSan-run-1",
        "hub_token": "plain-secret",
        "note": f"use {TOKEN} at https://me:hunter2@example.com/x?signature=abc",
        "deepspeed": str(home / "missing.json"),
    }
    machine = {**WORKING, "interpreter": str(home / "venv" / "python")}
    report = check(machine, model, config=write_json(home / "args.json", config))
    for text in (json.dumps(report.to_dict()), str(report)):
        for private in ("zhangsan", "plain-secret", TOKEN.lower(), "hunter2", "signature"):
            assert private not in text.lower()
    assert report["job"]["model"].replace("\\", "/") == "~/tiny"


@pytest.mark.parametrize("name", ["root", "a", "no", "train"])
def test_a_short_user_name_mangles_no_ordinary_word(check, user, name):
    before = check(BROKEN).to_dict()
    user(name)
    assert check(BROKEN).to_dict() == before
    sentence = "a root cause: no room to train"
    assert scrubbed_text(sentence) == sentence


def test_names_that_only_look_like_tokens_stay():
    assert scrubbed_text("hf_hub_download and ms-marco-MiniLM-L6-v2") == "hf_hub_download and ms-marco-MiniLM-L6-v2"


def test_odd_config_values_still_give_valid_json():
    nested = []
    for _ in range(900):
        nested = [nested]
    content = scrubbed({"configs": {"rate": float("nan"), "nested": nested, "tokenizer_name": "gpt2"}})
    assert json.loads(json.dumps(content, allow_nan=False))["configs"]["tokenizer_name"] == "gpt2"
