import json

import pytest

import preflight
from tests.setups import NO_GPU, WORKING, write_json


@pytest.fixture
def machine(tmp_path):
    return write_json(tmp_path / "machine.json", WORKING)


def test_each_batch_fits_in_check_and_the_next_does_not(run, machine):
    status, out, _ = run("fit", "--machine", machine, "--model", "llama-3.2-1b", "--json")
    cells = json.loads(out)["fits"]
    assert (status, len(cells)) == (0, 24)
    assert {bool(cell["batch_size"]) for cell in cells} == {True, False}
    for cell in cells:
        job = {
            "model": "llama-3.2-1b",
            "machine": machine,
            **{key: cell[key] for key in ("method", "quant", "seq_len")},
        }
        assert preflight.check(**job, batch_size=cell["batch_size"] + 1).memory.fit != "fits"
        if cell["batch_size"]:
            memory = preflight.check(**job, batch_size=cell["batch_size"]).memory
            assert (memory.fit, memory.required_mib) == ("fits", cell["required_mib"])


def test_flags_narrow_the_table(run, machine):
    _, out, _ = run("fit", "--machine", machine, "--model", "chatglm2-6b", "--quant", "nf4", "--seq-len", "700")
    header, row = out.split("\n\n")[1].splitlines()
    assert header.split() == ["tokens", "4-bit", "LoRA"]
    assert row.split()[0] == "700"


def test_lengths_stop_at_a_learned_position_table(run, machine):
    _, out, _ = run("fit", "--machine", machine, "--model", "gpt2", "--json")
    assert max(cell["seq_len"] for cell in json.loads(out)["fits"]) == 1024


def test_the_status_says_when_nothing_fits(run, machine):
    assert run("fit", "--machine", machine, "--model", "llama-3.1-70b")[0] == 1


def test_with_no_gpu_it_asks_for_one_to_assume(run, tmp_path):
    fit = ("fit", "--machine", write_json(tmp_path / "machine.json", NO_GPU), "--model", "gpt2")
    status, out, _ = run(*fit)
    assert (status, "--assume-gpu" in out) == (3, True)
    assert run(*fit, "--assume-gpu", "T4")[0] == 0


def test_it_needs_a_model(run, machine):
    status, out, err = run("fit", "--machine", machine)
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_with_no_gpu_it_counts_the_cards_that_check_accepts(run, tmp_path):
    machine = write_json(tmp_path / "machine.json", NO_GPU)
    job = {"model": "qwen2.5-14b", "method": "lora", "quant": "none"}
    _, out, _ = run("fit", "--machine", machine, *(f"--{name}={value}" for name, value in job.items()), "--json")
    cards = {cell["card"]: cell for cell in json.loads(out)["cards"]}
    assert [cards[name]["gpus"] for name in ("RTX 4090", "A100 80GB")] == [2, 1]
    plan = {**job, "machine": machine, "assume_gpu": "RTX 4090"}
    assert preflight.check(**plan).memory.fit == "no"
    assert preflight.check(**plan, gpus=2, parallel=cards["RTX 4090"]["parallel"]).memory.fit == "fits"


def test_the_length_comes_from_the_data(run, machine, tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"input_ids": [7] * 300}))
    _, out, _ = run("fit", "--machine", machine, "--model", "gpt2", "--data", str(tmp_path / "rows.jsonl"), "--json")
    assert {cell["seq_len"] for cell in json.loads(out)["fits"]} == {300}


def test_a_cut_off_that_is_too_long_is_no_certain_no(run, machine):
    command = [
        "trl",
        "sft",
        "--model_name_or_path",
        "qwen2.5-0.5b",
        "--dataset_name",
        "some/rows",
        "--max_length",
        "1000000",
    ]
    assert run("fit", "--machine", machine, "--", *command)[0] == 3
    assert run("fit", "--machine", machine, "--fixed-length", "--", *command)[0] == 1


def test_a_batch_holds_whole_groups_of_completions(run):
    command = "trl grpo --model_name_or_path qwen2.5-0.5b --dataset_name some/rows --num_generations 7 --use_peft"
    command += " --per_device_train_batch_size 7"
    _, out, _ = run("fit", "--assume-gpu", "T4", "--seq-len", "256", "--json", "--", *command.split())
    sizes = [cell["batch_size"] for cell in json.loads(out)["fits"]]
    assert any(sizes)
    assert not any(size % 7 for size in sizes)
