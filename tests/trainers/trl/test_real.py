"""The tables and the rules, against the classes of the installed TRL and datasets."""

import dataclasses
import inspect
import itertools

import pytest

from preflight.job.formats.keys import unknown_keys
from preflight.job.formats.splits import splits_in_folder
from preflight.trainers.trl import SPEC
from preflight.trainers.trl.classes import CLASS_BY_COMMAND
from tests.job.reading import write_files
from tests.trainers.trl.conftest import refusals

trl = pytest.importorskip("trl", minversion="1.10")
CONFIGS = [f"{name}Config" for name in CLASS_BY_COMMAND.values()]


@pytest.mark.parametrize("name", [*CONFIGS, "ModelConfig", "ScriptArguments", "DatasetMixtureConfig"])
def test_every_field_has_a_row(name):
    assert unknown_keys(SPEC.keys, [field.name for field in dataclasses.fields(getattr(trl, name)) if field.init]) == []


@pytest.mark.parametrize("name", ["SFT", "DPO", "KTO", "Reward"])
def test_the_defaults_are_those_of_the_config(jobs, name):
    config, model = getattr(trl, f"{name}Config")("out", use_cpu=True), trl.ModelConfig()
    job = jobs.command(name.lower(), "{per_device_train_batch_size: absent, use_peft: true}", trl=trl.__version__).job
    assert (job.seq_len, job.batch_size, job.gradient_checkpointing, job.mixed_precision == "bf16") == (
        config.max_length,
        config.per_device_train_batch_size,
        config.gradient_checkpointing,
        config.bf16,
    )
    assert (job.lora_rank, job.lora_dropout, job.dtype) == (model.lora_r, model.lora_dropout, f"fp{model.dtype[-2:]}")


BATCHES = [
    {"per_device_train_batch_size": batch, "num_generations": generations, **more}
    for batch, generations, more in itertools.product(
        (2, 3), (1, 4), ({}, {"gradient_accumulation_steps": 2}, {"generation_batch_size": 8})
    )
]
OTHERS = [
    {"steps_per_generation": 4, "generation_batch_size": 32},
    {"eval_strategy": "epoch", "per_device_eval_batch_size": 3},
    {"eval_strategy": "epoch", "per_device_eval_batch_size": 3, "num_generations_eval": 3},
    {"auto_find_batch_size": True},
    {"use_vllm": True, "top_p": 0.9},
    {"use_vllm": True, "top_p": 0.9, "top_k": 20},
    {"use_vllm": True, "repetition_penalty": 1.1},
]


@pytest.mark.parametrize("name", ["GRPO", "RLOO"])
@pytest.mark.parametrize("keys", BATCHES + OTHERS, ids=str)
def test_a_generating_config_is_refused_where_trl_refuses_it(jobs, name, keys):
    try:
        is_refused = not getattr(trl, f"{name}Config")("out", use_cpu=True, **keys)
    except ValueError:
        is_refused = True
    script = f"import trl\ntrl.{name}Trainer('gpt2', len, trl.{name}Config('out', **{keys})).train()"
    report = jobs.check("python a.py", trl.__version__, files={"a.py": script}, packages={"vllm": "0.20.0"})
    assert bool(refusals(report)) == is_refused


@pytest.mark.parametrize("name", ["SFT", "DPO", "GRPO", "KTO", "Reward", "RLOO"])
def test_no_keyword_of_a_trainer_is_refused(jobs, name):
    keywords = ", ".join(f"{key}=some.thing" for key in inspect.signature(getattr(trl, f"{name}Trainer")).parameters)
    files = {"a.py": f"import trl\ntrl.{name}Trainer({keywords}).train()"}
    assert refusals(jobs.check("python a.py", trl.__version__, files=files)) == []


@pytest.mark.parametrize(
    "names",
    [
        "train.jsonl test.jsonl other.jsonl",
        "pretrained.jsonl contest.jsonl",
        "my_train_2.csv my-dev.csv Test.csv",
        "train/a.json evaluation/b.json valid.json",
        "data/chat-00000-of-00001.parquet test.parquet",
    ],
)
def test_a_folder_has_the_splits_that_datasets_finds(tmp_path, names):
    data_files = pytest.importorskip("datasets.data_files")
    write_files(tmp_path, dict.fromkeys(names.split(), ""))
    assert set(splits_in_folder(str(tmp_path))) == set(map(str, data_files.get_data_patterns(str(tmp_path))))
