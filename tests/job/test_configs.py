import dataclasses
import json

import pytest

from preflight.base.errors import InputError
from preflight.job.configs import read_configs
from preflight.job.formats.keys import unknown_keys
from preflight.job.record import Origin
from preflight.trainers import trainer_named
from tests.setups import write_json

TRAIN_ARGS = {"run_name": "输出", "per_device_train_batch_size": 4, "fp16": True, "lora_r": 64, "my_own_key": [1]}
ZERO_2 = {
    "zero_optimization": {"stage": 2},
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "fp16": {"enabled": "auto"},
}


@pytest.fixture
def read(tmp_path):
    return lambda *configs: read_configs(
        [write_json(tmp_path / f"{number}.json", config) for number, config in enumerate(configs)]
    )


def values(request):
    return {name: decision.value for name, decision in request.layer.items()}


def test_training_arguments(read):
    request = read(TRAIN_ARGS)
    assert values(request) == {"batch_size": 4, "mixed_precision": "fp16", "lora_rank": 64, "method": "lora"}
    assert request.layer["lora_rank"].origin == Origin("file", "0.json", "lora_r")
    assert (request.train_args, request.deepspeed, request.skipped) == (TRAIN_ARGS, {}, ())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "参数.json"
    text = json.dumps({**TRAIN_ARGS, "per_device_train_batch_size": "4", "fp16": "true"}, indent=1, ensure_ascii=False)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert values(read_configs([str(path)])) == {
        "batch_size": 4,
        "mixed_precision": "fp16",
        "lora_rank": 64,
        "method": "lora",
    }


@pytest.mark.parametrize("order", [(TRAIN_ARGS, ZERO_2), (ZERO_2, TRAIN_ARGS)])
def test_auto_is_left_to_the_training_arguments(read, order):
    request = read(*order)
    assert values(request) == {
        "batch_size": 4,
        "mixed_precision": "fp16",
        "lora_rank": 64,
        "method": "lora",
        "strategy": "zero2",
    }
    assert (request.train_args, request.deepspeed) == (TRAIN_ARGS, ZERO_2)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"bf16": {"enabled": True}}, {"strategy": "ddp", "mixed_precision": "bf16"}),
        ({"bf16": {"enabled": False}, "fp16": {"enabled": False}}, {"strategy": "ddp", "mixed_precision": "no"}),
        ({**ZERO_2, "gradient_accumulation_steps": "8"}, {"strategy": "zero2", "grad_accum": 8}),
        ({"zero_optimization": {"stage": 3.0}}, {"strategy": "zero3"}),
        ({"batch_size": 128, "micro_batch_size": 4}, {"batch_size": 4}),
        ({"use_peft": False}, {"method": "full"}),
        ({"fp16": False}, {}),
        ({"bf16": False}, {"mixed_precision": "no"}),
        ({"fsdp": "full_shard auto_wrap"}, {"strategy": "fsdp"}),
        ({"fsdp": "", "deepspeed": None}, {}),
        ({"load_in_4bit": True, "load_in_8bit": False}, {"quant": "4bit"}),
        ({"train_mode": "qlora", "max_seq_length": 1024}, {"method": "lora", "quant": "4bit", "seq_len": 1024}),
        ({"deepspeed": ZERO_2}, {"strategy": "zero2"}),
    ],
)
def test_what_a_config_decides(read, config, expected):
    assert values(read(config)) == expected


def test_a_later_file_overrides_an_earlier_one(read):
    assert values(read(TRAIN_ARGS, {"per_device_train_batch_size": 2}))["batch_size"] == 2


def test_a_named_deepspeed_file_is_followed(read, tmp_path):
    write_json(tmp_path / "zero.json", ZERO_2)
    assert read({"deepspeed": "zero.json"}).deepspeed == ZERO_2


def test_a_named_deepspeed_file_that_is_missing_is_reported(read):
    request = read({"deepspeed": "elsewhere.json"})
    assert request.layer["strategy"].origin.kind == "assumed"
    assert "elsewhere.json" in request.gaps[0].reason


@pytest.mark.parametrize("config", [{"block_size": -1}, {"train_mode": "freeze"}, {"use_unsloth": True}])
def test_a_scripts_own_value_is_reported_and_is_no_error(read, config):
    request = read(config)
    assert not request.layer and request.gaps[0].leaves_out
    assert next(iter(config)) in request.gaps[0].reason


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"per_device_train_batch_size": -4}, "per_device_train_batch_size in 0.json must be a whole number"),
        ({"zero_optimization": {"stage": 4}}, "must be 0, 1, 2 or 3"),
        ({"zero_optimization": [2]}, "must be a JSON object"),
        ({"fp16": {"enabled": "maybe"}}, "fp16.enabled"),
        ({"architectures": ["LlamaForCausalLM"], "torch_dtype": "float16"}, "--model"),
        ({"colour": "blue"}, "has no key"),
        ([], "JSON object"),
    ],
)
def test_a_bad_config_names_the_cause(read, config, cause):
    with pytest.raises(InputError, match=cause):
        read(config)


def test_the_installed_training_arguments_are_recognized_and_readable(read, tmp_path):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    arguments = transformers.TrainingArguments(str(tmp_path), per_device_train_batch_size=3, use_cpu=True)
    request = read(arguments.to_dict())
    assert values(request)["batch_size"] == 3
    assert "strategy" not in request.layer
    assert request.skipped == ()
    unrecognized = unknown_keys(
        trainer_named("transformers").keys, [field.name for field in dataclasses.fields(arguments)]
    )
    assert unrecognized == []


@pytest.mark.parametrize(
    ("config", "batch"),
    [
        ({"per_device_eval_batch_size": 4}, None),
        ({"per_device_eval_batch_size": 4, "eval_strategy": "no"}, None),
        ({"per_device_eval_batch_size": 4, "evaluation_strategy": "steps"}, 4),
        ({"do_eval": "true"}, 8),
    ],
)
def test_the_evaluation_batch_counts_only_where_the_job_evaluates(read, config, batch):
    assert values(read(config)).get("eval_batch_size") == batch


@pytest.mark.parametrize(
    ("zero", "offload"),
    [
        ({"stage": 2, "offload_optimizer": {"device": "none"}}, None),
        ({"stage": 2, "offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}, "optimizer"),
        ({"stage": 2, "cpu_offload": True}, "optimizer"),
        ({"stage": 3, "offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}, "all"),
    ],
)
def test_offload_follows_the_stage(read, zero, offload):
    assert values(read({"zero_optimization": zero})).get("offload") == offload
