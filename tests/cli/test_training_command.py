import json
import sys

import pytest

import preflight
from tests.job.reading import IMPORTS, write_files
from tests.setups import RTX_4090, WORKING, run_python, write_json

TOKEN = "hf_" + "Ab1" * 12
COMMAND = ["python", "train.py", "--model_name_or_path", "chatglm2-6b", "--per_device_train_batch_size", "2"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_json(tmp_path / "machine.json", {**WORKING, "gpus": [RTX_4090] * 2})


def test_words_one_string_and_the_api_agree(run, machine):
    words, text = (
        json.loads(run("check", "--machine", machine, "--json", "--", *c)[1]) for c in (COMMAND, [" ".join(COMMAND)])
    )
    assert words == text == json.loads(json.dumps(preflight.check(machine=machine, command=COMMAND).to_dict()))
    assert words["job_origins"]["batch_size"]["kind"] == "command"


def test_flags_beat_the_command(machine, tmp_path):
    write_files(tmp_path, {"train.py": IMPORTS + "AutoModelForCausalLM.from_pretrained(pick(), device_map='auto')"})
    job = preflight.check(machine=machine, command=COMMAND, batch_size=1, parallel="ddp").job
    assert (job.batch_size, job.strategy, job.device_map) == (1, "ddp", False)


def test_an_unread_script_is_unknown_and_says_what_was_assumed(run, machine):
    status, out, _ = run("check", "--machine", machine, "--", *COMMAND)
    text = " ".join(out.split())
    assert status == 3 and "some settings were assumed, and it would not fit with full fine-tuning" in text
    assert "train.py is not here" in text and "Assumed lora, no quantization" in text
    assert "method" not in preflight.check(machine=machine, command=[*COMMAND, "--use_lora"]).hinges


def test_memory_that_an_unread_script_may_save_is_no_error(tmp_path, machine):
    small = write_json(tmp_path / "small.json", WORKING)
    report = preflight.check(machine=small, command=COMMAND)
    (finding,) = [f for f in report.findings if f.id == "out-of-memory"]
    assert finding.severity == "warning" and "assumed" in finding.message
    assert not report.hinges


def test_a_saved_report_keeps_what_was_unread(tmp_path, machine):
    report = preflight.check(machine=write_json(tmp_path / "small.json", WORKING), command=COMMAND)
    again = preflight.check(machine=write_json(tmp_path / "report.json", report.to_dict()))
    assert (again["job"], again.verdict) == (report["job"], report.verdict)


def test_a_command_that_shows_no_model_is_unknown(run, machine):
    assert run("check", "--machine", machine, "--", "python", "train.py")[0] == 3


def test_a_removed_argument_is_seen(tmp_path, machine):
    newer = write_json(tmp_path / "new.json", {"packages": {"transformers": "4.57.6"}})
    report = preflight.check(machine=newer, command=[*COMMAND, "--evaluation_strategy", "no"])
    assert "argument-removed" in [finding.id for finding in report.findings]


@pytest.mark.parametrize(("words", "hint"), [([*COMMAND, "--seed", "1"], "put -- before"), (["gpt2"], "use --model")])
def test_a_slip_gets_a_hint(words, hint, run):
    status, _, err = run("check", *words)
    assert status == 2 and hint in err


@pytest.mark.parametrize(("transformers", "dtype"), [("4.48.3", "fp16"), ("4.50.0", "fp32")])
def test_chatglm_without_a_dtype(transformers, dtype, tmp_path, machine):
    write_files(tmp_path, {"train.py": IMPORTS + "Trainer(AutoModelForCausalLM.from_pretrained('chatglm3-6b'))"})
    described = write_json(tmp_path / "other.json", {"packages": {"transformers": transformers}})
    assert preflight.check(machine=described, command="python train.py").job.dtype == dtype


def test_fit_takes_a_command(run, machine):
    status, out, _ = run("fit", "--machine", machine, "--", *COMMAND, "--block_size", "333")
    assert status == 0 and "333" in out


@pytest.mark.parametrize("output", ["--json", "-v"])
@pytest.mark.parametrize("start", [COMMAND, ["trl", "sft", *COMMAND[2:]], [TOKEN]])
def test_no_secret_is_shown(output, start, run, machine):
    secrets = ["--hub_token", "s3cret-1", "--wandb_key", "s3cret-2", "--run_name", TOKEN]
    _, out, err = run("check", "--machine", machine, output, "--", "HF_TOKEN=s3cret-3", *start, *secrets)
    assert out + err and "s3cret" not in out + err and TOKEN not in out + err


def test_nothing_is_run_or_overwritten(run, machine, tmp_path):
    write_files(tmp_path, {"train.py": "open('ran', 'w')"})
    run("check", "--", f"touch ran; '{sys.executable}' train.py $(touch ran) > ran")
    assert not (tmp_path / "ran").exists()
    assert run("check", "--machine", machine, "-o", "train.py", "--", *COMMAND)[0] == 2


def test_the_commands_interpreter_is_judged(run, machine):
    status, _, err = run("check", "--", "./absent/bin/python", "train.py")
    assert status == 2 and "absent/bin/python" in err


def test_a_plain_check_imports_no_command_reader():
    code = "import sys, preflight; preflight.check('chatglm2-6b'); print(*sys.modules)"
    modules = run_python("-c", code).stdout.decode().split()
    assert "preflight.check.run" in modules and not {"preflight.job.command", "preflight.job.script"} & set(modules)


@pytest.mark.parametrize(
    ("start", "is_refused"), [("torchrun --nproc_per_node 2", True), ("accelerate launch --multi_gpu", False)]
)
def test_accelerate_launch_turns_peer_to_peer_off_itself(tmp_path, start, is_refused):
    packages = {**WORKING["packages"], "accelerate": "0.30.1"}
    machine = write_json(tmp_path / "machine.json", {**WORKING, "packages": packages, "gpus": [RTX_4090] * 2})
    report = preflight.check(machine=machine, command=f"{start} train.py --model_name_or_path llama-3.2-1b")
    assert ("rtx-40-p2p" in {finding.id for finding in report.findings}) == is_refused
